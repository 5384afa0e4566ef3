"""Masks, drawn over their photos."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor

from project.reports import classes as bars
from project.reports import grids
from project.reports.style import clipped

COLOURS = torch.tensor(colormaps["tab10"](range(10)))[[0, 1, 6, 9, 8, 3, 4, 2, 5, 7], :3].float()


def overlaid(images: Tensor, masks: Tensor) -> Tensor:
    """The first class, the background, stays clear."""
    photos = torch.from_numpy(grids.displayable(images)).expand(-1, -1, -1, 3)
    tinted = photos.lerp(COLOURS[(masks.long() - 1) % len(COLOURS)], 0.55)
    return tinted.where(masks[..., None] > 0, photos).permute(0, 3, 1, 2)


def with_legend(figure: Figure, classes: list[str]) -> Figure:
    pairs = zip(classes[1:], COLOURS.tolist(), strict=False)
    patches = [Patch(color=colour, label=clipped(name, 14)) for name, colour in pairs]
    width, height = figure.get_size_inches()
    figure.set_size_inches(width, height + 0.6)
    figure.axes[0].set_position((0, 0.6 / (height + 0.6), 1, height / (height + 0.6)))
    figure.legend(handles=patches, loc="lower center", ncols=5, fontsize=10)
    return figure


def samples(images: Tensor, masks: Tensor, classes: list[str]) -> Figure:
    title = "Training images with their masks, as the net gets them"
    return with_legend(grids.captioned(overlaid(images, masks), [""] * len(images), title), classes)


def draw_all(
    scores: dict[str, Tensor],
    classes: list[str],
    fetch: Callable,
    files: list[str],
    task: Any,
) -> dict[str, Figure]:
    right, said, total = scores["counts"].unbind(1)  # each [images, classes]
    union = said + total - right
    figures = {"per_class": bars.shares(right.sum(0), union.sum(0), classes, "IoU")}
    slack = total.sum(1, keepdim=True) / 1000  # or a few stray pixels would make a mask the worst
    each = ((right + slack) / (union + slack)).mean(1)
    worst = each.argsort(stable=True)[:6]
    images, true = fetch(scores["id"][worst])
    if images.ndim == 4:
        with torch.no_grad():
            said = task.infer(images.to(task.device)).max(1).indices.cpu()
        views = [overlaid(images, masks) for masks in (0 * true, true, said)]
        names = [Path(files[row]).name if files else "" for row in scores["id"][worst]]
        pairs = zip(names, (1 - right.sum(1) / total.sum(1))[worst].tolist(), strict=True)
        captions = [
            text for name, x in pairs for text in (name, "true", f"predicted: {x:.1%} wrong")
        ]
        title = f"The {len(worst)} worst of {len(each):,} masks"
        sheet = grids.captioned(torch.stack(views, 1).flatten(0, 1), captions, title, columns=3)
        figures["mistakes"] = with_legend(sheet, classes)
    return figures
