"""How training went."""

import re

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from project.reports.style import BLUE, GREY, ORANGE, new_figure

SPLIT_WORD = "train|training|val|valid|validation|"
TITLES = {"psnr": "PSNR", "miou": "Mean IoU", "map": "Mean average precision", "r2": "R²"}
Rows = list[dict[str, float]]


def draw_all(
    rows: Rows,
    fine_loss: list[list[float]],
    names: list[str],
    validated: list[str],
    best: float | None,
) -> dict[str, Figure]:
    """One picture for each metric, so that train_loss and val/loss share one."""
    by_metric: dict[str, dict[str, str]] = {}
    for name in names:
        words = [w for w in re.split(r"[\W_]+", name) if not re.fullmatch(SPLIT_WORD, w)]
        lines = by_metric.setdefault("_".join(words) or "metric", {})
        lines.setdefault("validation" if name in validated else "training", name)
    return {
        title: draw(rows, lines, title, fine_loss if metric == "loss" else [], best)
        for metric, lines in by_metric.items()
        for title in ["accuracy" if metric == "acc" else metric]
    }


def draw(
    rows: Rows, lines: dict[str, str], title: str, fine: list[list[float]], best: float | None
) -> Figure:
    figure = new_figure(6.4, 4)
    axes = figure.add_subplot(xlabel="epoch", title=TITLES.get(title, title.title()))
    if fine:
        axes.plot(*zip(*fine, strict=True), color=BLUE, alpha=0.35, label="training, within epochs")
    for label, name in lines.items():
        epochs, values = zip(*((r["epoch"], r[name]) for r in rows if name in r), strict=True)
        is_share = title == "accuracy" and max(values) <= 1
        last = f"{values[-1]:.1%}" if is_share else f"{values[-1]:.4g}"
        colour, marker = BLUE if label == "training" else ORANGE, "o" if len(epochs) <= 30 else ""
        axes.plot(epochs, values, marker=marker, ms=5, color=colour, label=f"{label}, last {last}")
    if best is not None:
        axes.axvline(best, color=GREY, linestyle=":", label=f"best: epoch {best:.4g}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if is_share:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid()
    axes.legend()
    return figure
