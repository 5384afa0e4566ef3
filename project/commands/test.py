"""Score a trained model on the test set."""

from dataclasses import replace
from pathlib import Path

from project.config import given
from project.config.experiment import Experiment
from project.training.evaluation import evaluate_and_print


def test(trained: list[Experiment], input: Path | None = None) -> None:
    """Score a trained model on the test set.

    Args:
        input: Other labelled images, in one folder per class. Left out, the run's own test set.
    """
    jobs = (each.job() for each in trained)
    if input:
        jobs = (replace(job, data=given.test_data(input, job.data)) for job in jobs)
    evaluate_and_print(jobs, "test")
