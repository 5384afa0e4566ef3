"""What predict, inspect, export and crossval share: running any classifier on image files."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import resize

from project.console import short
from project.data.images import Images
from project.data.module import ImageData
from project.engine.experiment import Experiment
from project.engine.job import Job
from project.engine.loaders import file_transform_of, idle_trainer
from project.engine.nets import hold_out
from project.engine.prediction import outputs_of
from project.engine.protocols import Batch, ImageTask, Solvable, Spec
from project.engine.recipes import flattened
from project.errors import UserError, require
from project.files.decode import open_image
from project.files.inputs import decode_inputs, row_to_image
from project.tasks.classify import Classify


def only_one(trained: list[Experiment]) -> Job:
    example = (first := trained[0].saved) and short(first.run or first.path)
    require(len(trained) == 1, f"This command takes one model, such as --ckpt_path {example}")
    return trained[0].job()


def read_by(jobs: Sequence[Job]) -> Iterator[Path]:
    """The files that these runs consist of, and all that their settings name."""
    for job in jobs:
        if not job.saved:
            continue
        stored = flattened(job.saved.content["config"])
        settings = (*stored.values(), *flattened(job.config).values())
        named = [Path(value) for value in settings if type(value) is str]
        run = job.saved.run or job.saved.path
        yield from (*named, job.saved.path, *run.glob("checkpoints/*"))
        yield from (run / name for name in ("config.yaml", "metrics.csv", "results.json"))
        yield from (run.parent / name for name in ("oof.csv", "settings.txt", "results.json"))


def paths_of(data: Any) -> list[Path]:
    return [value for value in vars(data).values() if isinstance(value, Path)]


def as_image_task(job: Job, own_step: bool = False) -> Job:
    """The user's own module becomes the net of a Classify. `own_step` heeds its predict_step."""
    task, name = job.task, type(job.task).__name__
    for owner in filter(None, (task, job.data)):
        owner.trainer = idle_trainer()
    if job.saved and is_overridden("setup", task):  # it may make layers
        task.setup("predict")
        job.saved.load_into(task)
    if isinstance(task, ImageTask):
        return job
    if not (job.spec and job.spec.target in Classify.targets):
        raise UserError(
            f"To run {name} on image files, train it on data with classes from data/, such as "
            "--data Photos. On loaders of your own, call Trainer.predict."
        )
    net = ClassScores(task.eval(), job.spec, own_step and is_overridden("predict_step", task))
    flags = job.flags | {"precision": job.flags["precision"] or "32-true"}
    return replace(job, task=Classify(net, spec=job.spec), flags=flags)


class ClassScores(nn.Module):
    """Logits, from a module that gives logits, probabilities or class numbers."""

    def __init__(self, module: Any, spec: Spec, own_step: bool) -> None:
        super().__init__()
        self.module, self.own_step, self.takes_pairs = module, own_step, own_step
        self.count = len(spec.classes)
        name = f"{type(module).__name__}.{'predict_step' if own_step else 'forward'}"
        require(
            own_step or is_overridden("forward", module), f"Add {name}: images to class scores."
        )
        with torch.no_grad():
            images, tried = torch.rand(3, *spec.shape), None
            with suppress(Exception):  # a predict_step may expect pairs, or images alone
                tried = self._outputs(images)
            self.takes_pairs &= tried is not None
            tried = self._outputs(images)
        widths = (self.count, getattr(module, "num_classes", module.hparams.get("num_classes")))
        require(
            isinstance(tried, Tensor) and tried.ndim == 2 and tried.shape[1] in widths,
            f"{name} must give one score for each of the {self.count} classes.",
        )
        self.gives_chances = bool(tried.min() >= 0 and (tried.sum(1) - 1).abs().max() < 1e-3)

    def _outputs(self, images: Tensor) -> Any:
        batch = through_hooks(self.module, images)
        if not self.own_step:
            return self.module(batch[0])
        step = self.module.predict_step
        index = [0] * is_param_in_hook_signature(step, "batch_idx", min_args=2)
        outputs = step(batch if self.takes_pairs else batch[0], *index)
        is_numbers = isinstance(outputs, Tensor) and not outputs.is_floating_point()
        return nn.functional.one_hot(outputs, self.count).float() if is_numbers else outputs

    def forward(self, images: Tensor) -> Tensor:
        outputs = self._outputs(images)
        return outputs.clamp(min=1e-30).log() if self.gives_chances else outputs


