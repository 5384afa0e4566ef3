"""Scoring a trained model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.utilities.model_helpers import is_overridden

from project.engine import conditions, fitting, runs, seen
from project.engine.folder import RunFolder, RunLogger, tensorboard_writers
from project.engine.job import Job
from project.engine.loaders import Peek
from project.engine.means import Row, one_name_each
from project.engine.pictures import show_png
from project.engine.protocols import Batch, ImageSource, ImageTask
from project.engine.tally import Scores
from project.engine.trainer import make_trainer
from project.errors import require
from project.files.disk import suppress_if_in_use, write
from project.reports import style
from project.reports.tables import confusion_rows, write_csv

SPLIT_WORDS = {"val": "validation images", "test": "test images"}


def measure(job: Job, split: str, callbacks: list, logger: Any = False) -> tuple[Row, Trainer]:
    """The figures of "val" or "test". This alone writes nothing."""
    task, saved, hook = job.task, job.saved, "test_step" if split == "test" else "validation_step"
    require(is_overridden(hook, task), f"Add a {hook} to {type(task).__name__}.")
    remedy = "Name others: test --input FOLDER or, in Python, run.test(FOLDER)."
    if not isinstance(job.data, ImageSource):
        remedy = f"Give it a {split}_dataloader."
    require(fitting.has(job, split), f"This run's data has no labelled {split} images. {remedy}")
    require(job.flags.get(f"limit_{split}_batches") != 0, f"--trainer.limit_{split}_batches is 0.")

    as_a_peek = LambdaCallback(setup=lambda *_, **stage: torch.default_generator.manual_seed(0))
    quiet = job if logger else replace(job, flags=job.flags | {"logger": False, "callbacks": None})
    trainer = make_trainer(quiet, [*callbacks, as_a_peek], logger)
    run = trainer.test if split == "test" else trainer.validate
    with torch.random.fork_rng(devices=[]):
        run(task, datamodule=job.data, ckpt_path=job.ckpt_path, verbose=False)
    results = {
        name if split in name else f"{split}/{name}": float(value)
        for name, value in one_name_each(trainer.callback_metrics).items()
    }
    if saved and saved.content["own_criterion"] and not job.own_criterion:
        results.pop(f"{split}/loss")  # it would be another loss than that of training
        require(results, "This run was trained with your own loss. Pass it to load again.")
    require(results, f"{type(task).__name__}.{hook} logs nothing. Add self.log(NAME, value).")
    return results, trainer


def scores_of(job: Job, split: str) -> Scores:
    measure(job, split, [])
    return job.task.tally.scores


def evaluate(job: Job, split: str, place: Path | None = None) -> tuple[Row, Path]:
    """Score "val" or "test". The results go to the file that is returned, in the run's folder."""
    task, saved = job.task, job.saved
    folder = RunFolder(job.parent, place or (saved.run if saved else None))
    results, trainer = measure(job, split, [folder], RunLogger(folder, draws_curves=False))
    if split == "test":
        seen.say_if_tested_on_known(job)
    measured_on = conditions.of_score(job, trainer, split)
    label, step = conditions.label_for(measured_on), saved.step if saved else 0
    name = f"results_{label}" if label else "results"
    if trainer.is_global_zero:
        note = {"measured_on": measured_on} if label else {}
        runs.add_results(folder.path, results | note, split, name)
        writers = tensorboard_writers(trainer)
        for writer in writers if split == "test" and not label else []:  # val is a curve already
            for metric, value in a_screenful(results):
                writer.add_scalar(metric, value, step)
        if job.options.pictures and isinstance(task, ImageTask) and task.tally.scores:
            report = folder.path / "report"  # the latest plain pictures also lie on top
            places = [report / f"{split}_{label}"] if label else [report / split, report]
            pngs = draw(task, *images_by_id(job, trainer, split), SPLIT_WORDS[split], places)
            for title, png in pngs.items():
                show_png(f"{split}_{label}/{title}" if label else title, png, writers, step)
        for logger in trainer.loggers:
            logger.finalize("success")
    return results, folder.path / f"{name}.json"


def draw(
    task: Any, fetch: Callable, names: list[str], split: str, places: list[Path]
) -> dict[str, bytes]:
    """The pictures of the task's latest scores and, for classes, the confusion as a table."""
    scores = task.tally.scores
    with style.applied():
        figures = task.draw_scores(fetch, names).items()
        pngs = {title: style.to_png(style.with_split(each, split)) for title, each in figures}
    for place in places:
        with suppress_if_in_use():
            for title, png in pngs.items():
                write(place / f"{title}.png", png)
            if "confusion" in pngs and "predicted" in scores:
                write_csv(place / "confusion.csv", confusion_rows(scores, task.spec.classes))
    return pngs


def images_by_id(job: Job, trainer: Trainer, split: str) -> tuple[Any, list[str]]:
    """A function that loads them, and their names."""
    if isinstance(job.data, ImageSource):
        return partial(job.data.fetch, split), job.data.file_names(split)
    loader = trainer.test_dataloaders if split == "test" else trainer.val_dataloaders
    if trainer.world_size > 1 or getattr(loader, "generator", None):  # its order cannot be repeated
        return lambda ids: Batch(torch.empty(0), ids), []
    return Peek(loader, job.data).fetch, []


def a_screenful(results: Row) -> list[tuple[str, float]]:
    """The overall figures, then those of single classes: of very many, the lowest."""
    by_class = [item for item in results.items() if item[0].count("/") > 1]
    lowest = sorted(by_class, key=lambda item: item[1])[:20] if len(by_class) > 30 else by_class
    return [item for item in results.items() if item[0].count("/") <= 1] + lowest
