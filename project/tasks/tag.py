import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor, nn

from project.data.targets import Tags
from project.engine import measures
from project.engine.protocols import Batch, Prediction
from project.engine.tally import Scores
from project.reports import tags
from project.tasks.task import Task


class Tag(Task):
    """Any number of classes for each image. A tag is given where its chance passes a threshold."""

    targets = ("classes",)
    monitor = "val/map"  # which no threshold affects
    threshold: Tensor

    def __init__(self, net: nn.Module, **kwargs: Any) -> None:
        super().__init__(net, **kwargs)
        self.register_buffer("threshold", torch.tensor(0.5))

    def default_criterion(self) -> Callable:
        return nn.BCEWithLogitsLoss()

    def penalties(self, outputs: int) -> list[float]:
        return [20 / outputs]

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images, targets = batch
        return self.criterion(self(images).float(), targets.float())

    def infer(self, images: Tensor) -> Tensor:
        return self.averaged(images).sigmoid()

    def uninfer(self, chances: Tensor) -> Tensor:
        return chances.logit(1e-7)

    def given(self, chances: Tensor, threshold: Tensor | None = None) -> Tensor:
        """Where every training image has a tag, the likeliest is always given."""
        least = (self.threshold if threshold is None else threshold).to(chances.device)
        if not self.spec.form.get("may_be_empty", True):
            least = chances.amax(-1, keepdim=True).minimum(least)
        return chances >= least

    def score(self, batch: Batch) -> Scores:
        logits = self.averaged(batch.images)
        loss = self.criterion(logits, batch.targets.float())
        chances = logits.sigmoid()
        scores = {"loss": loss, "output": chances, "chances": chances}
        return scores | {"given": self.given(chances), "target": batch.targets.bool()}

    def adapt(self, scores: Scores) -> None:
        """One threshold for all tags: one each would learn the validation images by heart."""
        best = measures.best_threshold(scores["chances"], scores["target"], self.given)
        self.threshold.fill_(best)
        scores["given"] = self.given(scores["chances"])

    def metrics(self, scores: Scores) -> dict[str, Tensor]:
        chances, targets = scores["chances"], scores["target"]
        figures = measures.of_tags(chances, scores["given"], targets, self.output_names(chances))
        return {"loss": scores["loss"].mean()} | figures

    def joined(self, tasks: list[Any]) -> Self:
        judge = copy.copy(self)
        judge._buffers = {"threshold": torch.stack([task.threshold.cpu() for task in tasks]).mean()}
        return judge

    def interpret(self, output: Tensor, original: Callable[[], Image.Image]) -> Prediction:
        kind = Tags(self.output_names(output))
        chances = dict(zip(kind.names, output.tolist(), strict=True))
        return Prediction(kind.cell(self.given(output)), chances)

    def draw_scores(self, fetch: Callable[[Tensor], Batch], names: list[str]) -> dict[str, Figure]:
        scores = self.tally.scores
        return tags.draw_all(scores, self.output_names(scores["chances"]), fetch, names)
