"""Put runs side by side, and say which differences are more than noise."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from project.commands._scores import ensemble_scores
from project.console import say, say_table, short
from project.data.module import ImageData
from project.engine import evaluation, fitting, runs, seen
from project.engine.experiment import Experiment
from project.engine.job import Job, Options
from project.engine.protocols import ImageTask
from project.engine.ranking import Ranking
from project.engine.recipes import flattened
from project.engine.tally import Scores, pooled
from project.engine.trainer import quiet_libraries
from project.errors import UserError, first_line, require
from project.reports.style import clipped

NEWEST, DRAWS = 6, 500
UNIMPORTANT = ("name", "pictures", "save", "data.fold", "trainer.default_root_dir", "monitor")


@dataclass
class Entry:
    path: Path
    settings: dict[str, Any]
    figures: dict[str, float]  # as stored, until they are measured again
    jobs: list[Job] = field(default_factory=list)
    scores: Scores = field(default_factory=dict)  # in the order of `images`
    images: tuple = ()  # what tells each image, and its label, from all others
    remark: str = ""


def compare(*run: Path, split: Literal["val", "test"] = "val", metric: str | None = None) -> None:
    """Put runs side by side, and say which differences are more than noise.

    Args:
        run: Run or crossval folders. Left out, the six newest in runs/.
        split: The images to score. A crossval's val is all its images, each out of fold.
        metric: Such as f1. Left out, the one that the first run is judged by.
    """
    paths = list(run) or runs.finished_runs(Path("runs"))[-NEWEST:]
    require(len(paths) > 1, "Comparing takes two runs or more.")
    with quiet_libraries():
        entries = [measured(path, split) for path in paths]
        name = re.sub("^(val|test)/", "", metric or usual_metric(entries))
        say_settings_and_figures(entries, f"{split}/{name}")
        alike: dict[tuple, list[int]] = {}
        for number, each in enumerate(entries):
            if each.scores and f"{split}/{name}" in each.figures:
                alike.setdefault((each.images, *each.jobs[0].task.spec.labels), []).append(number)
            else:
                say(f"Run {number + 1} has no interval. {each.remark or f'It has no {name}.'}")
        if len(alike) > 1:
            sets = " and ".join(str([n + 1 for n in numbers]) for numbers in alike.values())
            say(f"{sets} were not scored on the same images and labels. Compare only within each.")
        for numbers in alike.values():
            if len(numbers) > 1:
                say_differences({n + 1: entries[n] for n in numbers}, split, name)


def usual_metric(entries: list[Entry]) -> str:
    for job in (each.jobs[0] for each in entries if each.scores):
        asked = str(job.options.monitor)
        return asked if asked.startswith("val/") else job.task.monitor
    return "loss"


def measured(path: Path, split: str) -> Entry:
    saved = runs.open_run(path)
    figures = runs.read_results(path if path.is_dir() else saved[0].run or path.parent)
    entry = Entry(path, flattened(saved[0].content["config"]), figures)
    entry.settings["folds"] = len(saved) if len(saved) > 1 else None
    try:
        jobs = entry.jobs = [Experiment([], saved=each).job() for each in saved]
        is_ours = isinstance(jobs[0].task, ImageTask) and isinstance(jobs[0].data, ImageData)
        require(is_ours, "Its module or data is your own, so only its stored figures are shown.")
        for job in jobs if split == "val" else []:
            fitting.check_settings(job)
            job.data.validate_on_fold()
        if split == "test":
            seen.say_if_tested_on_known(jobs[0], short(path))
        if len(jobs) > 1 and split == "test":
            scores = ensemble_scores(jobs, split)
        else:
            scores = pooled([evaluation.scores_of(job, split) for job in jobs])
        require(scores, "Its validation_step is its own.")
    except UserError as error:
        entry.remark = re.split(r"(?<=\.) ", first_line(error))[0]  # without the remedy
        return entry
    images, task = jobs[0].data.images(split), jobs[0].task
    truths = images.targets.view(len(images.targets), -1).tolist()
    truths = images.maps.digests if images.maps else truths
    keys = [(images.digests[n] if images.digests else n, *truths[n]) for n in scores["id"].tolist()]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    source = "" if images.digests else jobs[0].config["data"]["class_path"]
    entry.images = source, *sorted(keys)
    entry.scores = {name: values[order] for name, values in scores.items()}
    entry.figures = {f"{split}/{k}": float(v) for k, v in task.metrics(entry.scores).items()}
    return entry


def say_settings_and_figures(entries: list[Entry], main: str) -> None:
    for number, each in enumerate(entries, 1):
        say(f"{number}  {short(each.path)}")
    rows: list[list] = [["", *range(1, len(entries) + 1)]]
    for key in {key: None for each in entries for key in each.settings if key not in UNIMPORTANT}:
        values = [each.settings.get(key) for each in entries]
        if len({str(value or None) for value in values}) > 1:
            rows.append([key.removesuffix(".class_path"), *(brief(key, x) for x in values)])
    rows.append([""] * len(rows[0]))
    for name in {main: None} | {name: None for each in entries for name in each.figures}:
        if name.startswith(main.partition("/")[0]) and (name == main or name.count("/") < 2):
            rows.append([name, *(each.figures.get(name, "-") for each in entries)])
    say()
    say_table(rows)
    say()


def brief(key: str, value: Any) -> str:
    text = "-" if value is None else str(value)
    return clipped(text.rpartition(".")[2] if key.endswith("class_path") else text, 24)


def resampled(entries: list[Entry], split: str, name: str) -> Tensor:
    """[draws, runs]. Each draw takes the images, or their groups, alike for every run."""
    groups = entries[0].jobs[0].data.images(split).groups_of(entries[0].scores["id"])
    members = groups.unique(return_inverse=True)[1]
    generator, count = torch.Generator().manual_seed(0), int(members.max()) + 1
    is_unranked = "predicted" in entries[0].scores and name not in ("auroc", "map")
    skipped = {"chances"} if is_unranked else set()  # ranking them is slow, and would be in vain
    drawn = torch.zeros(DRAWS, len(entries))
    for draw in drawn:
        times = torch.randint(count, (count,), generator=generator).bincount(minlength=count)
        rows = torch.repeat_interleave(times[members])
        for place, each in enumerate(entries):
            sample = {k: v[rows] for k, v in each.scores.items() if k not in skipped}
            draw[place] = each.jobs[0].task.metrics(sample).get(name, torch.nan)
    return drawn


def say_differences(entries: dict[int, Entry], split: str, name: str) -> None:
    task, key = next(iter(entries.values())).jobs[0].task, f"{split}/{name}"
    is_lower = Ranking(task, Options(monitor=key)).lower
    best = (min if is_lower else max)(entries, key=lambda number: entries[number].figures[key])
    drawn = resampled(list(entries.values()), split, name)
    gaps = drawn - drawn[:, [list(entries).index(best)]]
    table: list[tuple] = [("run", key, f"minus run {best}", "95% interval", "")]
    for (number, each), gap in zip(entries.items(), gaps.T, strict=True):
        low, high = gap.nanquantile(torch.tensor([0.025, 0.975])).tolist()
        verdict = "could be noise" if low <= 0 <= high else "more than noise"
        difference = each.figures[key] - entries[best].figures[key]
        rest = f"{difference:+.4f}", f"{low:+.4f} to {high:+.4f}", verdict
        table.append((number, each.figures[key], *(("", "", "best") if number == best else rest)))
    say_table(table)
    try:
        say(f"Their ensemble: {key} {ensemble_of(list(entries.values()), split)[name]:.4f}\n")
    except UserError as reason:
        say(f"There is no ensemble score. {reason}\n")


def ensemble_of(entries: list[Entry], split: str) -> dict[str, Any]:
    teams: Any = [[job for each in entries for job in each.jobs]]
    if split == "val":  # fold by fold, so that no model meets its training images
        require(len({len(each.jobs) for each in entries}) == 1, "They have different folds.")
        teams = zip(*(each.jobs for each in entries), strict=True)
    scores = pooled([ensemble_scores(list(team), split) for team in teams])
    return entries[0].jobs[0].task.metrics(scores)
