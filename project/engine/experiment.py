"""The LightningCLI: it parses the layers of settings, and can build each part of them."""

import copy
import inspect
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning import LightningDataModule, LightningModule
from lightning.pytorch import cli
from torch import nn

from project import PACKAGE
from project.engine import building, recipes
from project.engine import layers as layering
from project.engine.building import SIZES
from project.engine.job import Job, Options
from project.engine.parser import Parser, raise_user_error_in
from project.engine.protocols import Spec
from project.engine.saved import Saved, is_run_checkpoint, read_file
from project.engine.stored import relocated, stored_layer
from project.errors import require

# Arguments that are filled in for a class that has them, unless the user sets them.
FILLED = {
    "net": SIZES | {"from_checkpoint"},
    "model": SIZES | {"net", "spec", "optimizer", "lr_scheduler", "tta"},
    "lr_scheduler": {"monitor"},
}


class Experiment(cli.LightningCLI):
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
        super().__init__(
            seed_everything_default=0,
            trainer_defaults={"default_root_dir": "runs", "devices": 1},
            parser_class=Parser,
            parser_kwargs={"command": command},
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            run=False,
        )

    def add_core_arguments_to_parser(self, parser: cli.LightningArgumentParser) -> None:
        self.command_keys: list[str] = []
        if self.command and len(inspect.signature(self.command).parameters) > 1:
            self.command_keys = parser.add_function_arguments(self.command, skip={1})
        parser.add_class_arguments(Options, instantiate=False)
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults({f"trainer.{k}": v for k, v in self.trainer_defaults.items()})
        bases = {"model": LightningModule, "data": LightningDataModule, "net": nn.Module}
        for part, base in bases.items():
            parser.add_subclass_arguments(base, part, fail_untyped=False)
        parser.add_argument("--optimizer", type=cli.OptimizerCallable | None, help="Or Muon.")
        parser.add_argument("--lr_scheduler", type=cli.LRSchedulerCallable | None)
        for action in parser._actions:
            if action.dest in ("trainer.accelerator", "trainer.strategy"):
                action._enable_path = False  # type: ignore[attr-defined]  # "auto" is not a file
            if action.dest in FILLED:  # so that the parser does not insist on them
                action.sub_add_kwargs["linked_targets"] = set(FILLED[action.dest])  # type: ignore[attr-defined]

    def parse_arguments(self, parser: cli.LightningArgumentParser, args: Any) -> None:
        chosen, flags = layering.chosen_by(self.flags)
        layers = [layering.spelled_out(layer) for layer in (*self.layers, chosen)]
        self.users_keys = layering.named_keys(layers, flags)
        layers = layering.without_leftovers([self._lowest_layer(layers), *layers])
        self.named_keys = layering.named_keys(layers, flags)  # by the user, a recipe or a run

        # A class replaces another only at its flag's place, as earlier flags may be for the other.
        layers.pop()
        taken = {part for part in chosen for layer in layers if layering.class_path(layer, part)}
        first = {part: value for part, value in chosen.items() if part not in taken}
        files = [f"--config={json.dumps(layer, default=str)}" for layer in (first, *layers)]
        self.config = parser.parse_args(files + flags)
        for key, value in self.config.items():
            if isinstance(value, Path):  # so that the run can be used from any other folder
                self.config[key] = value.expanduser().absolute()

    def _lowest_layer(self, above: list[dict]) -> dict:
        """The checkpoint's settings or, unless a whole recipe is given, the default recipe."""
        if self.saved:
            return stored_layer(self.saved, above, self.users_keys, self.resuming)
        if any("data" in layer and "model" in layer for layer in self.layers):
            return {}
        recipe = layering.spelled_out(recipes.read_recipe(recipes.default_for(self.command)))
        if layering.is_own(model := layering.find(layering.class_path(above[-1], "model"))):
            recipe["name"] = model.__name__
            if "trainer.max_steps" in self.users_keys:  # which alone sets no limit on epochs
                del recipe["trainer"]
        return recipe

    def instantiate_classes(self) -> None:
        """Put off until `job`, since a crossval or a sweep needs only the settings."""

    def variant(self, *flags: str, saved: Saved | None = None, resuming: bool = False) -> Any:
        return Experiment(self.layers, [*self.flags, *flags], saved, self.command, resuming)

    def dump(self, format: str = "yaml") -> str:
        """The settings that reproduce a fit."""
        config = self.config.clone()
        for key in self.command_keys:
            config.pop(key, None)
        for part in filter(config.get, FILLED):
            for name in [n for n in FILLED[part] if f"{part}.{n}" not in self.named_keys]:
                config[part].pop(f"init_args.{name}", None)
        kept: dict = {"skip_none": False, "skip_link_targets": False}
        return self.parser.dump(config, format, skip_validation=True, **kept)

    def job(
        self, given: nn.Module | None = None, data: Any = None, spec: Spec | None = None
    ) -> Job:
        """A net, a LightningModule or data given here replaces the one in the settings."""
        return building.job_of(self, given, data, spec)

    def seed(self) -> None:
        self._set_seed()

    def suit_task_to(self, target: str) -> None:
        """One recipe serves each kind of target: its Classify gives way to that kind's task."""
        usual, wanted = layering.task_for("class"), layering.task_for(target)
        before = self.saved and layering.class_path(relocated(self.saved), "model")
        is_chosen = "model" in layering.chosen_by(self.flags)[0] or before == usual
        if wanted and self.config.get("model.class_path") == usual != wanted and not is_chosen:
            self.flags.insert(0, f"--model={wanted}")
            self.parse_arguments(self.parser, None)

    def build(self, part: str, offered: dict[str, Any] | None = None, **how: Any) -> Any:
        """What is `offered` fills the arguments of those names that no setting gives."""
        if (chosen := copy.copy(self.config.get(part))) is None:
            return None
        accepted = set(vars(chosen.get("init_args") or Namespace()))
        maker = layering.find(chosen.get("class_path"))
        if inspect.isfunction(maker) and inspect.getfullargspec(inspect.unwrap(maker)).varkw:
            accepted.add("num_classes")  # as torchvision's and timm's functions take it
        for name, value in (offered or {}).items():
            if value is not None and name in accepted and f"{part}.{name}" not in self.named_keys:
                chosen["dict_kwargs"] = chosen.get("dict_kwargs", {}) | {name: value}
        try:
            return self.parser.instantiate(Namespace(**{part: chosen}), **how)[part]
        except ValueError as error:
            raise_user_error_in(error)
            raise


def stored_arguments(task: type, path: Any, given: dict[str, Any]) -> dict[str, Any]:
    """What makes the task in a checkpoint, with `given` on top."""
    content = read_file(Path(path)) if isinstance(path, str | Path) else {}
    spec = Spec(**content["spec"]) if content.get("spec") else None
    if not (is_run_checkpoint(content) and content["config"].get("model")):
        require("net" in given, "This checkpoint does not say how its net was made. Pass net=.")
        return {"spec": spec} | given
    layer: dict = {"data": None, "seed_everything": False}
    if "net" in given:
        layer["net"] = None
    if not task.__module__.startswith(f"{PACKAGE.name}."):
        layer["model"] = f"{task.__module__}.{task.__qualname__}"
    arguments_only = [(lambda kind, **arguments: arguments, LightningModule, True)]
    experiment = Experiment([layer], saved=Saved.read(Path(path)))
    arguments = building.task_of(experiment, given.get("net"), spec, instantiators=arguments_only)
    return {"spec": spec} | arguments | given
