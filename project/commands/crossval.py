"""Cross-validate: train on K stratified folds."""

import statistics
from pathlib import Path
from typing import Any

from PIL import Image

from project.config.experiment import Experiment
from project.console import say, say_table, shell_line, short
from project.errors import require
from project.files import write
from project.reports.tables import inert, prediction_table, to_csv
from project.shapes import Prediction
from project.training import checks, evaluation, fitting, runs
from project.training.history import overall
from project.training.job import Job


def crossval(experiment: Experiment, folds: int = 5) -> None:
    """Cross-validate: train on K stratified folds. Run again, it goes on where it stopped.

    Args:
        folds: How many. With --data.group_column, no group is in two of them.
    """
    require(folds > 1, "--folds must be 2 or more.")
    flags = [[f"--data.fold=[{fold},{folds}]", "--save=best"] for fold in range(folds)]
    job = experiment.variant(*flags[0]).job()
    checks.require_one_process(job, "crossval")
    checks.check_settings(job)
    checks.rehearse(job, validating=True)
    settings = f"{job.config_text}data_fingerprint: {job.data.fingerprint()}\n"
    folder = runs.folder_for(job.parent, "crossval", settings)

    results, held_out = [], []
    for fold in range(folds):
        place = folder / f"fold_{fold}"
        is_done = (place / "finished").exists()
        say(f"\nFold {fold + 1} of {folds}{': finished already' if is_done else ''}")
        if not is_done:
            train(experiment, flags[fold], place)
        job = experiment.variant(*flags[fold], saved=runs.open_run(place)[0]).job()
        results.append(runs.read_results(place))
        held_out += predict_held_out(job, fold)

    names = [name for name in overall(results[0]) if name.startswith("val/")]
    means = {name: statistics.mean(each[name] for each in results) for name in names}
    spreads = {name: statistics.stdev(each[name] for each in results) for name in names}
    runs.write_results(folder, means | {f"{name}_std": spreads[name] for name in names})
    _, paths, numbers, truths, predictions = zip(*sorted(held_out), strict=True)
    if isinstance(predictions[0], Prediction):
        table = prediction_table({"path": paths, "fold": numbers, "true": truths}, predictions)
    else:  # a task whose results are images
        table = to_csv([("path", "fold"), *zip(map(inert, paths), numbers, strict=True)])
    write(folder / runs.OUT_OF_FOLD, table)

    say()
    say_table([(f"{folds} folds", "mean", "std"), *((n, means[n], spreads[n]) for n in names)])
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
    images, classes = job.data.images("val"), job.task.spec.classes
    outputs, rows = evaluation.outputs_for(job, images), []
    for row, output in zip(images.ids.tolist(), outputs, strict=True):
        truth = classes[images.targets[row]] if classes else images.targets[row].tolist()
        result = job.task.interpret(output, lambda: Image.new("RGB", (1, 1)))
        rows.append((row, images.names[row] if images.names else str(row), fold, truth, result))
    return rows
