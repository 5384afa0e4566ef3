from collections.abc import Callable
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor, nn

from project.engine import measures
from project.engine.protocols import Batch, Prediction
from project.engine.tally import Scores
from project.reports import numbers
from project.tasks.task import Task


class Regress(Task):
    """One number for each image, or several. The net learns them standardised, at any scale."""

    targets = ("number",)
    monitor = "val/r2"
    centre: Tensor
    scale: Tensor

    def __init__(self, net: nn.Module, **kwargs: Any) -> None:
        super().__init__(net, **kwargs)
        self.register_buffer("centre", torch.zeros(1))
        self.register_buffer("scale", torch.ones(1))

    def calibrate(self, training_targets: Callable[[], Tensor]) -> None:
        targets = training_targets().to(self.centre.device)
        columns = targets.reshape(len(targets), -1).double()
        deviation, mean = torch.std_mean(columns, 0, correction=0)
        self.centre, self.scale = mean.float(), deviation.float().where(deviation > 0, 1)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images, targets = batch
        outputs = self(images).float()
        return self.criterion(outputs, self.uninfer(targets.view_as(outputs)))

    def infer(self, images: Tensor) -> Tensor:
        return self.averaged(images) * self.scale + self.centre

    def uninfer(self, values: Tensor) -> Tensor:
        return (values - self.centre) / self.scale

    def score(self, batch: Batch) -> Scores:
        values = self.infer(batch.images)
        targets = batch.targets.view_as(values)
        loss = self.criterion(self.uninfer(values), self.uninfer(targets))
        return {"loss": loss, "output": values, "values": values, "target": targets}

    def metrics(self, scores: Scores) -> dict[str, Tensor]:
        values, names = scores["values"], self.output_names(scores["values"])
        figures = measures.of_numbers(values, scores["target"], names)
        return {"loss": scores["loss"].mean()} | figures

    def interpret(self, output: Tensor, original: Callable[[], Image.Image]) -> Prediction:
        values = dict(zip(self.output_names(output), output.tolist(), strict=True))
        return Prediction(output.squeeze().tolist(), values=values)

    def draw_scores(self, fetch: Callable[[Tensor], Batch], names: list[str]) -> dict[str, Figure]:
        scores = self.tally.scores
        return numbers.draw_all(scores, self.output_names(scores["values"]), fetch, names)
