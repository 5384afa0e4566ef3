"""Masks, drawn over their photos."""

import re
from collections.abc import Callable
from pathlib import Path

import torch
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor

from project.reports import classes as bars
from project.reports import grids
from project.reports.style import clipped

COLOURS = torch.tensor(colormaps["tab10"](range(10)))[[0, 1, 6, 9, 8, 3, 4, 2, 5, 7], :3].float()


def colours_of(labels: list[str]) -> Tensor:
    """The masks' own, if they are in colour. [classes, 3], of which the background's is unused."""
    if labels and all(re.fullmatch("#[0-9a-f]{6}", label) for label in labels):
        return torch.tensor([to_rgb(label) for label in labels])
    return COLOURS[torch.arange(-1, 255) % len(COLOURS)]


def overlaid(images: Tensor, masks: Tensor, labels: list[str]) -> Tensor:
    """The first class, the background, stays clear."""
    photos = torch.from_numpy(grids.displayable(images)).expand(-1, -1, -1, 3)
    tinted = photos.lerp(colours_of(labels)[masks.long()], 0.55)
    return tinted.where(masks[..., None] > 0, photos).permute(0, 3, 1, 2)


def with_legend(figure: Figure, classes: list[str], labels: list[str]) -> Figure:
    pairs = zip(classes[1 : len(COLOURS) + 1], colours_of(labels)[1:].tolist(), strict=False)
    patches = [Patch(color=colour, label=clipped(name, 14)) for name, colour in pairs]
    width, height = figure.get_size_inches()
    figure.set_size_inches(width, height + 0.6)
    figure.axes[0].set_position((0, 0.6 / (height + 0.6), 1, height / (height + 0.6)))
    figure.legend(handles=patches, loc="lower center", ncols=5, fontsize=10)
    return figure


def samples(images: Tensor, masks: Tensor, classes: list[str], labels: list[str]) -> Figure:
    title = "Training images with their masks, as the net gets them"
    sheet = grids.captioned(overlaid(images, masks, labels), [""] * len(images), title)
    return with_legend(sheet, classes, labels)


def draw_all(
    scores: dict[str, Tensor], classes: list[str], labels: list[str], show: Callable, files: list
) -> dict[str, Figure]:
    """`show` gives an image's photo, true mask and predicted mask by its id, if it can."""
    right, said, total = scores["counts"].unbind(1)  # each [images, classes]
    union = said + total - right
    figures = {"per_class": bars.shares(right.sum(0), union.sum(0), classes, "IoU")}
    slack = total.sum(1, keepdim=True) / 1000  # or a few stray pixels would make a mask the worst
    each = ((right + slack) / (union + slack)).mean(1)
    views, captions = [], []
    for n in each.argsort(stable=True)[:6].tolist():
        if not (shown := show(row := int(scores["id"][n]))):
            return figures
        photo, true, predicted = shown
        views += [overlaid(photo, masks, labels) for masks in (0 * true, true, predicted)]
        wrong = f"predicted: {1 - right[n].sum() / total[n].sum():.1%} wrong"
        captions += [Path(files[row]).name if files else "", "true", wrong]
    title = f"The {len(views) // 3} worst of {len(each):,} masks"
    sheet = grids.captioned(torch.cat(views), captions, title, columns=3)
    return figures | {"mistakes": with_legend(sheet, classes, labels)}
