"""Score a trained model on the test set."""

from dataclasses import replace
from pathlib import Path

from torchvision.transforms import Grayscale

from project.commands._scores import evaluate_and_print
from project.data.module import ImageData
from project.data.photos import Photos
from project.engine.experiment import Experiment
from project.engine.job import Job
from project.errors import UserError
from project.files.folders import split_folders


def test(trained: list[Experiment], input: Path | None = None) -> None:
    """Score a trained model on the test set.

    Args:
        input: Other labelled images, in one folder per class. Left out, the run's own test set.
    """
    jobs = (each.job() for each in trained)
    evaluate_and_print((on_folder(job, input) if input else job for job in jobs), "test")


def on_folder(job: Job, folder: Path) -> Job:
    if not (job.spec and job.spec.file_size):
        raise UserError("This model was not trained on image files. Pass a Dataset or a loader.")
    transform = [Grayscale()] * (job.spec.file_channels == 1) + job.file_transform
    if isinstance(job.data, ImageData) and not job.file_transform:
        transform += job.data.transforms("predict")
    data = Photos(folder, image_size=job.spec.file_size, val_fraction=0, transform=transform)
    data.spec = job.spec
    if not split_folders(folder)[0]:  # plain class folders: all of it is the test set
        data.loaded["test"] = data.images("train")
    return replace(job, data=data, measured_on=job.measured_on | {"input": str(folder.resolve())})
