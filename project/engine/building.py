"""From parsed settings to objects: first the data, then the net and the module that suit it."""

import json
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from jsonargparse import Namespace
from lightning import LightningDataModule, LightningModule
from torch import nn

from project import PACKAGE
from project.engine import conditions, layers, loaders, schedulers
from project.engine.job import Job, Options
from project.engine.nets import require_suitable
from project.engine.protocols import Downloads, ImageSource, ImageTask, Spec
from project.errors import require

if TYPE_CHECKING:
    from project.engine.experiment import Experiment

SIZES = {"num_classes", "channels", "image_size"}
FROM_PYTHON = f"For a run that was trained from Python, use {PACKAGE.name}.load(RUN, net=...)."


def job_of(experiment: "Experiment", given: nn.Module | None, data: Any, spec: Spec | None) -> Job:
    saved = experiment.saved
    experiment.seed()
    data = data or experiment.build("data")
    spec = spec_of(experiment, data, spec)
    if spec and spec.target:
        experiment.suit_task_to(spec.target)

    options = Options(**{each.name: experiment.config[each.name] for each in fields(Options)})
    task = given if isinstance(given, LightningModule) else task_of(experiment, given, spec)
    require(isinstance(task, ImageTask) or not options.tta, "This model takes no --tta.")
    if isinstance(task, ImageTask):  # a subclass need not take these as arguments
        spec = task.spec = task.spec if task.spec.shape else spec or task.spec
        task.tta |= options.tta
        require_suitable(task)
    if saved:
        saved.load_into(task, before_setup=True)

    flags, config = dict(experiment.build("trainer")), json.loads(experiment.dump("json"))
    job = Job(task, data, spec, options, flags, config, experiment.dump(), saved)
    if saved:
        job.measured_on = conditions.departures(config, saved, experiment.users_keys)
    return job


def spec_of(experiment: "Experiment", data: Any, given: Spec | None) -> Spec | None:
    """From the checkpoint if there is one, and else from the data, which is set up on the way."""
    saved = experiment.saved
    stored = saved and saved.content["spec"]
    spec = Spec(**stored) if stored else given
    if saved and not experiment.users_keys & {"data.root", "data.class_path"}:
        # A checkpoint must not pick the place that a download goes to.
        if isinstance(data, Downloads):
            data.keep_out_of_root()
        elif experiment.config.get("data.init_args.root"):
            data.prepare_data = lambda: None
    if isinstance(data, ImageSource) and isinstance(data, LightningDataModule):
        if saved and spec:
            data.restore(spec, saved.content["data"]["seed"])
        data.prepare_data()
        data.setup("fit")
        return data.get_spec()
    net_needs_sizes = data and not spec and experiment.config.get("net")
    return loaders.peek_into(data).spec(count_classes=True) if net_needs_sizes else spec


def task_of(experiment: "Experiment", net: nn.Module | None, spec: Spec | None, **how: Any) -> Any:
    """The module gets whichever it has arguments for: net, sizes, spec, optimizer, scheduler."""
    config = experiment.config
    require(config.get("model"), f"No model is named. Add --model NAME. {FROM_PYTHON}")
    accepted: Any = config.get("model.init_args") or Namespace()
    is_own = layers.is_own(layers.find(config["model.class_path"]))
    sizes = sizes_of(spec) if spec else dict.fromkeys(SIZES)

    if net is None:
        net = experiment.build("net", sizes | {"from_checkpoint": experiment.saved is not None})
    lacks_net = net is None and "net" in accepted and not (is_own or accepted.get("net"))
    require(not lacks_net, f"No net is named. Add --net NAME, or pass its net again: {FROM_PYTHON}")
    require(net is None or "net" in accepted, "This model has no argument called net.")

    makers = makers_of(experiment)
    offered = {name: size for name, size in sizes.items() if accepted.get(name) is None}
    offered |= {"net": net, "spec": None if is_own else spec, **makers}
    if is_own:
        experiment.seed()  # it starts from the weights that a plain script would give it
    task = experiment.build("model", offered, **how)
    if isinstance(task, LightningModule):
        schedulers.hand_over(task, makers, accepted)
    return task


def makers_of(experiment: "Experiment") -> dict[str, Any]:
    """Of the optimizer and the scheduler. One that a flag names must turn out to be used."""
    flagged = {key.split(".")[0] for key in layers.named_keys([], experiment.flags)}
    makers = {part: experiment.build(part) for part in ("optimizer", "lr_scheduler")}
    return {k: schedulers.Watched(v) if k in flagged else v for k, v in makers.items() if v}


def sizes_of(spec: Spec) -> dict[str, Any]:
    outputs = len(spec.classes) or spec.target_size
    size = spec.file_size if spec.file_size == spec.shape[1:] else spec.shape[-1]  # or a pair
    return {"num_classes": outputs, "channels": spec.shape[0], "image_size": size}
