from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import AdamW
from torchmetrics import Metric

from project.data.targets import KINDS, Kind
from project.engine import experiment, nets
from project.engine.features import has_frozen_body
from project.engine.protocols import Batch, Prediction, Spec
from project.engine.schedulers import with_scheduler
from project.engine.tally import Scores, Tally
from project.errors import require
from project.reports import grids
from project.training import schedules
from project.training.optimizers import make_optimizer


class Task(LightningModule):
    """The steps and the optimizer that all tasks share. On its own, it minimises a loss.

    Args:
        schedule: How the learning rate changes: a name, or a function of progress from 0 to 1.
        criterion: The loss, such as torch.nn.L1Loss. Left out, the task's own.
        flips_keep_class: A mirrored image has the same label: true of cats, false of digits.
        metrics: More to report, as {NAME: a torchmetrics Metric}. Each gets outputs and targets.
    """

    targets: tuple[str, ...] = ()  # the kinds that it learns, its own first; none means any
    monitor = "val/loss"  # picks the best checkpoint
    lower_is_better: tuple[str, ...] = ("loss",)

    def __init__(
        self,
        net: nn.Module,
        spec: Spec | None = None,
        optimizer: OptimizerCallable | None = None,
        lr_scheduler: LRSchedulerCallable | None = None,
        schedule: Literal["constant", "linear", "cosine", "one_cycle"] | Callable = "constant",
        criterion: Callable | None = None,
        tta: bool = False,
        flips_keep_class: bool = False,
        metrics: dict[str, Metric] | None = None,
    ) -> None:
        super().__init__()
        self.net, self.spec, self.tta = net, spec or Spec(), tta
        self.optimizer, self.lr_scheduler = optimizer, lr_scheduler
        self.flips_keep_class = self.hparams["flips_keep_class"] = flips_keep_class
        self.schedule = schedules.NAMED[schedule] if isinstance(schedule, str) else schedule
        self.criterion = criterion or self.default_criterion()
        self.full_rates: list[float] = []  # none, if a subclass makes its own optimizer
        self.care = nets.NetCare()  # calls set_rates and logs the metrics, so no hook is taken
        self.register_load_state_dict_pre_hook(nets.prepare_to_load)
        self.tally = Tally(metrics)  # each image's scores, over all batches and processes

    def default_criterion(self) -> Callable:
        return nn.MSELoss()

    def calibrate(self, training_targets: Callable[[], Tensor]) -> None:
        """Called once, before a new run."""

    def penalties(self, outputs: int) -> list[float]:
        """To try on a solved head's squared weights, against the loss summed over the images."""
        return [each / outputs for each in (1000, 150, 20, 2)]

    def forward(self, images: Tensor) -> Tensor:
        return self.net(self.care.arrange(images))

    def training_step(self, batch: Batch, batch_idx: int) -> Any:
        """The loss, alone or in a dict with other batch means to show under train/."""
        images, targets = batch
        outputs = self(images)
        if outputs.numel() == targets.numel():  # [N, 1] against [N] would broadcast to [N, N]
            outputs, targets = outputs.float(), targets.reshape(outputs.shape).float()
        return {"loss": self.criterion(outputs, targets)}

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.tally.add(self, batch, batch_idx)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.tally.add(self, batch, batch_idx)

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self.infer(batch if isinstance(batch, Tensor) else batch[0])

    def configure_optimizers(self) -> Any:
        has_end = self.trainer.max_epochs != -1 or self.trainer.max_steps != -1
        require(
            has_end or self.lr_scheduler or self.schedule is schedules.constant,
            "A schedule needs an end. Set --trainer.max_epochs, or --model.schedule constant.",
        )
        optimizer = make_optimizer(self.optimizer or AdamW, self)
        self.full_rates = [float(group["lr"]) for group in optimizer.param_groups]
        return with_scheduler(optimizer, self.lr_scheduler)

    def set_rates(self, batch_idx: int) -> None:
        if not self.trainer.lr_scheduler_configs:  # else a scheduler is in charge
            schedules.follow(self.schedule, self.full_rates, self.trainer, batch_idx)

    def configure_callbacks(self) -> list[Callback]:
        return nets.missing_callbacks(self.trainer, self.care)

    # Scoring, predicting and drawing

    def score(self, batch: Batch) -> Scores:
        """What `metrics` needs to know of each image. A batch mean may stand for all of them."""
        return {"loss": nets.loss_of(self, batch)}

    def adapt(self, scores: Scores) -> None:
        """Called with the scores of each validation in a fit, for choosing a threshold."""

    def metrics(self, scores: Scores) -> dict[str, Tensor]:
        return {name: values.mean() for name, values in scores.items()}

    def views(self, images: Tensor) -> list[Tensor]:
        """What test-time augmentation averages over: as they are, moved a pixel, and mirrored."""
        padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
        views = [images, padded[..., 2:, 2:], padded[..., :-2, :-2]]
        views = views[:1] if has_frozen_body(self) else views  # each costs a pass through it
        return views + [view.flip(3) for view in views if self.flips_keep_class]

    def averaged(self, images: Tensor) -> Tensor:
        if not self.tta or images.ndim != 4:  # a frozen body's features are averaged already
            return self(images).float()
        return torch.stack([self(view).float() for view in self.views(images)]).mean(0)

    def infer(self, images: Tensor) -> Tensor:
        """The output that is predicted, averaged over checkpoints, and exported."""
        return self(images)

    def uninfer(self, outputs: Tensor) -> Tensor:
        """From such an output back to the net's, so that an average can be scored."""
        return outputs

    def joined(self, tasks: list[Any]) -> Self:
        """The task that interprets the average of these tasks' outputs."""
        return self

    def output_names(self, outputs: Tensor) -> list[str]:
        return self.spec.classes or [str(number) for number in range(outputs.shape[-1])]

    def interpret(self, output: Tensor, original: Callable[[], Image.Image]) -> Any:
        """One image's output as the user wants it: a Prediction, or a PIL image."""
        return Prediction(output.squeeze().tolist())

    def draw_samples(self, batch: Batch) -> Figure:
        kind = KINDS[self.spec.target](self.spec.classes) if self.spec.target else Kind()
        captions = [grids.caption_of(kind.cell(target)) for target in batch.targets]
        return grids.captioned(batch.images, captions, "Training images, as the net gets them")

    def draw_scores(self, fetch: Callable[[Tensor], Batch], names: list[str]) -> dict[str, Figure]:
        """Pictures of `self.tally.scores`. `fetch` loads images by id."""
        return {}

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """As in Lightning, but a checkpoint of ours also knows how its net was made."""
        kwargs = experiment.stored_arguments(cls, checkpoint_path, kwargs)
        task = super().load_from_checkpoint(checkpoint_path, *args, **kwargs)
        task.spec = kwargs["spec"] or task.spec  # a subclass need not take it as an argument
        return task
