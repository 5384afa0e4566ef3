"""The LightningCLI. Settings come in layers: a checkpoint's, then each file's, then the flags."""

import importlib
import json
import pkgutil
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, OptimizerCallable
from torch import nn

from project.config import recipes
from project.config.parser import Parser, raise_user_error_in
from project.config.stored import stored_config, strings
from project.console import short
from project.data.module import ImageData
from project.errors import require
from project.files import PACKAGE
from project.shapes import Spec
from project.tasks.task import Task
from project.training.job import Job
from project.training.options import Options
from project.training.saved import Saved

# What each net may take from the data, if it has an argument of that name.
SIZES: dict[str, Callable[[Spec], int]] = {
    "num_classes": lambda spec: len(spec.classes) or spec.target_size,
    "channels": lambda spec: spec.shape[0],
    "image_size": lambda spec: spec.shape[-1],
}


class Experiment(LightningCLI):
    """Parses the settings at once. `job` then builds the objects, and the commands run it."""

    def __init__(
        self,
        layers: Sequence[dict],
        flags: Sequence[str] = (),
        saved: Saved | None = None,
        command: Callable | None = None,
        resuming: bool = False,
    ) -> None:
        self.layers, self.flags, self.saved = list(layers), list(flags), saved
        self.command, self.resuming = command, resuming
        self.given: dict[str, Any] = {}
        import_components()
        super().__init__(
            Task,
            ImageData,
            subclass_mode_model=True,
            subclass_mode_data=True,
            trainer_defaults={"default_root_dir": "runs", "devices": 1},
            seed_everything_default=0,
            parser_class=Parser,
            parser_kwargs={"command": command},
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            run=False,
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """These come before the Trainer's many flags in --help."""
        super().add_default_arguments_to_parser(parser)
        self.command_keys = (
            parser.add_function_arguments(self.command, skip={1}) if self.command else []
        )
        parser.add_class_arguments(Options, instantiate=False)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(nn.Module, "net", fail_untyped=False)
        parser.add_argument(
            "--optimizer", type=OptimizerCallable | None, help="Muon, or any of torch.optim."
        )

        link = partial(parser.link_arguments, apply_on="instantiate")
        for name, size in SIZES.items():
            link("data", f"net.init_args.{name}", partial(self._size, size))
        link("data", "net.init_args.from_checkpoint", lambda data: self.saved is not None)
        link("data", "model.init_args.spec", self._spec)
        link("net", "model.init_args.net", self._net)
        parser.link_arguments("optimizer", "model.init_args.optimizer")
        parser.link_arguments("tta", "model.init_args.tta")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        layers = self.layers
        if self.saved:
            layers = [stored_config(self.saved, layers, self.flags, self.resuming), *layers]
        elif not any("data" in layer and "model" in layer for layer in layers):
            layers = [recipes.read_recipe(recipes.DEFAULT), *layers]  # the files only adjust it
        layers = last_optimizer_only(layers, self.flags)
        files = [f"--config={json.dumps(layer, default=str)}" for layer in layers]
        self.config = parser.parse_args(files + self.flags)
        for key, value in self.config.items():
            if isinstance(value, Path):  # so that the run can be used from any other folder
                self.config[key] = value.expanduser().absolute()

    def instantiate_classes(self) -> None:
        """Put off until `job`, since a crossval or a sweep needs only the settings."""

    def arguments(self) -> dict[str, Any]:
        """Those of the command's own function."""
        return {key: self.config[key] for key in self.command_keys}

    def variant(
        self, *flags: str, saved: Saved | None = None, resuming: bool = False
    ) -> "Experiment":
        return Experiment(self.layers, [*self.flags, *flags], saved, self.command, resuming)

    def dump(self, format: str = "yaml") -> str:
        """The settings that reproduce a fit."""
        config = self.config.clone()
        for key in (*self.command_keys, "ckpt_path"):
            config.pop(key, None)
        return self.parser.dump(config, format, skip_validation=True)

    def job(self, net: nn.Module | None = None, data: ImageData | None = None) -> Job:
        """A net or data given here takes the place of the one in the settings."""
        self.given = {"net": net, "data": data}
        self._set_seed()
        config = self.config.clone()
        if net is not None:
            config["net"] = None
        try:
            built = self.parser.instantiate(config)
        except ValueError as error:
            raise_user_error_in(error)
            raise
        if self.saved:
            self.saved.load_into(built.model.net)
        options = Options(**{field.name: built[field.name] for field in fields(Options)})
        settings = json.loads(self.dump("json"))
        data = data or built.data
        return Job(
            built.model, data, options, dict(built.trainer), settings, self.dump(), self.saved
        )

    def _spec(self, data: ImageData) -> Spec:
        data = self.given["data"] or data
        if self.saved:
            data.restore(self.saved.content["spec"], self.saved.content["data"]["seed"])
            named = [key for key, _ in strings(self.layers)] + self.flags
            if not any(re.match(r"-*data\.(init_args\.)?root\b", name) for name in named):
                data.avoid_writing_to_root()
        return data.spec

    def _size(self, size: Callable[[Spec], int], data: ImageData) -> int:
        return size(self._spec(data))

    def _net(self, net: nn.Module | None) -> nn.Module:
        net = self.given["net"] if net is None else net
        require(
            net is not None,
            "No net is named. For a run that was trained from Python, pass its net again: "
            f"{PACKAGE.name}.load(RUN, net=...). Otherwise add --net NAME.",
        )
        return net


def last_optimizer_only(layers: list[dict], flags: list[str]) -> list[dict]:
    """Naming an optimizer starts its settings afresh: Muon's rate would wreck Adam."""
    chosen = [layer.get("optimizer") or {} for layer in layers]
    names_one = [isinstance(each, str) or "class_path" in each for each in chosen]
    names_one.append(any(re.match(r"--optimizer(=|$|\.class_path)", flag) for flag in flags))
    return [
        {
            key: value
            for key, value in layer.items()
            if key != "optimizer" or not any(names_one[n + 1 :])
        }
        for n, layer in enumerate(layers)
    ]


def only_one(trained: list[Experiment]) -> Experiment:
    first = trained[0].saved
    example = first and short(first.run or first.path)
    require(len(trained) == 1, f"This command takes one model, such as --ckpt_path {example}")
    return trained[0]


def import_components() -> None:
    """jsonargparse knows a class by its short name, as in --net LeNet, once it is imported."""
    for folder in ("data", "nets", "tasks", "training"):
        for module in pkgutil.iter_modules([str(PACKAGE / folder)]):
            importlib.import_module(f"{PACKAGE.name}.{folder}.{module.name}")
