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

from project.console import say
from project.engine import fingerprints, fitting, runs
from project.engine.folder import RunFolder, RunLogger, tensorboard_writers
from project.engine.job import Job
from project.engine.loaders import Peek, fingerprint_of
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
    remedy = "To score a folder of class folders, use test --input FOLDER."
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
    conditions = conditions_of(job, trainer, split)
    label, step = runs.label_for(conditions), saved.step if saved else 0
    name = f"results_{label}" if label else "results"
    if trainer.is_global_zero:
        runs.add_results(
            folder.path, results | ({"measured_on": conditions} if label else {}), split, name
        )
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
        figures = task.draw_scores(fetch, names)
        pngs = {
            title: style.to_png(style.with_split(each, split)) for title, each in figures.items()
        }
    for place in places:
        with suppress_if_in_use():
            for title, png in pngs.items():
                write(place / f"{title}.png", png)
            if "confusion" in pngs and "predicted" in scores:
                write_csv(place / "confusion.csv", confusion_rows(scores, task.spec.classes))
    return pngs


def conditions_of(job: Job, trainer: Trainer, split: str) -> dict[str, Any]:
    """How this score differs from the run's plain one, whose results it must not replace."""
    conditions, is_ours = dict(job.measured_on), isinstance(job.data, ImageSource)
    if "data" in conditions:  # given from Python, so it is known by its content alone
        loader = trainer.test_loop._data_source
        images = job.data.images("test") if is_ours else None
        conditions["data"] = (
            fingerprints.listing(images) + fingerprints.content(images)
            if images
            else fingerprint_of(loader)
        )
    if job.saved and not runs.stands_for_its_run(job.saved):
        conditions["checkpoint"] = job.saved.path.stem
    if split == "val" and job.saved:
        now = (
            job.data.fingerprint()
            if is_ours
            else fingerprint_of(trainer.validate_loop._data_source)
        )
        if job.changes(now):
            say("The data or its split has changed: the model may have trained on these images.")
            conditions["changed_data"] = now.get("val", "") + now["val_pixels"]
    return conditions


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
