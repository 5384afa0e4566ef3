"""Score a trained model on its validation images."""

from project.commands._scores import evaluate_and_print
from project.engine.experiment import Experiment


def validate(trained: list[Experiment]) -> None:
    """Score a trained model on its validation images."""
    evaluate_and_print((each.job() for each in trained), "val")
