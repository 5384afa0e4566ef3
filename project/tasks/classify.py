from collections.abc import Callable
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics.functional.classification import binary_auroc

from project.data.targets import Classes
from project.engine.protocols import Batch, Prediction
from project.engine.tally import Scores
from project.errors import require
from project.reports import classes, grids
from project.tasks.task import Task


class Classify(Task):
    """One class for each image.

    Args:
        label_smoothing: The share of each target that is spread over all the classes.
        flips_keep_class: A mirrored image has the same class: true of cats, false of digits.
    """

    monitor = "val/acc"

    def __init__(
        self,
        net: nn.Module,
        label_smoothing: float = 0.0,
        flips_keep_class: bool = False,
        **kwargs: Any,
    ) -> None:
        require(0 <= label_smoothing < 1, "--model.label_smoothing must be from 0 to below 1.")
        self.label_smoothing, self.flips_keep_class = label_smoothing, flips_keep_class
        super().__init__(net, **kwargs)
        self.save_hyperparameters("label_smoothing", "flips_keep_class", logger=False)
        found = ", ".join(self.spec.classes) or "none"
        is_enough = len(self.spec.classes) > 1 if self.spec.classes else self.spec.own_preprocessing
        require(is_enough, f"Classifying takes two classes or more. Found: {found}.")

    def default_criterion(self) -> Callable:
        return nn.CrossEntropyLoss(label_smoothing=self.label_smoothing)

    def forward(self, images: Tensor) -> Tensor:
        logits, count = super().forward(images), len(self.spec.classes)
        if not count:  # a plain loader gives them no names
            self.spec.classes = self.spec.labels = [str(n) for n in range(logits.shape[1])]
        return logits[:, :count] if 0 < count < logits.shape[1] else logits  # as ImageNet's head

    def training_step(self, batch: Batch, batch_idx: int) -> Any:
        images, targets = batch
        logits = self(images)
        accuracy = (logits.argmax(1) == targets).float().mean()
        return {"loss": self.criterion(logits, targets), "acc": accuracy}

    def views(self, images: Tensor) -> list[Tensor]:
        """As they are, moved a pixel each way, and mirrored."""
        padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
        views = [images, padded[..., 2:, 2:], padded[..., :-2, :-2]]
        return views + [view.flip(3) for view in views if self.flips_keep_class]

    def logits(self, images: Tensor) -> Tensor:
        if not self.tta or images.ndim != 4:  # a frozen body's features are averaged already
            return self(images).float()
        return torch.stack([self(view).float() for view in self.views(images)]).mean(0)

    def score(self, batch: Batch) -> Scores:
        logits = self.logits(batch.images)
        chances = logits.softmax(1)
        confidence, predicted = chances.max(1)
        scores = {"loss": self.criterion(logits, batch.targets), "target": batch.targets}
        return scores | {"predicted": predicted, "confidence": confidence, "last": chances[:, -1]}

    def metrics(self, scores: Scores) -> dict[str, Tensor]:
        predicted, targets, names = scores["predicted"], scores["target"], self.spec.classes
        right, said, support = classes.counts(predicted, targets, len(names)).double()
        present = support > 0
        metrics = {
            "loss": scores["loss"].mean(),
            "acc": right.sum() / support.sum(),
            "balanced_acc": (right / support)[present].mean(),
            "f1": (2 * right / (said + support)).nanmean(),
        }
        if len(names) == 2:  # with one class absent no ranking is right or wrong, which is a half
            half = torch.tensor(0.5)
            metrics["auroc"] = binary_auroc(scores["last"], targets) if present.all() else half
        return metrics | {f"acc/{names[n]}": right[n] / support[n] for n in present.nonzero()[:, 0]}

    def infer(self, images: Tensor) -> Tensor:
        return self.logits(images).softmax(1)

    def interpret(self, output: Tensor, original: Callable[[], Image.Image]) -> Prediction:
        return Classes(self.spec.classes).prediction(output)

    def draw_samples(self, batch: Batch) -> Figure:
        captions = [self.spec.classes[target] for target in batch.targets]
        return grids.captioned(batch.images, captions, "Training images, as the net gets them")

    def draw_scores(self, fetch: Callable[[Tensor], Batch], names: list[str]) -> dict[str, Figure]:
        return classes.draw_all(self.tally.scores, self.spec.classes, fetch, names)
