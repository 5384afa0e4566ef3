from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
import torch
from lightning import LightningModule
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from project.reports import grids
from project.shapes import Batch, Prediction, Spec
from project.tasks import schedules
from project.tasks.optimizers import make_optimizer, training_progress

Scores = dict[str, Tensor]  # each with one entry per image


class Task(LightningModule):
    """The steps and the optimizer that all tasks share. On its own, it minimises a loss.

    Args:
        schedule: How the learning rate changes: a name, or a function of progress from 0 to 1.
        criterion: The loss, such as torch.nn.L1Loss. Left out, the task's own.
    """

    monitor = "val/loss"  # picks the best checkpoint
    lower_is_better: tuple[str, ...] = ("loss",)

    def __init__(
        self,
        net: nn.Module,
        spec: Spec,
        optimizer: Callable[[Iterable], Optimizer] | None = None,
        schedule: Literal["constant", "linear", "cosine", "one_cycle"] | Callable = "constant",
        criterion: Callable | None = None,
    ) -> None:
        super().__init__()
        self.net, self.spec, self.optimizer = net, spec, optimizer or AdamW
        self.schedule = getattr(schedules, schedule) if isinstance(schedule, str) else schedule
        self.criterion = criterion or self.default_criterion()
        self.memory_format = torch.channels_last
        self.scores: Scores = {}  # of the latest validation, test or prediction
        self.results: dict[str, float] = {}  # the metrics of those scores
        self.batch_scores: list[Scores] = []

    # What a task changes

    def default_criterion(self) -> Callable:
        return nn.MSELoss()

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim == 4:
            images = images.to(memory_format=self.memory_format)
        return self.net(images)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        """The loss, and any other batch means to show under train/."""
        outputs, targets = self(batch.images), batch.targets
        if outputs.numel() == targets.numel():  # [N, 1] against [N] would broadcast to [N, N]
            outputs, targets = outputs.float(), targets.reshape(outputs.shape).float()
        return {"loss": self.criterion(outputs, targets)}

    def score(self, batch: Batch) -> Scores:
        """What `metrics` needs to know of each image. A batch mean may stand for all of them."""
        return {"loss": self.training_step(batch, 0)["loss"]}

    def metrics(self, scores: Scores) -> dict[str, Tensor]:
        return {name: values.mean() for name, values in scores.items()}

    def infer(self, images: Tensor) -> Tensor:
        """The output that is predicted, averaged over checkpoints, and exported."""
        return self(images)

    def interpret(self, output: Tensor, original: Callable[[], Image.Image]) -> Any:
        """One image's output as the user wants it: a Prediction, or a PIL image."""
        return Prediction(output.squeeze().tolist())

    def draw_samples(self, batch: Batch) -> Figure:
        captions = [f"{t.item():.3g}" if t.numel() == 1 else "" for t in batch.targets]
        return grids.captioned(batch.images, captions, "Training images, as the net gets them")

    def draw_scores(self, fetch: Callable[[Tensor], Batch], names: list[str]) -> dict[str, Figure]:
        """Pictures of `self.scores`. `fetch` loads images by id."""
        return {}

    # What all tasks share

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this forty times a step, and nn.Module's checks then slow a small net.
        (object if name == "_current_fx_name" else LightningModule).__setattr__(self, name, value)

    @property
    def data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def minimises(self, metric: str) -> bool:
        return metric.split("/")[1] in self.lower_is_better

    def configure_optimizers(self) -> Optimizer:
        optimizer = make_optimizer(self.optimizer, self.net)
        self.full_rates = [float(group["lr"]) for group in optimizer.param_groups]
        return optimizer

    def on_fit_start(self) -> None:
        self.train()
        for module in self.net.modules():  # frozen means no dropout and no new BatchNorm statistics
            learning = [parameter.requires_grad for parameter in module.parameters()]
            if learning and not any(learning):
                module.eval()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if self.trainer.lr_scheduler_configs:  # the rate finder is in charge
            return
        progress = training_progress(self.trainer, batch_idx)
        for group, rate in zip(
            self.trainer.optimizers[0].param_groups, self.full_rates, strict=True
        ):
            start = group.get("start", 0.0)  # a group may sit out the beginning
            own_progress = (progress - start) / (1 - start)
            group["lr"] = rate * self.schedule(own_progress) if own_progress >= 0 else 0.0

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit" and (settle := getattr(self.net, "settle", None)):
            with self.trainer.precision_plugin.forward_context():
                settle(self.data.sample("train", 512, augmented=False).images.to(self.device))

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._keep(batch, self.score(batch))

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._keep(batch, self.score(batch))

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self.infer(batch.images)

    def on_predict_batch_end(self, outputs: Any, batch: Any, *indices: Any) -> None:
        self._keep(batch, {"output": outputs})

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val")

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def on_predict_epoch_end(self) -> None:
        self._gather()

    def _keep(self, batch: Batch, scores: Scores) -> None:
        self.batch_scores.append(per_image(batch, scores))

    def _gather(self) -> None:
        """Join the scores of all batches and processes: each image once, in order."""
        parts, self.batch_scores = self.batch_scores, []
        scores = {name: torch.cat([part[name] for part in parts]).cpu() for name in parts[0]}
        everyone = [scores] * self.trainer.world_size
        if len(everyone) > 1:
            with torch.inference_mode(False):
                torch.distributed.all_gather_object(everyone, scores)
        ids = torch.cat([part["id"] for part in everyone])
        first = np.unique(ids.numpy(), return_index=True)[1]
        self.scores = {name: torch.cat([part[name] for part in everyone])[first] for name in scores}

    def _log_metrics(self, split: str) -> None:
        self._gather()
        self.results = {
            f"{split}/{name}": value for name, value in self.summarize(self.scores).items()
        }
        # For callbacks such as EarlyStopping. Every process has the same figures already.
        self.log_dict(self.results, logger=False, sync_dist=True, reduce_fx="max")

    def summarize(self, scores: Scores) -> dict[str, float]:
        metrics = self.metrics({name: values for name, values in scores.items() if name != "id"})
        return {name: float(value) for name, value in metrics.items()}


def per_image(batch: Batch, scores: Scores) -> Scores:
    rows = {name: s.expand(len(batch.ids)) if s.ndim == 0 else s for name, s in scores.items()}
    return {"id": batch.ids} | {
        n: s.float() if s.is_floating_point() else s for n, s in rows.items()
    }
