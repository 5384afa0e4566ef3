"""Score a trained model on its validation images."""

from project.config.experiment import Experiment
from project.training.evaluation import evaluate_and_print


def validate(trained: list[Experiment]) -> None:
    """Score a trained model on its validation images."""
    evaluate_and_print((each.job() for each in trained), "val")
