"""Score a trained model on the test set."""

from project.config.experiment import Experiment
from project.training.evaluation import evaluate_and_print


def test(trained: list[Experiment]) -> None:
    """Score a trained model on the test set."""
    evaluate_and_print((each.job() for each in trained), "test")
