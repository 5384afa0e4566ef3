"""Cross-validate: train on K stratified folds."""

import gc
import statistics
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import EarlyStopping
from PIL import Image

from project.commands._inference import as_image_task, outputs_on
from project.console import say, say_table, shell_line, short
from project.data.module import ImageData
from project.engine import evaluation, fitting, runs
from project.engine.experiment import Experiment
from project.engine.job import Job
from project.engine.layers import find
from project.engine.protocols import ImageTask, Prediction
from project.engine.tally import Scores, Tally, pooled
from project.engine.trainer import require_one_process
from project.errors import UserError, require
from project.files.disk import write
from project.files.splits import fold_count
from project.files.transforms import as_list
from project.reports.tables import inert, prediction_rows, write_csv
from project.tasks.task import Task


@dataclass
class Outcome:
    """What is kept of a fold once its model is gone."""

    figures: dict[str, float]
    rows: list[tuple]  # each image's id, path, fold, truth and prediction
    scores: Scores
    shown: dict[int, Any]


def crossval(experiment: Experiment, folds: int | None = None) -> None:
    """Cross-validate: train on K stratified folds. Run again, it goes on where it stopped.

    Args:
        folds: How many: 5, or as in --data.fold_column. No group is in two of them.
    """
    data = find(experiment.config.get("data.class_path")) or object
    require(issubclass(data, ImageData), "crossval needs data that it can split: an ImageData.")
    if folds is None and experiment.config.get("data.init_args.fold_column"):
        folds = fold_count(experiment.build("data").images("train"))
    folds = 5 if folds is None else folds
    require(folds > 1, "--folds must be 2 or more.")
    flags = [[f"--data.fold=[{fold},{folds}]", "--save=best"] for fold in range(folds)]
    job = experiment.variant(*flags[0]).job()
    require_one_process(job, "crossval")
    require(fitting.has(job, "val"), f"Add a validation_step to {type(job.task).__name__}.")
    fitting.check_settings(job)
    if job.data.has_own_val:
        say("The folds are made from the training images. Your validation set is not used.")
    is_nested = chooses_by_validation(job)
    basis = job.starting_point() | ({"nested": "yes"} if is_nested else {})
    folder = runs.folder_for(job.parent, "crossval", job.config_text, basis)
    # Nothing may be chosen on the images that a fold is scored on.
    flags = [[*each, "--data.nested=true" if is_nested else "--monitor=last"] for each in flags]

    outcomes = []
    for fold in range(folds):
        place = folder / f"fold_{fold}"
        is_done = (place / "finished").exists()
        say(f"\nFold {fold + 1} of {folds}{': finished already' if is_done else ''}")
        del job
        gc.collect()  # a Trainer and its module refer to each other, and would keep the fold's data
        if not is_done:
            train(experiment, flags[fold], place)
        job = experiment.variant(*flags[fold], saved=runs.open_run(place, not is_nested)[0]).job()
        outcomes.append(outcome_of(job, fold, place))

    results = [each.figures for each in outcomes]
    shared = [name for name in results[0] if all(name in each for each in results)]
    means = {name: statistics.mean(each[name] for each in results) for name in shared}
    spreads = {name: statistics.stdev(each[name] for each in results) for name in means}
    runs.write_results(folder, means | {f"{name}_std": spreads[name] for name in means})
    if outcomes[0].scores and job.options.pictures:
        job.task.tally.scores = pooled([each.scores for each in outcomes])
        job.task.tally.shown = {row: x for each in outcomes for row, x in each.shown.items()}
        draw(job, "out of fold", folder)
    write_out_of_fold(folder / runs.OUT_OF_FOLD, [row for each in outcomes for row in each.rows])

    say()
    say_table([(f"{folds} folds", "mean", "std"), *((n, means[n], spreads[n]) for n in means)])
    say(f"\nOut-of-fold predictions: {short(folder / runs.OUT_OF_FOLD)}")
    predict = shell_line("predict", "--ckpt_path", folder, "--input", "FOLDER")
    say(f"Predict with all folds:  {predict}")


def chooses_by_validation(job: Job) -> bool:
    """An epoch, a rate or a threshold. Of the user's own module, that is not known."""
    scheduler = (job.config["lr_scheduler"] or {}).get("class_path", "")
    stops = any(isinstance(each, EarlyStopping) for each in as_list(job.flags["callbacks"]))
    kind = type(job.task)
    is_plain = issubclass(kind, Task) and kind.adapt is Task.adapt
    is_plain = is_plain and kind.configure_optimizers is Task.configure_optimizers
    is_asked = job.options.patience or job.options.monitor not in (None, "last")
    return bool(is_asked or stops or "Plateau" in scheduler or not is_plain)


def train(experiment: Experiment, flags: list[str], place: Path) -> None:
    started = (place / "checkpoints" / "last.ckpt").exists()
    saved = runs.open_run(place, to_resume=True)[0] if started else None
    job = experiment.variant(*flags, saved=saved, resuming=True).job()
    fitting.fit(job, lambda run: "Run the same command again to go on.", place)
    write(place / "finished", "")


def outcome_of(job: Job, fold: int, place: Path) -> Outcome:
    fitting.check_settings(job)
    job.data.validate_on_fold()
    measured = evaluation.measure(job, "val", [])[0]
    figures = {name: value for name, value in measured.items() if name.count("/") < 2}
    tally = job.task.tally if isinstance(job.task, ImageTask) else Tally()
    if tally.scores and job.options.pictures and job.data.images("val").maps:
        draw(job, f"fold {fold}", place)  # masks are not kept, so the worst are predicted now
    return Outcome(figures, predict_held_out(job, fold), tally.scores, tally.shown)


def draw(job: Job, split: str, run: Path) -> None:
    fetch, names = partial(job.data.fetch, "val"), job.data.file_names("val")
    evaluation.draw(job.task, fetch, names, split, [run / "report"])


def predict_held_out(job: Job, fold: int) -> list[tuple]:
    images = job.data.images("val")
    results: Any = [None] * len(images)
    with suppress(UserError):  # the user's own module need not be a classifier
        job = as_image_task(job, own_step=True)
    if isinstance(job.task, ImageTask) and not images.maps:
        blank = Image.new("RGB", (1, 1))
        results = [job.task.interpret(output, lambda: blank) for output in outputs_on(job, "val")]
    kind = replace(images.kind, names=job.data.get_spec().classes)
    names = images.names or range(len(images.targets))
    pairs = zip(images.ids.tolist(), results, strict=True)
    return [(n, str(names[n]), fold, kind.cell(images.targets[n]), result) for n, result in pairs]


def write_out_of_fold(path: Path, rows: list[tuple]) -> None:
    rows = [row[1:] for row in sorted(rows)]
    if isinstance(rows[0][-1], Prediction):
        write_csv(path, prediction_rows(["path", "fold", "true"], rows))
    else:  # its results are not for a table
        write_csv(path, [("path", "fold"), *((inert(name), fold) for name, fold, *_ in rows)])
