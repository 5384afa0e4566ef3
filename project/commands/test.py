"""Score a trained model on the test set."""

from dataclasses import replace
from pathlib import Path

from torchvision.transforms import Grayscale

from project.commands._scores import evaluate_and_print
from project.data.masked import MaskedPhotos
from project.data.module import ImageData
from project.data.photos import Labelled, Photos
from project.data.pixels import Pixels
from project.engine.experiment import Experiment
from project.engine.job import Job
from project.engine.recipes import flattened
from project.errors import UserError, require
from project.files.archives import image_folder, unpacked
from project.files.decode import size_text
from project.files.folders import subfolders


def test(trained: list[Experiment], input: Path | None = None, labels: Path | None = None) -> None:
    """Score a trained model on the test set.

    Args:
        input: Other labelled images, in one folder per class. Left out, the run's own test set.
        labels: Their labels, if not in class folders: a table like that of training, or masks.
    """
    require(input or not labels, "--labels needs --input.")
    jobs = (each.job() for each in trained)
    evaluate_and_print((on_folder(job, input, labels) if input else job for job in jobs), "test")


def on_folder(job: Job, folder: Path, labels: Path | None = None) -> Job:
    if not (job.spec and job.spec.file_size):
        raise UserError("This model was not trained on image files. Pass a Dataset or a loader.")
    transform = [Grayscale()] * (job.spec.file_channels == 1) + job.file_transform
    if isinstance(job.data, ImageData) and not job.file_transform:
        transform += job.data.transforms("predict")
    settings = flattened(job.config)
    shared: dict = {"image_size": size_text(job.spec.file_size), "val_fraction": 0}
    shared |= {"encoding": settings.get("data.encoding")}
    if job.spec.target == "mask":
        shared["masks" if labels and unpacked(labels).is_dir() else "labels"] = labels
        order = settings.get("data.run_order", "column")
        data: Labelled = MaskedPhotos(folder, run_order=order, **shared)
    elif isinstance(job.data, Pixels) and not image_folder(folder).is_dir():
        require(not labels, "A table of pixels needs its labels in a column, and not in --labels.")
        data = Pixels(folder, transform=job.data.transform, **shared)
    else:
        pattern = None if labels else settings.get("data.label_pattern")
        data = Photos(folder, labels=labels, label_pattern=pattern, transform=transform, **shared)
    has_table = isinstance(data, Pixels) or (labels and not shared.get("masks"))
    if isinstance(job.data, Labelled) and has_table:
        data.reading = replace(job.data.reading, is_for_testing=True)
    data.spec = job.spec
    if "val" not in data.found and not data.has("test") and not has_train_folder(folder):
        data.loaded["test"] = data.images("train")  # no splits, so all of it is the test set
    source = {k: str(v.resolve()) for k, v in (("input", folder), ("labels", labels)) if v}
    return replace(job, data=data, measured_on=job.measured_on | source)


def has_train_folder(folder: Path) -> bool:
    inside = subfolders(folder) if folder.is_dir() else []
    return any(each.name.lower() == "train" and subfolders(each) for each in inside)
