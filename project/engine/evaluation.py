"""Scoring a trained model."""

import statistics
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.utilities.model_helpers import is_overridden

from project.console import say, say_table, short
from project.engine import fitting, runs
from project.engine.folder import RunFolder, RunLogger, tensorboard_writers
from project.engine.job import Job
from project.engine.loaders import Peek
from project.engine.means import Row, one_name_each
from project.engine.pictures import publish
from project.engine.protocols import Batch, ImageSource, ImageTask
from project.engine.trainer import make_trainer
from project.errors import require
from project.files.transforms import seeded
from project.reports import style


def evaluate(job: Job, split: str, place: Path | None = None) -> tuple[Row, Path]:
    """Score "val" or "test". The results and pictures are added to the run's folder."""
    task, saved, step = job.task, job.saved, "test_step" if split == "test" else "validation_step"
    require(is_overridden(step, task), f"Add a {step} to {type(task).__name__}.")
    remedy = "To score a folder of class folders, use test --input FOLDER."
    if not isinstance(job.data, ImageSource):
        remedy = f"Give it a {split}_dataloader."
    require(fitting.has(job, split), f"This run's data has no labelled {split} images. {remedy}")
    require(job.flags.get(f"limit_{split}_batches") != 0, f"--trainer.limit_{split}_batches is 0.")
    if changed := split == "val" and job.has_changed_data():
        say("The data or its split has changed: the model may have trained on these images.")

    folder = RunFolder(job.parent, place or (saved.run if saved else None))
    as_a_peek = LambdaCallback(setup=lambda *_, **stage: torch.default_generator.manual_seed(0))
    trainer = make_trainer(job, [folder, as_a_peek], RunLogger(folder, draws_curves=False))
    run = trainer.test if split == "test" else trainer.validate
    with seeded(0):
        run(task, datamodule=job.data, ckpt_path=job.ckpt_path, verbose=False)
    results = {
        name if split in name else f"{split}/{name}": float(value)
        for name, value in one_name_each(trainer.callback_metrics).items()
    }
    if saved and saved.content["own_criterion"] and not job.own_criterion:
        results.pop(f"{split}/loss")  # it would be another loss than that of training
        require(results, "This run was trained with your own loss. Pass it to load again.")
    require(results, f"{type(task).__name__}.{step} logs nothing. Add self.log(NAME, value).")

    if trainer.is_global_zero:
        name, writers = "results", tensorboard_writers(trainer)
        if saved and (changed or not runs.stands_for_its_run(saved)):
            name = f"results_{saved.path.stem}"  # these must not pass for the run's figures
        runs.add_results(folder.path, results, split, name)
        for writer in writers if split == "test" and name == "results" else []:  # val is a curve
            for metric, value in results.items():
                writer.add_scalar(metric, value, saved.step if saved else 0)
        if job.options.pictures and isinstance(task, ImageTask) and task.tally.scores:
            with style.applied():
                figures = task.draw_scores(*images_by_id(job, trainer, split))
                publish(figures, folder.path, writers, saved.step if saved else 0)
        for logger in trainer.loggers:
            logger.finalize("success")
    return results, folder.path


def images_by_id(job: Job, trainer: Trainer, split: str) -> tuple[Any, list[str]]:
    """A function that loads them, and their names."""
    if isinstance(job.data, ImageSource):
        return partial(job.data.fetch, split), job.data.file_names(split)
    loader = trainer.test_dataloaders if split == "test" else trainer.val_dataloaders
    if trainer.world_size > 1 or getattr(loader, "generator", None):  # its order cannot be repeated
        return lambda ids: Batch(torch.empty(0), ids), []
    return Peek(loader, job.data).fetch, []


def evaluate_and_print(jobs: Iterable[Job], split: str) -> None:
    """Each model is scored on its own. Several are followed by their mean."""
    everything = []
    for job in jobs:
        results, folder = evaluate(job, split)
        everything.append(results)
        say_table(sorted(results.items(), key=lambda item: item[0].count("/") > 1))
        say(f"Results are in {short(folder)}\n")
    if len(everything) > 1:
        shared = [n for n in everything[0] if n.count("/") < 2 and all(n in e for e in everything)]
        say(f"Mean of the {len(everything)} models:")
        say_table((name, statistics.mean(each[name] for each in everything)) for name in shared)
