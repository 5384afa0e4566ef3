"""What a task needs around its steps, under any Trainer. A subclass's hooks cannot displace it."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor, nn

from project.engine import features
from project.engine.loaders import Peek
from project.engine.means import Means
from project.engine.protocols import (
    Batch,
    Calibrated,
    ImageSource,
    Settled,
    Solvable,
)
from project.engine.solving import encoded, solve_head
from project.errors import require
from project.files.transforms import to_float


class NetCare(Callback):
    def __init__(self) -> None:
        self.layout, self.channels = torch.contiguous_format, -1
        self.is_trained = self.is_new = self.is_tiny = False
        self.encoder: Any = None
        self.settling_images: Tensor | None = None
        self.monitor: str | None = None  # logged in a fit even if it is of one class

    def arrange(self, images: Tensor) -> Tensor:
        if images.ndim != 4:
            return images
        return to_float(images).expand(-1, self.channels, -1, -1).to(memory_format=self.layout)

    def try_out(self, task: Any, fastest: bool = True) -> None:
        """channels_last is much faster, but breaks .view(). ImageNet's nets need grey made RGB."""
        convolutions = [module for module in task.modules() if isinstance(module, nn.Conv2d)]
        images = torch.zeros(2, *task.spec.shape, device=home_of(task))
        layouts = [torch.channels_last] * fastest + [torch.contiguous_format]
        with evaluating(task):
            if any(map(nn.parameter.is_lazy, task.parameters())):
                task(images)
            for self.channels, self.layout in itertools.product((-1, 3), layouts):
                for convolution in convolutions:
                    convolution.to(memory_format=self.layout)
                with contextlib.suppress(Exception):  # a real fault shows again in the first step
                    task(images)
                    return
        self.channels = -1

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, ImageSource) and not task.spec.shape:
            task.spec = data.get_spec()
        require_suitable(task)
        self.encoder = features.Encoder(task, trainer.strategy.root_device, trainer.precision)
        if stage != "predict":
            hold_out(task, stage != "test")
        self.is_new = stage == "fit" and not self.is_trained
        if self.is_new:
            if isinstance(task.net, Calibrated):
                task.net.calibrate(training_sample(trainer, 1000).images.to(home_of(task)))
            task.calibrate(partial(training_targets, trainer))
            self.is_trained = True
        self.is_tiny = stage == "fit" and has_tiny_steps(trainer, task)
        if task.spec.shape:
            self.try_out(task, fastest=not self.is_tiny)

    def teardown(self, trainer: Trainer, task: Any, stage: str) -> None:
        self.encoder = None
        hold_out(task, False)

    def on_train_batch_start(self, trainer: Trainer, task: Any, batch: Any, index: int) -> None:
        task.set_rates(index)
        if self.is_tiny:
            torch.backends.mkldnn.enabled = False  # type: ignore[assignment]

    def on_train_batch_end(self, trainer: Trainer, *step: Any) -> None:
        if self.is_tiny:
            torch.backends.mkldnn.enabled = True  # type: ignore[assignment]

    on_exception = on_train_batch_end  # type: ignore[assignment]

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        if isinstance(task.net, Solvable) and task.net.solve:
            if self.is_new:
                solve_head(trainer, task.eval(), loss_of)
        elif features.has_frozen_body(task):
            calibrate_head(trainer, task)
        task.train()
        for module in task.net.modules():  # frozen means no dropout and no new BatchNorm statistics
            learning = [parameter.requires_grad for parameter in module.parameters()]
            if learning and not any(learning):
                module.eval()
        if isinstance(task.net, Settled) and trainer.enable_validation:
            self.settling_images = training_sample(trainer, 512).images

    def on_validation_start(self, trainer: Trainer, task: Any) -> None:
        if trainer.state.fn == "fit" and self.settling_images is not None and trainer.global_step:
            with trainer.precision_plugin.forward_context():
                task.net.settle(self.settling_images.to(task.device))

    def on_validation_epoch_end(self, trainer: Trainer, task: Any) -> None:
        task.log_dict(task.tally.results(task, "val"))

    def on_test_epoch_end(self, trainer: Trainer, task: Any) -> None:
        task.log_dict(task.tally.results(task, "test"))

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict) -> None:
        checkpoint["spec"] = asdict(task.spec)


def has_tiny_steps(trainer: Any, task: Any) -> bool:
    """So little work that oneDNN takes longer to set up a convolution than PyTorch to do it."""
    data, on_cpu = trainer.datamodule, trainer.strategy.root_device.type == "cpu"
    if not (isinstance(data, ImageSource) and on_cpu and trainer.precision == "32-true"):
        return False
    convolutions = [module for module in task.modules() if type(module) is nn.Conv2d]
    work = sum(each.weight.numel() for each in convolutions) * math.prod(task.spec.shape[1:])
    return data.batch_size < 16 and 0 < work * data.batch_size < 2e7


def home_of(task: nn.Module) -> torch.device:
    """During setup, task.device already names the one that it will be moved to."""
    return next(task.parameters(), torch.empty(0)).device


def calibrate_head(trainer: Any, task: Any) -> None:
    data = trainer.datamodule
    if isinstance(data, ImageSource) and data.is_repeatable("train"):
        rows = task.care.encoder.of_split(data, "train")[data.images("train").ids]
    else:
        rows = encoded(task.care.encoder, training_sample(trainer, 256, True)).images
    task.net.calibrate_head(rows.to(task.device))


def hold_out(task: Any, is_held_out: bool = True) -> None:
    """Validation images must never meet the part of a head that has learnt from them."""
    if isinstance(task.net, Solvable):
        task.net.is_held_out = is_held_out


def require_suitable(task: Any) -> None:
    target, name = task.spec.target, type(task).__name__
    suits = not (target and task.targets) or target in task.targets
    require(
        suits, f"{name} cannot learn --data.target {target}. Leave out --model, or name another."
    )


def prepare_to_load(task: Any, weights: dict[str, Tensor], prefix: str, *details: Any) -> None:
    """The task's own buffers take their shapes from the data, and so from the checkpoint."""
    task.care.is_trained = True
    for name, buffer in task.named_buffers(recurse=False):
        if (stored := weights.get(prefix + name, buffer)).shape != buffer.shape:
            setattr(task, name, buffer.new_empty(stored.shape))


def missing_callbacks(trainer: Trainer, care: NetCare) -> list[Callback]:
    has_means = any(isinstance(each, Means) for each in trainer.callbacks)  # type: ignore[attr-defined]
    wanted = [care] if has_means else [care, Means()]
    return [each for each in wanted if each not in trainer.callbacks]  # type: ignore[attr-defined]


def training_sample(trainer: Trainer, count: int, augmented: bool = False) -> Batch:
    data = trainer.datamodule  # type: ignore[attr-defined]
    if isinstance(data, ImageSource):
        return data.sample("train", count, augmented)
    return Peek(trainer.fit_loop._data_source.dataloader(), data).sample(count)


def training_targets(trainer: Trainer) -> Tensor:
    data = trainer.datamodule  # type: ignore[attr-defined]
    is_ours = isinstance(data, ImageSource)
    return data.training_targets() if is_ours else training_sample(trainer, 1000).targets


def loss_of(task: Any, batch: Batch) -> Tensor:
    """From the task's training_step, whose self.log must not pass for a validation figure."""
    task.log = lambda *args, **options: None
    try:
        outputs = task.training_step(batch, 0)
    finally:
        del task.log
    return outputs if isinstance(outputs, Tensor) else outputs["loss"]


@contextlib.contextmanager
def evaluating(task: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in task.modules()]
    task.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode
