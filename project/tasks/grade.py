from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from project.engine import measures
from project.engine.protocols import Batch, Prediction
from project.engine.tally import Scores
from project.reports import numbers
from project.tasks.classify import Classify


class Grade(Classify):
    """Ordered classes. The answer is the grade nearest to the mean of all, weighted by chance."""

    targets = ("grade",)
    monitor = "val/kappa"

    def decide(self, chances: Tensor) -> Tensor:
        steps = torch.arange(chances.shape[-1], device=chances.device)
        return (chances * steps).sum(-1).round().long()

    def grades(self, like: Tensor) -> Tensor:
        return like.new_tensor([float(label) for label in self.spec.labels])

    def score(self, batch: Batch) -> Scores:
        scores = super().score(batch)
        grades = self.grades(scores["output"])
        values = (scores["output"] * grades).sum(1, keepdim=True)
        return scores | {"values": values, "grade": grades[batch.targets, None]}

    def metrics(self, scores: Scores) -> dict[str, Tensor]:
        return super().metrics(scores) | measures.of_numbers(scores["values"], scores["grade"], [])

    def interpret(self, output: Tensor, original: Callable[[], Image.Image]) -> Prediction:
        prediction = super().interpret(output, original)
        prediction.values = {"expected": float(output @ self.grades(output))}
        return prediction

    def draw_scores(self, fetch: Callable[[Tensor], Batch], names: list[str]) -> dict[str, Figure]:
        scores = self.tally.scores
        scatter = numbers.against_true(scores["values"], scores["grade"], ["grade"])
        return super().draw_scores(fetch, names) | {"predicted": scatter}
