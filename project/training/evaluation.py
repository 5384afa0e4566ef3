"""Scoring a trained model, and predicting with one or several."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from project.console import say, say_table, short
from project.data.decode import Source, open_image
from project.data.images import Images
from project.data.inputs import decode_inputs
from project.errors import require
from project.reports import style
from project.training import runs
from project.training.checks import try_layout
from project.training.folder import (
    RunFolder,
    RunLogger,
    log_scalars,
    tensorboard_writers,
)
from project.training.history import overall
from project.training.job import Job
from project.training.pictures import publish
from project.training.trainer import make_trainer


def evaluate(job: Job, split: str, place: Path | None = None) -> tuple[dict[str, float], Path]:
    """Score "val" or "test". The results and pictures are added to the run's folder."""
    task, data, saved = job.task, job.data, job.saved
    remedy = " To score a folder of class folders, use test --input FOLDER."
    require(data.has(split), f"This run's data has no labelled {split} images.{remedy}")
    require(job.flags.get(f"limit_{split}_batches") != 0, f"--trainer.limit_{split}_batches is 0.")
    changed = (
        saved and split == "val" and data.fingerprint() != saved.content["data"]["fingerprint"]
    )
    if changed:
        say("The data or its split has changed: the model may have trained on these images.")
    try_layout(task, torch.zeros(2, *task.spec.shape))
    folder = RunFolder(job.parent, place or (saved.run if saved else None))
    trainer = make_trainer(job.flags, [folder], RunLogger(folder))
    run = trainer.test if split == "test" else trainer.validate
    run(task, datamodule=data, verbose=False)

    if saved and saved.content["own_criterion"] and not job.own_criterion:
        del task.results[f"{split}/loss"]  # it would be another loss than that of training
        require(task.results, "This run was trained with your own loss. Pass it to load again.")

    if trainer.is_global_zero:
        step = saved.step if saved else 0
        name = "results"  # figures of other weights or images must not pass for the run's
        if saved and (changed or not runs.stands_for_its_run(saved)):
            name = f"results_{saved.path.stem}"
        runs.add_results(folder.path, task.results, name)
        if split == "test" and name == "results":  # val/ is a curve already
            log_scalars(trainer, task.results, step)
        if job.options.pictures:
            with style.applied():
                figures = task.draw_scores(partial(data.fetch, split), data.file_names(split))
                publish(figures, folder.path, tensorboard_writers(trainer), step)
        for logger in trainer.loggers:
            logger.finalize("success")
    return task.results, folder.path


def evaluate_and_print(jobs: Iterable[Job], split: str) -> None:
    """Each model is scored on its own. Several are followed by their mean."""
    everything = []
    for job in jobs:
        results, folder = evaluate(job, split)
        everything.append(overall(results))
        say_table(sorted(results.items(), key=lambda item: item[0].count("/") > 1))
        say(f"Results{' and pictures' if job.options.pictures else ''} are in {short(folder)}\n")
    if len(everything) > 1:
        shared = [name for name in everything[0] if all(name in each for each in everything)]
        say(f"Mean of the {len(everything)} models:")
        say_table((name, statistics.mean(each[name] for each in everything)) for name in shared)


def outputs_for(job: Job, images: Images) -> Tensor:
    """What the task infers for each image, in the order of their ids."""
    job.data.loaded["predict"] = images
    try_layout(job.task, job.data.sample("predict", 1).images)
    every_image = {"limit_predict_batches": None, "fast_dev_run": False, "logger": False}
    trainer = make_trainer(job.flags | every_image, [], logger=False)
    trainer.predict(job.task, datamodule=job.data, return_predictions=False)
    return job.task.scores["output"]


def predict(jobs: Sequence[Job], sources: Sequence[Source]) -> Iterator[Any]:
    """One result for each image, from the mean of the models' outputs."""
    first = jobs[0].task
    for job in jobs:
        alike = (job.task.spec.labels, job.task.monitor) == (first.spec.labels, first.monitor)
        require(alike, "Models that are averaged must have the same task and classes.")
        require_file_support(job)
    decode = cache(partial(decode_inputs, sources))
    formats = [(job.task.spec.file_size, job.task.spec.file_channels) for job in jobs]
    total = sum(outputs_for(job, decode(*form)) for job, form in zip(jobs, formats, strict=True))
    for output, source in zip(torch.as_tensor(total) / len(jobs), sources, strict=True):
        yield first.interpret(output, partial(open_image, source))


def require_file_support(job: Job) -> None:
    require(
        job.data.file_transform or not job.task.spec.own_preprocessing,
        "Your own code prepared this model's training images, so files need the same transform. "
        "Give it as --data.file_transform, or in Python as load(RUN, net, transform=...).",
    )
