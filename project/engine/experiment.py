"""The LightningCLI: it parses the layers of settings, and builds a Job from them."""

import copy
import inspect
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning import LightningDataModule, LightningModule
from lightning.pytorch import cli
from torch import nn

from project import PACKAGE
from project.engine import layers as layering
from project.engine import loaders, recipes, schedulers
from project.engine.job import Job, Options
from project.engine.nets import require_suitable
from project.engine.parser import Parser, raise_user_error_in
from project.engine.protocols import Downloads, ImageSource, ImageTask, Spec
from project.engine.recipes import flattened
from project.engine.saved import Saved, is_run_checkpoint, read_file
from project.engine.stored import relocated, stored_layer
from project.errors import require

SIZES = {"num_classes", "channels", "image_size"}
# Arguments that are filled in for a class that has them, unless the user sets them.
FILLED = {
    "net": SIZES | {"from_checkpoint"},
    "model": SIZES | {"net", "spec", "optimizer", "lr_scheduler", "tta"},
    "lr_scheduler": {"monitor"},
}
MEASURED = r"tta|model\.|net\.|data\.(?!batch_size|num_workers|encoding|keep_split|nested)"
MEASURED += r"|trainer\.(limit_(val|test)|fast_dev_run|overfit|precision)"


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
        if self.saved:
            layers.insert(0, stored_layer(self.saved, layers, self.users_keys, self.resuming))
        elif not any("data" in layer and "model" in layer for layer in self.layers):
            layers.insert(
                0, layering.spelled_out(recipes.read_recipe(recipes.default_for(self.command)))
            )
            if layering.is_own(model := layering.find(layering.class_path(chosen, "model"))):
                layers[0]["name"] = model.__name__
                if "trainer.max_steps" in self.users_keys:  # which alone sets no limit on epochs
                    del layers[0]["trainer"]
        layers = layering.without_leftovers(layers)
        self.named_keys = layering.named_keys(layers, flags)
        # A class replaces another only at its flag's place, as earlier flags may be for the other.
        layers.pop()
        first = {
            k: v for k, v in chosen.items() if not any(layering.class_path(x, k) for x in layers)
        }
        files = [f"--config={json.dumps(layer, default=str)}" for layer in (first, *layers)]
        self.config = parser.parse_args(files + flags)
        for key, value in self.config.items():
            if isinstance(value, Path):  # so that the run can be used from any other folder
                self.config[key] = value.expanduser().absolute()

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

    def data(self) -> Any:
        return self._build("data")

    def job(
        self, given: nn.Module | None = None, data: Any = None, spec: Spec | None = None
    ) -> Job:
        """A net, a LightningModule or data given here replaces the one in the settings."""
        self._set_seed()
        data = data or self._build("data")
        spec = self._spec(data, spec)
        if spec and spec.target:
            self._suit_task_to(spec.target)
        options = Options(**{field.name: self.config[field.name] for field in fields(Options)})
        task = given if isinstance(given, LightningModule) else self._task(given, spec)
        require(isinstance(task, ImageTask) or not options.tta, "This model takes no --tta.")
        if isinstance(task, ImageTask):  # a subclass need not take these as arguments
            spec = task.spec = task.spec if task.spec.shape else spec or task.spec
            task.tta |= options.tta
            require_suitable(task)
        if self.saved:
            self.saved.load_into(task, before_setup=True)
        flags, config = dict(self._build("trainer")), json.loads(self.dump("json"))
        job = Job(task, data, spec, options, flags, config, self.dump(), self.saved)
        job.measured_on = self._departures(flattened(config))
        return job

    def _suit_task_to(self, target: str) -> None:
        """One recipe serves each kind of target: its Classify gives way to that kind's task."""
        usual, wanted = layering.task_for("class"), layering.task_for(target)
        before = self.saved and layering.class_path(relocated(self.saved), "model")
        is_chosen = "model" in layering.chosen_by(self.flags)[0] or before == usual
        if wanted and self.config.get("model.class_path") == usual != wanted and not is_chosen:
            self.flags.insert(0, f"--model={wanted}")
            self.parse_arguments(self.parser, None)

    def _departures(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings that bear on a score, where the user's differ from the checkpoint's."""
        if not self.saved:
            return {}
        stored = flattened(relocated(self.saved))
        keys = {
            key
            for key in settings
            for named in self.users_keys
            if f"{key}.".startswith(f"{named}.")
        }
        changed = {
            k: settings[k] for k in sorted(keys) if (stored.get(k) or None) != (settings[k] or None)
        }
        weights = Path(changed.pop("net.weights", None) or "").name
        is_stored = weights in ("", Path(stored.get("net.weights") or "").name)
        require(is_stored, "A checkpoint has its own weights. --net.weights is for a new run.")
        return {key: value for key, value in changed.items() if re.match(MEASURED, key)}

    def _spec(self, data: Any, given: Spec | None) -> Spec | None:
        stored = self.saved and self.saved.content["spec"]
        spec = Spec(**stored) if stored else given
        if self.saved and not self.users_keys & {"data.root", "data.class_path"}:
            if isinstance(data, Downloads):
                data.keep_out_of_root()
            elif self.config.get("data.init_args.root"):  # a checkpoint must not pick the place
                data.prepare_data = lambda: None
        if isinstance(data, ImageSource) and isinstance(data, LightningDataModule):
            if self.saved and spec:
                data.restore(spec, self.saved.content["data"]["seed"])
            data.prepare_data()
            data.setup("fit")
            return data.get_spec()
        needs_one = data and not spec and self.config.get("net")
        return loaders.peek_into(data).spec(count_classes=True) if needs_one else spec

    def _task(self, net: nn.Module | None, spec: Spec | None, **how: Any) -> Any:
        again = f"For a run that was trained from Python, use {PACKAGE.name}.load(RUN, net=...)."
        require(self.config.get("model"), f"No model is named. Add --model NAME. {again}")
        accepted: Any = self.config.get("model.init_args") or Namespace()
        sizes = dict.fromkeys(SIZES) if spec is None else sizes_of(spec)
        if net is None:
            net = self._build("net", sizes | {"from_checkpoint": self.saved is not None})
        is_own = layering.is_own(layering.find(self.config["model.class_path"]))
        require(
            net is not None or is_own or "net" not in accepted or accepted.get("net"),
            f"No net is named. Add --net NAME, or pass its net again: {again}",
        )
        require(net is None or "net" in accepted, "This model has no argument called net.")
        makers = {part: self._build(part) for part in ("optimizer", "lr_scheduler")}
        flagged = {key.split(".")[0] for key in layering.named_keys([], self.flags)}
        makers = {k: schedulers.Watched(v) if k in flagged else v for k, v in makers.items() if v}
        offered = {name: size for name, size in sizes.items() if accepted.get(name) is None}
        offered |= {"net": net, "spec": None if is_own else spec, **makers}
        if is_own:
            self._set_seed()  # it starts from the weights that a plain script would give it
        task = self._build("model", offered, **how)
        if isinstance(task, LightningModule):
            schedulers.hand_over(task, makers, accepted)
        return task

    def _build(self, part: str, offered: dict[str, Any] | None = None, **how: Any) -> Any:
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


def sizes_of(spec: Spec) -> dict[str, Any]:
    outputs = len(spec.classes) or spec.target_size
    size = spec.file_size if spec.file_size == spec.shape[1:] else spec.shape[-1]  # or a pair
    return {"num_classes": outputs, "channels": spec.shape[0], "image_size": size}


def stored_arguments(task: type, path: Any, given: dict[str, Any]) -> dict[str, Any]:
    """What makes the task in a checkpoint, with `given` on top."""
    content = read_file(Path(path)) if isinstance(path, str | Path) else {}
    spec = Spec(**content["spec"]) if content.get("spec") else None
    if not (is_run_checkpoint(content) and content["config"].get("model")):
        require("net" in given, "This checkpoint does not say how its net was made. Pass net=.")
        return {"spec": spec} | given
    layer: dict = {"data": None, "seed_everything": False} | (
        {"net": None} if "net" in given else {}
    )
    if not task.__module__.startswith(f"{PACKAGE.name}."):
        layer["model"] = f"{task.__module__}.{task.__qualname__}"
    arguments_only = [(lambda kind, **arguments: arguments, LightningModule, True)]
    experiment = Experiment([layer], saved=Saved.read(Path(path)))
    arguments = experiment._task(given.get("net"), spec, instantiators=arguments_only)
    return {"spec": spec} | arguments | given
