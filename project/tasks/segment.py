from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from project.engine import measures
from project.engine.protocols import Batch
from project.engine.tally import Scores
from project.files.masks import as_picture, likeliest
from project.reports import masks
from project.tasks.task import Task


def cross_entropy_and_dice(logits: Tensor, targets: Tensor) -> Tensor:
    """Dice counts each class alike, however few its pixels."""
    logs = logits.log_softmax(1)  # [N, classes, height, width]
    chances, true = logs.exp(), torch.zeros_like(logs).scatter_(1, targets[:, None], 1)
    dice = (2 * (chances * true).sum((0, 2, 3)) + 1) / ((chances + true).sum((0, 2, 3)) + 1)
    return F.nll_loss(logs, targets) + 1 - dice.mean()


class Segment(Task):
    """A class for each pixel. The net maps images to scores [N, classes, height, width]."""

    targets = ("mask",)
    monitor = "val/miou"

    def default_criterion(self) -> Callable:
        return cross_entropy_and_dice

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images).float().contiguous()  # softmax is slow in channels_last

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images, targets = batch
        return self.criterion(self(images), targets.long())

    def averaged(self, images: Tensor) -> Tensor:
        if self.tta and self.flips_keep_class:
            return (self(images) + self(images.flip(3)).flip(3)) / 2
        return self(images)

    def infer(self, images: Tensor) -> Tensor:
        return self.averaged(images).softmax(1)

    def uninfer(self, chances: Tensor) -> Tensor:
        return chances.clamp(min=1e-30).log()

    def score(self, batch: Batch) -> Scores:
        """Three counts for each class are all that is kept of a mask."""
        logits, targets = self.averaged(batch.images), batch.targets.long()
        pairs = zip(logits.max(1).indices.flatten(1), targets.flatten(1), strict=True)
        counts = torch.stack([measures.counts(*pair, logits.shape[1]) for pair in pairs])
        scores = {"loss": self.criterion(logits, targets), "counts": counts}
        return scores | ({"output": logits.softmax(1)} if self.tally.metrics else {})

    def metrics(self, scores: Scores) -> dict[str, Tensor]:
        counts = scores["counts"].sum(0)
        figures = measures.of_masks(counts, self.output_names(counts), self.spec.labels)
        return {"loss": scores["loss"].mean()} | figures

    def interpret(self, output: Tensor, original: Callable[[], Image.Image]) -> Image.Image:
        """At the input's own size, in the values of the training masks."""
        labels = self.spec.labels or [str(number) for number in range(len(output))]
        numbers = likeliest(output.numpy(), original().size)
        return as_picture(numbers, labels, self.spec.form.get("indices", []))

    def draw_samples(self, batch: Batch) -> Figure:
        return masks.samples(*batch, self.spec.classes, self.spec.labels)

    def draw_scores(self, fetch: Callable[[Tensor], Batch], names: list[str]) -> dict[str, Figure]:
        @torch.no_grad()
        def show(row: int) -> tuple | None:
            if row not in self.tally.shown and (batch := fetch(torch.tensor([row])))[0].ndim == 4:
                predicted = self.infer(batch.images.to(self.device)).max(1).indices.cpu()
                self.tally.shown[row] = *batch, predicted
            return self.tally.shown.get(row)

        classes = self.output_names(self.tally.scores["counts"])
        return masks.draw_all(self.tally.scores, classes, self.spec.labels, show, names)
