from collections.abc import Callable
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor, nn

from project.engine import measures
from project.engine.protocols import Batch, Prediction
from project.engine.tally import Scores
from project.errors import require
from project.reports import classes
from project.tasks.task import Task


class Classify(Task):
    """One class for each image.

    Args:
        label_smoothing: The share of each target that is spread over all the classes.
        class_weights: Weigh each class in the loss by how rare it is.
    """

    targets: tuple[str, ...] = ("class", "grade")
    monitor = "val/acc"

    def __init__(
        self,
        net: nn.Module,
        label_smoothing: float = 0.0,
        class_weights: bool = False,
        **kwargs: Any,
    ) -> None:
        require(0 <= label_smoothing < 1, "--model.label_smoothing must be from 0 to below 1.")
        self.label_smoothing, self.class_weights = label_smoothing, class_weights
        require(not (class_weights and kwargs.get("criterion")), "A criterion has its own weights.")
        super().__init__(net, **kwargs)
        self.save_hyperparameters("label_smoothing", "class_weights", logger=False)
        found = ", ".join(self.spec.classes) or "none"
        is_enough = len(self.spec.classes) > 1 if self.spec.classes else self.spec.own_preprocessing
        require(is_enough, f"Classifying takes two classes or more. Found: {found}.")

    def default_criterion(self) -> Callable:
        weights = torch.ones(len(self.spec.classes)) if self.class_weights else None
        return nn.CrossEntropyLoss(weights, label_smoothing=self.label_smoothing)

    def calibrate(self, training_targets: Callable[[], Tensor]) -> None:
        if self.class_weights and isinstance(self.criterion, nn.CrossEntropyLoss):
            counts = training_targets().bincount(minlength=len(self.spec.classes)).clamp(min=1)
            self.criterion.weight = counts.float().mean() / counts

    def penalties(self, outputs: int) -> list[float]:
        return [10]

    def forward(self, images: Tensor) -> Tensor:
        logits, count = super().forward(images), len(self.spec.classes)
        if not count:  # a plain loader gives them no names
            self.spec.classes = self.spec.labels = [str(n) for n in range(logits.shape[1])]
            self.spec.target = "class"
        return logits[:, :count] if 0 < count < logits.shape[1] else logits  # as ImageNet's head

    def training_step(self, batch: Batch, batch_idx: int) -> Any:
        images, targets = batch
        logits = self(images)
        true = targets if targets.ndim == 1 else targets.argmax(1)  # mixup gives shares
        accuracy = (logits.argmax(1) == true).float().mean()
        return {"loss": self.criterion(logits, targets), "acc": accuracy}

    def infer(self, images: Tensor) -> Tensor:
        return self.averaged(images).softmax(1)

    def uninfer(self, chances: Tensor) -> Tensor:
        return chances.clamp(min=1e-30).log()

    def decide(self, chances: Tensor) -> Tensor:
        return chances.argmax(-1)

    def score(self, batch: Batch) -> Scores:
        logits, targets = self.averaged(batch.images), batch.targets
        predicted = self.decide(logits.softmax(1))
        scores = measures.class_scores(logits, predicted, targets)
        return {"loss": self.criterion(logits, targets)} | scores

    def metrics(self, scores: Scores) -> dict[str, Tensor]:
        are_numbers = all(name.lstrip("-").isdigit() for name in self.spec.classes)
        are_ordered = are_numbers or self.spec.target == "grade"
        figures = measures.of_classes(scores, self.spec.classes, are_ordered)
        return {"loss": scores["loss"].mean()} | figures

    def interpret(self, output: Tensor, original: Callable[[], Image.Image]) -> Prediction:
        chances = dict(zip(self.spec.classes, output.tolist(), strict=True))
        return Prediction(self.spec.classes[self.decide(output)], chances)

    def draw_scores(self, fetch: Callable[[Tensor], Batch], names: list[str]) -> dict[str, Figure]:
        return classes.draw_all(self.tally.scores, self.spec.classes, fetch, names)
