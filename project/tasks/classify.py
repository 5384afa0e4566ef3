from collections.abc import Callable
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics.functional import classification

from project.errors import require
from project.reports import classes, grids
from project.shapes import Batch, Prediction
from project.tasks.task import Scores, Task


class Classify(Task):
    """One class for each image.

    Args:
        label_smoothing: The share of each target that is spread over all the classes.
        flips_keep_class: A mirrored image has the same class: true of cats, false of digits.
    """

    monitor = "val/acc"

    def __init__(
        self,
        label_smoothing: float = 0.0,
        flips_keep_class: bool = False,
        tta: bool = False,
        **kwargs: Any,
    ) -> None:
        require(0 <= label_smoothing < 1, "--model.label_smoothing must be from 0 to below 1.")
        self.label_smoothing, self.flips_keep_class, self.tta = (
            label_smoothing,
            flips_keep_class,
            tta,
        )
        super().__init__(**kwargs)
        found = ", ".join(self.spec.classes) or "none"
        require(
            len(self.spec.classes) > 1, f"Classifying takes two classes or more. Found: {found}."
        )

    def default_criterion(self) -> Callable:
        return nn.CrossEntropyLoss(label_smoothing=self.label_smoothing)

    def forward(self, images: Tensor) -> Tensor:
        logits, count = super().forward(images), len(self.spec.classes)
        return logits[:, :count] if logits.shape[1] > count else logits  # as with ImageNet's head

    def logits(self, batch: Batch) -> Tensor:
        """[batch, classes]"""
        return self(batch.images) if self.training else self._over_views(batch.images)

    def views(self, images: Tensor) -> list[Tensor]:
        """What test-time augmentation averages over: moved a pixel each way, and mirrored."""
        padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
        views = [images, padded[..., 2:, 2:], padded[..., :-2, :-2]]
        return views + [view.flip(3) for view in views if self.flips_keep_class]

    def _over_views(self, images: Tensor) -> Tensor:
        if not self.tta:
            return self(images)
        return torch.stack([self(view).float() for view in self.views(images)]).mean(0)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        logits = self.logits(batch)
        correct = logits.argmax(1) == batch.targets
        return {"loss": self.criterion(logits, batch.targets), "acc": correct.float().mean()}

    def score(self, batch: Batch) -> Scores:
        logits = self.logits(batch).float()
        loss = self.criterion(logits, batch.targets)
        return {"loss": loss, "output": logits.softmax(1), "target": batch.targets}

    def metrics(self, scores: Scores) -> dict[str, Tensor]:
        predicted, targets, names = scores["output"].argmax(1), scores["target"], self.spec.classes
        counts = classification.multiclass_stat_scores(predicted, targets, len(names), average=None)
        right, false_alarms, _, missed, support = counts.double().T
        present = support > 0
        metrics = {
            "loss": scores["loss"].mean(),
            "acc": right.sum() / support.sum(),
            "balanced_acc": (right / support)[present].mean(),
            "f1": (2 * right / (2 * right + false_alarms + missed)).nanmean(),
        }
        if len(names) == 2:  # with one class absent no ranking is right or wrong, which is a half
            metrics["auroc"] = torch.tensor(0.5)
            if present.all():
                metrics["auroc"] = classification.binary_auroc(scores["output"][:, 1], targets)
        return metrics | {f"acc/{names[n]}": right[n] / support[n] for n in present.nonzero()[:, 0]}

    def infer(self, images: Tensor) -> Tensor:
        return self._over_views(images).float().softmax(1)

    def interpret(self, output: Tensor, original: Callable[[], Image.Image]) -> Prediction:
        names = self.spec.classes
        return Prediction(
            names[int(output.argmax())], dict(zip(names, output.tolist(), strict=True))
        )

    def draw_samples(self, batch: Batch) -> Figure:
        captions = [self.spec.classes[target] for target in batch.targets]
        return grids.captioned(batch.images, captions, "Training images, as the net gets them")

    def draw_scores(self, fetch: Callable[[Tensor], Batch], names: list[str]) -> dict[str, Figure]:
        return classes.draw_all(self.scores, self.spec.classes, fetch, names)
