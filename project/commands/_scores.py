"""What validate and test print: each model's scores and, for several, those of their average."""

import copy
import statistics
from collections.abc import Iterable
from typing import Any

import torch

from project.commands._inference import as_image_task, mean_of, outputs_on
from project.console import say, say_table, short
from project.data.module import ImageData
from project.engine.evaluation import a_screenful, evaluate
from project.engine.fingerprints import listing
from project.engine.job import Job
from project.engine.tally import Scores, per_image, pooled
from project.errors import UserError, require


def evaluate_and_print(jobs: Iterable[Job], split: str) -> None:
    jobs, everything = list(jobs), []
    for job in jobs:
        if split == "val" and isinstance(job.data, ImageData) and job.data.nested:
            job.data.validate_on_fold()
        results, path = evaluate(job, split)
        everything.append(results)
        say_table(a_screenful(results))
        say(f"Results are in {short(path)}\n")
    if len(jobs) == 1:
        return
    try:
        heading, results = f"The ensemble of the {len(jobs)} models:", of_ensemble(jobs, split)
    except UserError as reason:
        shared = [name for name in everything[0] if all(name in each for each in everything)]
        results = {name: statistics.mean(each[name] for each in everything) for name in shared}
        heading = f"There is no ensemble score. {reason}\nMean of the {len(jobs)} models' scores:"
    say(heading)
    say_table(item for item in results.items() if item[0].count("/") <= 1)


def of_ensemble(jobs: list[Job], split: str) -> dict[str, float]:
    scores = {name: values for name, values in ensemble_scores(jobs, split).items() if name != "id"}
    metrics = as_image_task(jobs[0], own_step=True).task.metrics(scores)
    return {f"{split}/{name}": float(value) for name, value in metrics.items()}


def ensemble_scores(jobs: list[Job], split: str) -> Scores:
    """The scores of what predict would submit: the first task judges the mean of all outputs."""
    require(all(isinstance(job.data, ImageData) for job in jobs), "It needs an ImageData.")
    jobs = [as_image_task(job, own_step=True) for job in jobs]
    bases = {(listing(x.data.images(split)), *x.task.spec.labels, x.task.monitor) for x in jobs}
    require(len(bases) == 1, f"The models differ in their {split} images, classes or tasks.")
    outputs = [outputs_on(job, split) for job in jobs]
    task: Any = copy.copy(jobs[0].task.cpu().joined([job.task for job in jobs]))
    task.tta, data, parts = False, jobs[0].data, []
    at_once = max(1, min(64, 2**22 // outputs[0][0].numel()))
    for rows in torch.arange(len(outputs[0])).split(at_once):
        mean = mean_of([each[rows] for each in outputs])
        given = task.uninfer(mean)
        task.forward = lambda images, given=given: given
        batch = data.fetch(split, data.images(split).ids[rows])
        gap = (task.infer(batch.images) - mean).abs().max()
        require(gap <= 1e-4 * mean.abs().max().clamp(min=1), "Its infer is its own.")
        scores = {name: value for name, value in task.score(batch).items() if name != "output"}
        parts.append(per_image(scores, len(rows)) | {"id": data.images(split).ids[rows]})
    return pooled(parts)
