"""Where tags go wrong."""

from collections.abc import Callable

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from project.reports import grids
from project.reports.classes import MOST_CLASSES
from project.reports.style import BLUE, ORANGE, clipped, new_figure


def draw_all(
    scores: dict[str, Tensor], tags: list[str], fetch: Callable, files: list[str]
) -> dict[str, Figure]:
    true, given, wrong = scores["target"], scores["given"], scores["given"] != scores["target"]

    def caption(n: int) -> str:
        parts = {"missed": wrong[n] & true[n], "not there": wrong[n] & given[n]}
        lists = {k: ", ".join(tags[i] for i in row.nonzero()[:, 0]) for k, row in parts.items()}
        return "\n".join(f"{word}: {listed}" for word, listed in lists.items() if listed)

    sureness = ((scores["chances"] - true.float()).abs() * wrong).amax(1)
    mistakes = grids.worst_first(sureness, caption, scores["id"], fetch, files, "most confident")
    return {"per_tag": per_tag(given, true, tags)} | mistakes


def per_tag(given: Tensor, true: Tensor, tags: list[str]) -> Figure:
    right, said, total = (part.sum(0) for part in (given & true, given, true))
    present = (said + total).nonzero()[:, 0]
    shown = present[(right / (said + total))[present].argsort(stable=True)][:MOST_CLASSES]
    which = f"the {len(shown)} weakest tags" if len(shown) < len(present) else "each tag"
    figure = new_figure(7, 1.7 + 0.45 * len(shown))
    axes = figure.add_subplot(title=f"Precision and recall of {which}", xlim=(0, 1))
    bars = {"precision: given rightly": (said, BLUE), "recall: found": (total, ORANGE)}
    for offset, (label, (whole, colour)) in zip((-0.2, 0.2), bars.items(), strict=True):
        places = [row + offset for row in range(len(shown))]
        shares = (right / whole.clamp(min=1))[shown].tolist()
        axes.barh(places, shares, 0.38, color=colour, label=label)
        for place, share, count in zip(places, shares, whole[shown].tolist(), strict=True):
            axes.text(1.02, place, f"{share:.0%} of {count:,}", va="center", size=9)
    axes.set_yticks(range(len(shown)), [clipped(tags[n], 22) for n in shown])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(len(shown) - 0.4, -0.6)
    figure.legend(loc="outside lower center", ncols=2)
    return figure
