"""Cross-validate: train on K stratified folds."""

import gc
import statistics
from pathlib import Path
from typing import Any

from PIL import Image

from project.commands._inference import as_image_task, outputs_on
from project.console import say, say_table, shell_line, short
from project.data.module import ImageData
from project.engine import fitting, runs
from project.engine.experiment import Experiment
from project.engine.job import Job
from project.engine.layers import find
from project.engine.protocols import Prediction
from project.engine.trainer import require_one_process
from project.errors import UserError, require
from project.files.disk import write
from project.reports.tables import inert, prediction_rows, write_csv


def crossval(experiment: Experiment, folds: int = 5) -> None:
    """Cross-validate: train on K stratified folds. Run again, it goes on where it stopped.

    Args:
        folds: How many. With --data.group_column, no group is in two of them.
    """
    require(folds > 1, "--folds must be 2 or more.")
    data = find(experiment.config.get("data.class_path")) or object
    require(issubclass(data, ImageData), "crossval needs data that it can split: an ImageData.")
    flags = [[f"--data.fold=[{fold},{folds}]", "--save=best"] for fold in range(folds)]
    job = experiment.variant(*flags[0]).job()
    require_one_process(job, "crossval")
    require(fitting.has(job, "val"), f"Add a validation_step to {type(job.task).__name__}.")
    fitting.check_settings(job)
    folder = runs.folder_for(job.parent, "crossval", job.config_text, job.starting_point())

    results, held_out = [], []
    for fold in range(folds):
        place = folder / f"fold_{fold}"
        is_done = (place / "finished").exists()
        say(f"\nFold {fold + 1} of {folds}{': finished already' if is_done else ''}")
        if not is_done:
            train(experiment, flags[fold], place)
        job = experiment.variant(*flags[fold], saved=(saved := runs.open_run(place)[0])).job()
        fitting.check_settings(job)
        results.append(
            {name: saved.history["scores"][-1][name] for name in saved.history["validated"]}
        )
        held_out += predict_held_out(job, fold)
        del job, saved
        gc.collect()  # a Trainer and its module refer to each other, and would keep the fold's data

    means = {name: statistics.mean(each[name] for each in results) for name in results[0]}
    spreads = {name: statistics.stdev(each[name] for each in results) for name in means}
    runs.write_results(folder, means | {f"{name}_std": spreads[name] for name in means})
    rows = [row for _, *row in sorted(held_out)]
    if isinstance(rows[0][-1], Prediction):
        write_csv(folder / runs.OUT_OF_FOLD, prediction_rows(["path", "fold", "true"], rows))
    else:  # its results are not for a table
        write_csv(
            folder / runs.OUT_OF_FOLD, [("path", "fold"), *((inert(r[0]), r[1]) for r in rows)]
        )

    say()
    say_table([(f"{folds} folds", "mean", "std"), *((n, means[n], spreads[n]) for n in means)])
    say(f"\nOut-of-fold predictions: {short(folder / runs.OUT_OF_FOLD)}")
    predict = shell_line("predict", "--ckpt_path", folder, "--input", "FOLDER")
    say(f"Predict with all folds:  {predict}")


def train(experiment: Experiment, flags: list[str], place: Path) -> None:
    started = (place / "checkpoints" / "last.ckpt").exists()
    saved = runs.open_run(place, to_resume=True)[0] if started else None
    job = experiment.variant(*flags, saved=saved, resuming=True).job()
    fitting.fit(job, lambda run: "Run the same command again to go on.", place)
    write(place / "finished", "")


def predict_held_out(job: Job, fold: int) -> list[tuple[int, str, int, Any, Any]]:
    """Id, path, fold, truth and prediction of each image that this fold did not train on."""
    images = job.data.images("val")
    try:
        job = as_image_task(job, own_step=True)
    except UserError:  # the user's own module need not be a classifier
        results: Any = [None] * len(images)
    else:
        blank = Image.new("RGB", (1, 1))
        results = [job.task.interpret(output, lambda: blank) for output in outputs_on(job, "val")]
    names = dict(zip(images.labels, job.data.get_spec().classes, strict=True))
    truths = [images.kind.cell(target) for target in images.targets[images.ids]]
    return [
        (
            row,
            images.names[row] if images.names else str(row),
            fold,
            names.get(str(true), true),
            each,
        )
        for row, true, each in zip(images.ids.tolist(), truths, results, strict=True)
    ]
