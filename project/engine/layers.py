"""Settings come in layers: a checkpoint's or the default recipe's, each file's, then the flags."""

import copy
import importlib
import inspect
import json
import pkgutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jsonargparse import get_loader
from lightning import LightningModule
from torch import nn
from torch.optim import lr_scheduler

from project import PACKAGE
from project.engine.protocols import ImageSource, ImageTask
from project.engine.recipes import flattened, read_yaml

PARTS = ("data", "net", "model", "optimizer", "lr_scheduler")


def chosen_by(flags: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The classes that flags choose, as a layer; and the flags, with those classes spelled out."""
    chosen: dict[str, Any] = {}
    spelled, rest = [], iter(flags)
    for flag in rest:
        name, _, value = flag.partition("=")
        if (part := name[2:].removesuffix(".class_path")) in PARTS and name.startswith("--"):
            chosen |= spelled_out({part: get_loader("yaml")(value or next(rest, "null"))})
            flag = f"--{part}={json.dumps(chosen[part])}"
        elif (part := name[2:].removesuffix(".help")) in PARTS and name.startswith("--"):
            value = value or next(rest, "")
            flag = f"{name}={full_name(value, part)}" if value else name
        spelled.append(flag)
    return chosen, spelled


def spelled_out(layer: dict[str, Any]) -> dict[str, Any]:
    """With each class as a class_path in full."""
    layer = {k: copy.deepcopy(v) for k, v in layer.items() if (k, v) != ("ckpt_path", None)}
    for part in layer.keys() & PARTS:
        if isinstance(text := layer[part], str):
            layer[part] = read_yaml(Path(text)) if Path(text).is_file() else {"class_path": text}
        if name := class_path(layer, part):
            layer[part]["class_path"] = full_name(name, part)
    return layer


def class_path(layer: dict[str, Any], part: str) -> str | None:
    return layer[part].get("class_path") if isinstance(layer.get(part), dict) else None


def full_name(name: str, part: str) -> str:
    if part == "lr_scheduler" and hasattr(lr_scheduler, name):
        # Lightning's version of that one also takes a monitor.
        home = "lightning.pytorch.cli" if name == "ReduceLROnPlateau" else lr_scheduler.__name__
        return f"{home}.{name}"
    if inspect.isfunction(function := find(name)) and part == "net":
        function.__annotations__.setdefault("return", nn.Module)  # the parser insists on one
    for module in own_modules() if "." not in name else []:
        if getattr(vars(module).get(name), "__module__", None) == module.__name__:
            return f"{module.__name__}.{name}"
    return name


def own_modules(folders: Sequence[str] = ("data", "nets", "tasks", "training")) -> Iterator[Any]:
    """A class in one of these is known by its short name, as in --net LeNet."""
    for folder in folders:
        for module in pkgutil.iter_modules([str(PACKAGE / folder)]):
            yield importlib.import_module(f"{PACKAGE.name}.{folder}.{module.name}")


def task_for(target: str) -> str | None:
    """The class in tasks/ whose own kind of target this is."""
    for module in own_modules(["tasks"]):
        for name, kind in vars(module).items():
            is_task = isinstance(kind, type) and kind.__module__ == module.__name__
            if is_task and vars(kind).get("targets", ())[:1] == (target,):
                return f"{module.__name__}.{name}"
    return None


def find(name: str | None) -> Any:
    try:
        return pkgutil.resolve_name(name) if name and "." in name else None
    except (ImportError, AttributeError, ValueError):
        return None  # the parser will say why


def is_own(kind: Any) -> bool:
    """The user's own module or data, as opposed to a relative of the template's."""
    return isinstance(kind, type) and not issubclass(kind, (ImageTask, ImageSource))  # type: ignore[misc]


def without_leftovers(layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """What was set for one class must not reach a stranger: Muon's rate would wreck Adam."""
    for number, layer in enumerate(layers):
        for part in PARTS:
            name, below = class_path(layer, part), layers[:number]
            kind: Any = find(name) if part in ("data", "model") else None
            for earlier in below if name else []:
                is_switch = class_path(earlier, part) not in (None, name)
                if part in ("optimizer", "lr_scheduler") or (is_switch and is_own(kind)):
                    earlier.pop(part, None)
                if is_switch and is_own(kind) and part == "model":
                    for key in leftovers_of_a_task(kind):
                        earlier.pop(key, None)
    return layers


def leftovers_of_a_task(model: type[LightningModule]) -> list[str]:
    keys = ["optimizer", "lr_scheduler", "tta", "ema", "cuda_graph"]
    net = inspect.signature(model).parameters.get("net")
    keys += [] if net and net.default is net.empty else ["net"]
    return keys + ([] if model.train_dataloader is LightningModule.train_dataloader else ["data"])


def named_keys(layers: Sequence[dict], flags: Sequence[str]) -> set[str]:
    """Every setting that these give a value, such as data.root."""
    names = [flag[2:].partition("=")[0].rstrip("+") for flag in flags if flag.startswith("--")]
    everything = map(flattened, [*layers, dict.fromkeys(names, True)])
    return {key for layer in everything for key, value in layer.items() if value is not None}
