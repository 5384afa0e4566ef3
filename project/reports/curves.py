"""How training went."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from project.reports.style import BLUE, ORANGE, new_figure

Rows = list[dict[str, float]]


def draw_all(rows: Rows, fine_loss: list[list[float]], main_metric: str) -> dict[str, Figure]:
    names = dict.fromkeys(["loss", main_metric.split("/")[1]])
    return {
        title: draw(rows, name, title, fine_loss if name == "loss" else [])
        for name in names
        for title in ["accuracy" if name == "acc" else name]
        if any(f"{split}/{name}" in row for split in ("train", "val") for row in rows)
    }


def draw(rows: Rows, name: str, title: str, fine: list[list[float]]) -> Figure:
    figure = new_figure(6.4, 4)
    axes = figure.add_subplot(
        xlabel="epoch", title=title.upper() if name == "psnr" else title.title()
    )
    if fine:
        axes.plot(*zip(*fine, strict=True), color=BLUE, alpha=0.35, label="training, within epochs")
    for split, label, colour in (("train", "training", BLUE), ("val", "validation", ORANGE)):
        if points := [
            (row["epoch"], row[key]) for row in rows if (key := f"{split}/{name}") in row
        ]:
            last = f"{points[-1][1]:.1%}" if name == "acc" else f"{points[-1][1]:.4g}"
            line: dict = {
                "color": colour,
                "marker": "o" if len(points) <= 30 else "",
                "markersize": 5,
            }
            axes.plot(*zip(*points, strict=True), label=f"{label}, last {last}", **line)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if name == "acc":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid()
    axes.legend(loc="upper right" if name == "loss" else "lower right")
    return figure
