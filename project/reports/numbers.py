"""How far predicted numbers are from the true ones."""

import math
from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from torch import Tensor

from project.reports import grids
from project.reports.style import BLUE, GREY, clipped, new_figure

MOST_COLUMNS, MOST_POINTS = 9, 3000


def draw_all(
    scores: dict[str, Tensor], names: list[str], fetch: Callable, files: list[str]
) -> dict[str, Figure]:
    values, true = scores["values"], scores["target"]
    errors, columns = ((values - true).abs() / (true.std(0, correction=0) + 1e-30)).max(1)

    def caption(n: int) -> str:
        title = f"{names[columns[n]]}\n" if len(names) > 1 else ""
        return f"{title}true: {true[n, columns[n]]:.6g}\nsaid: {values[n, columns[n]]:.6g}"

    mistakes = grids.worst_first(errors, caption, scores["id"], fetch, files, "largest")
    return {"predicted": against_true(values, true, names)} | mistakes


def against_true(values: Tensor, true: Tensor, names: list[str]) -> Figure:
    names, step = names[:MOST_COLUMNS], len(values) // MOST_POINTS + 1
    across = min(3, len(names))
    down, side = math.ceil(len(names) / across), 5 if len(names) == 1 else 3.8
    figure = new_figure(side * across, side * down + 0.3)
    figure.suptitle("Predicted against true")
    for number, name in enumerate(names):
        x, y, label = true[::step, number], values[::step, number], f"true {clipped(name, 24)}"
        if 1 < len(levels := x.unique()) <= 20:  # or the points would hide each other
            jitter = torch.rand(len(x), generator=torch.Generator().manual_seed(0)) - 0.5
            x, label = x + 0.3 * levels.diff().min() * jitter, f"{label} (spread sideways)"
        axes = figure.add_subplot(down, across, number + 1, xlabel=label, ylabel="predicted")
        ends = [float(true[:, number].min()), float(true[:, number].max())]
        axes.plot(ends, ends, color=GREY, linestyle="--", linewidth=1)
        axes.scatter(x.numpy(), y.numpy(), s=12, color=BLUE, alpha=0.45, linewidths=0)
        axes.locator_params(nbins=5)
        axes.grid()
    return figure
