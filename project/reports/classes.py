"""Where a classifier goes wrong."""

from collections.abc import Callable
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from project.reports import grids
from project.reports.style import BLUE, GREY, clipped, new_figure

MOST_CLASSES = 25  # beyond this, only the weakest are drawn, so that their names can be read


def counts(predicted: Tensor, targets: Tensor, classes: int) -> Tensor:
    """For each class: the right answers, the times that it was said, and its images."""
    parts = (targets[predicted == targets], predicted, targets)
    return torch.stack([part.bincount(minlength=classes) for part in parts])


def draw_all(
    scores: dict[str, Tensor], classes: list[str], fetch: Callable, files: list[str]
) -> dict[str, Figure]:
    answers = scores["predicted"], scores["target"], classes
    figures = {"confusion": confusion(*answers), "per_class": per_class(*answers)}
    if fetch(scores["id"][:1]).images.ndim == 4:
        figures["mistakes"] = mistakes(scores, classes, fetch, files)
    return figures


def confusion(predicted: Tensor, targets: Tensor, classes: list[str]) -> Figure:
    """The colour is the share of the true class."""
    right, said, total = counts(predicted, targets, len(classes))
    shown = (said + total - 2 * right).argsort(descending=True, stable=True)
    shown = shown[:MOST_CLASSES].sort().values
    cells = (targets[:, None] == shown).double().T @ (predicted[:, None] == shown).double()
    shares = cells / total[shown, None].clamp(min=1)  # [true, predicted]
    names = [clipped(classes[number], 22) for number in shown]
    which = (
        f": the {len(shown)} most confused of {len(classes)}" if len(shown) < len(classes) else ""
    )
    side = max(4.5, 2.2 + 0.42 * len(shown))
    figure = new_figure(side, side)
    axes = figure.add_subplot(title=f"Confusion{which}", xlabel="predicted", ylabel="true")
    axes.imshow(shares.sqrt().numpy(), cmap="Blues", vmin=0, vmax=1)  # the root brings out errors
    slanted: dict = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(names)), names, **(slanted if max(map(len, names)) > 3 else {}))
    axes.set_yticks(range(len(names)), names)
    axes.spines[:].set_visible(False)
    for row, column in shares.nonzero().tolist():
        colour = "white" if shares[row, column] > 0.35 else "black"
        count = int(cells[row, column])
        axes.text(
            column, row, str(count), ha="center", va="center", size=9, color=colour, in_layout=False
        )
    return figure


def per_class(predicted: Tensor, targets: Tensor, classes: list[str]) -> Figure:
    right, _, total = counts(predicted, targets, len(classes)).tolist()
    present = sorted(
        (n for n in range(len(classes)) if total[n]), key=lambda n: right[n] / total[n]
    )
    shown, overall = present[:MOST_CLASSES], sum(right) / sum(total)
    which = f"the {len(shown)} weakest of {len(present)}" if shown != present else "by class"
    figure = new_figure(7, 1.3 + 0.32 * len(shown))
    axes = figure.add_subplot(title=f"Accuracy, {which} ({overall:.1%} overall)", xlim=(0, 1))
    axes.barh(range(len(shown)), [right[n] / total[n] for n in shown], color=BLUE)
    axes.set_yticks(range(len(shown)), [clipped(classes[n], 22) for n in shown])
    for row, n in enumerate(shown):
        axes.text(1.02, row, f"{right[n] / total[n]:.1%} of {total[n]:,}", va="center", size=10)
    axes.axvline(overall, color=GREY, linestyle="--", linewidth=1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(len(shown) - 0.4, -0.6)
    return figure


def mistakes(
    scores: dict[str, Tensor], classes: list[str], fetch: Callable, files: list[str]
) -> Figure:
    confidence, predicted = scores["confidence"], scores["predicted"]
    wrong = (predicted != scores["target"]).nonzero()[:, 0]
    if not len(wrong):
        return grids.captioned(torch.empty(0), [], f"No mistakes in {len(predicted):,} images")
    worst = wrong[confidence[wrong].argsort(descending=True, stable=True)[:18]]
    captions = [
        f"true: {classes[scores['target'][n]]}\n"
        f"said: {clipped(classes[predicted[n]], 10)} ({confidence[n]:.0%})"
        + (f"\n{Path(files[scores['id'][n]]).name}" if files else "")
        for n in worst
    ]
    title = f"The {len(worst)} most confident of {len(wrong):,} mistakes"
    title = title if len(worst) < len(wrong) else "Every mistake, the most confident first"
    return grids.captioned(fetch(scores["id"][worst]).images, captions, title)
