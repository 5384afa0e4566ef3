"""The settings in a checkpoint. It may be a stranger's, so only a closed set of them is taken."""

import enum
import inspect
import os
import re
import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning_utilities import apply_to_collection
from torchmetrics import Metric

from project import PACKAGE
from project.engine import hardware
from project.engine.job import Options
from project.engine.layers import PARTS, class_path, find
from project.engine.saved import Saved
from project.errors import require

Role = tuple[type, tuple[str, ...]]  # what a class must be, and where it must live
OURS, LOGGERS = PACKAGE.name, "lightning.pytorch.loggers."
TRANSFORM: Role = (object, ("torchvision.transforms.",))
METRICS = ("classification", "regression", "segmentation")  # some others download models
ROLES: dict[str, Role] = {
    "data": (LightningDataModule, (f"{OURS}.data.", f"{OURS}.starter.")),
    "net": (torch.nn.Module, (f"{OURS}.nets.", "torch.nn.modules.", "torchvision.models.")),
    "model": (LightningModule, (f"{OURS}.tasks.", f"{OURS}.starter.")),
    "optimizer": (torch.optim.Optimizer, (f"{OURS}.training.", "torch.optim.")),
    "lr_scheduler": (
        torch.optim.lr_scheduler.LRScheduler,
        ("torch.optim.", "lightning.pytorch.cli."),
    ),
    "criterion": (torch.nn.Module, ("torch.nn.modules.loss.", "torch.nn.functional.")),
    "metrics": (Metric, tuple(f"torchmetrics.{x}." for x in METRICS)),
    "callbacks": (Callback, ("lightning.pytorch.callbacks.",)),
    "logger": (Logger, (f"{LOGGERS}csv_logs.", f"{LOGGERS}tensorboard.")),
    **dict.fromkeys(("transform", "train_transform", "file_transform", "transforms"), TRANSFORM),
}
# The only text that these arguments may hold, as their types would let it name code.
WORDS = {
    "accelerator": "auto|cpu|gpu|cuda|mps",
    "strategy": "auto|ddp(_find_unused_parameters_(true|false))?",
    "dtype": r"torch\.(b?float|u?int)\d+",
    "backbone": "[^:]+",  # after a colon, timm would read a folder or a repository
    **dict.fromkeys(("devices", "max_time", "val_check_interval"), r"auto|[\d,:]+"),
}
HARDWARE = {"accelerator", "devices", "num_nodes", "strategy", "precision", "sync_batchnorm"}
PLACES = {"default_root_dir", "profiler", "plugins", "model_registry"}
PLACES |= {"save_dir", "dirpath", "filename", "name", "version", "sub_dir"}


def stored_layer(saved: Saved, above: list[dict], named: set[str], resuming: bool) -> dict:
    """The first layer. Code from outside the template is left for the user to name again."""
    known = {*PARTS, "trainer", "seed_everything", *(field.name for field in fields(Options))}
    layer = {key: value for key, value in relocated(saved).items() if key in known}
    layer["name"] = re.sub(r"[^\w-]", "_", str(layer.get("name")))
    require(isinstance(layer.get("trainer"), dict), f"{saved.path} has damaged settings.")
    layer["trainer"] = trainer = placeless(layer["trainer"], saved.run or Path("runs"))
    trainer.pop("limit_predict_batches", None)
    same_hardware = saved.content["origin"]["machine"] == hardware.describe_machine()
    in_cluster = {"WORLD_SIZE", "SLURM_NTASKS"} & os.environ.keys()
    if not (resuming and same_hardware and (trainer.get("num_nodes") == 1 or in_cluster)):
        for name in HARDWARE - ({"precision"} if same_hardware else set()):
            trainer.pop(name, None)

    vouched = {class_path(each, part) for each in above for part in PARTS}
    for part in PARTS:
        if any(part in each and each[part] is None for each in above):
            layer.pop(part, None)
    for owner, key, path in list(untrusted(layer, vouched)):
        value = owner.pop(key)
        is_replaced = any(f"{each}.".startswith(f"{path}.") for each in named)
        if path in PARTS:
            is_replaced = f"{path}.class_path" in named
        require(
            is_replaced or (path in ("trainer.callbacks", "trainer.logger") and not resuming),
            f"{saved.path} sets {path} to {str(value)[:100]}, which may be code from outside the "
            f"template. If you trust it, add --config {(saved.run or Path('RUN')) / 'config.yaml'} "
            "or, in Python, pass it as net=.",
        )
    return layer


def needs_its_config(config: dict[str, Any]) -> bool:
    """Whether a checkpoint with these settings will need its config.yaml to be named."""
    return any(untrusted(config | {"trainer": placeless(config["trainer"], Path("runs"))}, set()))