def through_hooks(owner: Any, images: Tensor) -> Any:
    """As a batch, after what the user's module or data does to each on its way to the device."""
    batch = Batch(images, images.new_zeros(images.shape[0], dtype=torch.long))
    return owner.on_after_batch_transfer(owner.on_before_batch_transfer(batch, 0), 0)


def prepared(job: Job, images: Tensor) -> Tensor:
    """For commands that have no Trainer to call those hooks."""
    for owner in (job.data, job.task) if isinstance(job.data, ImageData) else [job.task]:
        images = through_hooks(owner, images)[0]
    return images


def on_files(job: Job, sources: Any, decoded: dict) -> Job:
    """The same job, with these images as its "predict" split. `decoded` keeps each size."""
    data, spec = job.data, job.task.spec
    if not isinstance(data, ImageData):
        data = ImageData(file_transform=job.file_transform or file_transform_of(data))
        data.spec = spec
    data.file_transform = job.file_transform or data.file_transform
    require(
        data.file_transform or not spec.own_preprocessing,
        "Your own code prepared this model's training images, so files need the same transform. "
        "Give it as --data.file_transform, or in Python as load(RUN, net, transform=...).",
    )
    form = spec.file_size, spec.file_channels, spec.white
    if str(form) not in decoded:
        decoded[str(form)] = decode_inputs(sources, *form)
    data.loaded["predict"] = Images(decoded[str(form)], torch.zeros(len(sources), dtype=torch.long))
    return replace(job, data=data)


def outputs_on(job: Job, split: str) -> Tensor:
    """For labelled images, which need no file_transform."""
    job.data.loaded["predict"], job.data.file_transform = job.data.images(split), []
    hold_out(job.task, split == "val")
    return outputs_of(job)


def features_of(job: Job, sources: Any) -> Tensor:
    """[images, width]: a Backbone's own features, or else what the net's last linear layer gets."""
    job, seen = on_files(job, sources, {}), []
    net, rows = job.task.net.eval(), []
    linear = [each for each in net.modules() if isinstance(each, nn.Linear)]
    require(linear, "This net has no linear layer, so it has no features for a whole image.")
    last = net.standardize if isinstance(net, Solvable) else linear[-1]
    with torch.no_grad(), last.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        for ids in torch.arange(len(sources)).split(16):
            job.task(prepared(job, job.data.fetch("predict", ids).images).to(job.task.device))
            rows.append(seen.pop().flatten(1).float().cpu())
    return torch.cat(rows)[:, : net.own_width if isinstance(net, Solvable) else None]


def predictions(jobs: Sequence[Job], sources: Any) -> Iterator[Any]:
    """One result for each image, from the mean of the models' outputs."""
    first = jobs[0].task.joined([job.task for job in jobs])
    kinds = {(tuple(job.task.spec.labels), job.task.monitor) for job in jobs}
    require(len(kinds) == 1, "Models that are averaged must have the same task and classes.")
    decoded: dict = {}
    jobs, count = [on_files(job, sources, decoded) for job in jobs], len(sources)
    # An output as large as its image must not pile up for a whole test set.
    values = math.prod([max(1, len(first.spec.classes)), *first.spec.shape[1:]])
    at_once = 2**28 // values + 1 if first.spec.target == "mask" else count
    for rows in torch.arange(count).split(at_once):
        for job in jobs:
            job.data.loaded["predict"] = job.data.images("predict").only(rows)
        outputs = [outputs_of(job) for job in jobs]
        is_flat = outputs[0].ndim == 1 and isinstance(first, Classify)
        require(not is_flat, "predict_step must give scores.")
        for place, row in enumerate(rows.tolist()):
            mean = mean_of([each[place] for each in outputs])
            yield first.interpret(mean, partial(original, sources[row], first.spec.white))


def mean_of(outputs: list[Tensor]) -> Tensor:
    """Models may have worked at different sizes, and then their maps take the first one's."""
    shape = outputs[0].shape
    alike = (x if x.shape == shape else resize(x, list(shape[-2:])) for x in outputs[1:])
    return sum(alike, outputs[0]) / len(outputs)


def original(source: Any, white: int) -> Image.Image:
    source = row_to_image(source) if isinstance(source, np.ndarray) else source
    return open_image(source, white=white)
