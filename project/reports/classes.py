"""Where a classifier goes wrong."""

from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from project.reports import grids
from project.reports.style import BLUE, GREY, clipped, new_figure

MOST_CLASSES = 25  # beyond this, only the weakest are drawn, so that their names can be read


def counts(predicted: Tensor, targets: Tensor, classes: int) -> Tensor:
    """For each class: the right answers, the times that it was said, and its images."""
    parts = (targets.where(predicted == targets, classes), predicted, targets)
    return torch.stack([part.bincount(minlength=classes)[:classes] for part in parts])


def draw_all(
    scores: dict[str, Tensor], classes: list[str], fetch: Callable, files: list[str]
) -> dict[str, Figure]:
    predicted, true, confidence = scores["predicted"], scores["target"], scores["confidence"]
    right, _, total = counts(predicted, true, len(classes))

    def caption(n: int) -> str:
        said = clipped(classes[predicted[n]], 10)
        return f"true: {classes[true[n]]}\nsaid: {said} ({confidence[n]:.0%})"

    badness = confidence * (predicted != true)
    return {
        "confusion": confusion(predicted, true, classes),
        "per_class": shares(right, total, classes, "Accuracy"),
    } | grids.worst_first(badness, caption, scores["id"], fetch, files, "most confident")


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


def shares(parts: Tensor, wholes: Tensor, classes: list[str], name: str) -> Figure:
    """Accuracy, beside its number of images, or IoU."""
    each, present = parts / wholes, wholes.nonzero()[:, 0]
    shown = present[each[present].argsort(stable=True)][:MOST_CLASSES].tolist()
    is_accuracy = name == "Accuracy"
    overall = float(parts.sum() / wholes.sum() if is_accuracy else each.nanmean())
    which = (
        f"the {len(shown)} weakest of {len(present)}" if len(present) > len(shown) else "by class"
    )
    figure = new_figure(7, 1.3 + 0.32 * len(shown))
    axes = figure.add_subplot(title=f"{name}, {which} ({overall:.1%} overall)", xlim=(0, 1))
    axes.barh(range(len(shown)), each[shown].tolist(), color=BLUE)
    axes.set_yticks(range(len(shown)), [clipped(classes[n], 22) for n in shown])
    for row, n in enumerate(shown):
        of = f" of {wholes[n]:,}" if is_accuracy else ""
        axes.text(1.02, row, f"{each[n]:.1%}{of}", va="center", size=10)
    axes.axvline(overall, color=GREY, linestyle="--", linewidth=1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(len(shown) - 0.4, -0.6)
    return figure