def untrusted(layer: dict, vouched: set) -> Iterator[tuple[dict, str, str]]:
    """Each setting that is not plain data or known code: the dict that has it, its key and path."""
    for key, value in layer.items():
        if key == "trainer":
            yield from ((value, n, f"trainer.{n}") for n in misfits(value, Trainer))
        elif key not in PARTS:
            yield from ((layer, key, key) for _ in misfits({key: value}, Options))
        elif value is not None:
            name = str(class_path(layer, key))
            kind = find(name) if name in vouched else known_code(name, ROLES[key])
            if kind is None or not is_plain_call(value):
                yield layer, key, key
            else:
                arguments = value.get("init_args", {})
                yield from ((arguments, n, f"{key}.{n}") for n in misfits(arguments, kind))


def misfits(arguments: dict, kind: Any) -> list[str]:
    hints: dict[str, Any] = {}
    for maker in [c.__init__ for c in kind.__mro__[::-1]] if isinstance(kind, type) else [kind]:  # type: ignore[misc]
        with suppress(NameError):  # without its types, no text passes
            hints |= typing.get_type_hints(maker)

    def is_fine(name: Any, value: Any) -> bool:
        if name in WORDS and isinstance(value, str):
            return bool(re.fullmatch(WORDS[name], value))
        return bool(re.fullmatch(r"[a-z]\w*", str(name))) and fits(
            value, hints.get(name), ROLES.get(name)
        )

    return [name for name, value in arguments.items() if not is_fine(name, value)]


def fits(value: Any, hint: Any, role: Role | None) -> bool:
    """Text passes only where the parser cannot take it for a file or an import."""
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    options = list(typing.get_args(hint)) if is_union else [hint]
    if isinstance(value, list | tuple):
        inner = [each for option in options for each in typing.get_args(option)] or [None]
        return all(any(fits(item, each, role) for each in inner) for item in value)
    if role is ROLES["metrics"] and isinstance(value, dict) and "class_path" not in value:
        return all(fits(each, None, role) for each in value.values())  # by their names
    if role and isinstance(value, str | dict):
        call: dict = value if isinstance(value, dict) else {"class_path": value}
        kind = known_code(call.get("class_path"), role)
        return bool(kind) and is_plain_call(call) and not misfits(call.get("init_args", {}), kind)
    if isinstance(value, dict):
        return all(re.fullmatch(r"\w+", str(k)) and fits(v, None, None) for k, v in value.items())
    if not isinstance(value, str):
        return value is None or isinstance(value, int | float)
    choices = [c for o in options if typing.get_origin(o) is Literal for c in typing.get_args(o)]
    choices += [c.name for o in options if isinstance(o, enum.EnumType) for c in o]  # type: ignore[var-annotated]
    is_text = any(option in (str, Path) for option in options)
    may_be_code = any(map(is_code, options))
    return value in choices or (is_text and not may_be_code)


def is_code(hint: Any) -> bool:
    """Whether the parser would import or open a string that is given for this type."""
    origin = typing.get_origin(hint) or hint
    is_choice = origin is Literal or isinstance(origin, enum.EnumType)
    return not is_choice and origin not in (str, Path, int, float, bool, type(None))


def is_plain_call(value: dict) -> bool:
    return value.keys() <= {"class_path", "init_args"} and type(value.get("init_args", {})) is dict


def known_code(name: Any, role: Role) -> Any:
    """Judged as text before anything is imported, and then by where the thing really lives."""
    base, homes = role
    packages = tuple(".".join(home.split(".")[:2]) + "." for home in homes)
    packages += ("torchmetrics.",) if base is Metric else ()  # where their short names are
    if not (isinstance(name, str) and name.startswith(packages) and re.fullmatch(r"[\w.]+", name)):
        return None
    found = None if "__" in name else find(name)
    home = f"{getattr(found, '__module__', '')}."
    is_function = inspect.isfunction(found) and home.startswith(("torchvision.", "torch.nn."))
    is_right = is_function or (isinstance(found, type) and issubclass(found, base))
    return found if is_right and home.startswith(homes) else None


def placeless(value: Any, run: Path) -> Any:
    """A checkpoint never decides where files go: its callbacks and loggers write into its run."""
    if isinstance(value, list):
        return [placeless(item, run) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: placeless(item, run) for key, item in value.items() if key not in PLACES}
    return kept | {key: str(run) for key in value.keys() & {"save_dir", "dirpath"}}


def relocated(saved: Saved) -> dict[str, Any]:
    return apply_to_collection(saved.content["config"], str, moved, saved.content["origin"])


def moved(text: str, origin: dict[str, str]) -> str:
    """Follows a project that was renamed, or that moved together with its data."""
    if text.startswith(f"{origin['package']}.") and text.count(".") > 1:
        return OURS + text.removeprefix(origin["package"])
    if Path(text).is_relative_to(origin["cwd"]) and not os.path.exists(text):
        return str(Path(text).relative_to(origin["cwd"]).absolute())
    return text
