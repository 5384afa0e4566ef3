"""Many small images in one picture."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from project.reports.style import clipped

CELL = 1.3  # inches


def canvas(width: float, height: float, title: str) -> Figure:
    """Its coordinates are inches from the top left, below the title."""
    figure = Figure((width, height + 0.55), dpi=120)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, -0.55), autoscale_on=False)
    axes.axis("off")
    axes.text(width / 2, -0.25, title, ha="center", va="center", size=13)
    return figure


def place(
    figure: Figure, pixels: np.ndarray, x: float, y: float, side: float, **style: object
) -> None:
    smoothing = "nearest" if len(pixels) <= 64 else "antialiased"
    options: dict = {"cmap": "gray", "vmin": 0, "vmax": 1, "interpolation": smoothing} | style
    high, wide = (side * each / max(pixels.shape[:2]) for each in pixels.shape[:2])
    x += (side - wide) / 2
    figure.axes[0].imshow(pixels, extent=(x, x + wide, y + high, y), aspect="auto", **options)


def displayable(images: Tensor) -> np.ndarray:
    """[N, height, width, 3 or 1] from 0 to 1. Normalised images are stretched back."""
    images = images.detach().float().cpu()
    images = images[:, :3] if images.shape[1] >= 3 else images[:, :1]
    if images.min() < -0.4 or images.max() > 1.8:
        low, high = images.amin((0, 2, 3), keepdim=True), images.amax((0, 2, 3), keepdim=True)
        images = (images - low) / (high - low + 1e-9)
    return images.clamp(0, 1).permute(0, 2, 3, 1).numpy()


def captioned(images: Tensor, captions: list[str], title: str, columns: int = 0) -> Figure:
    lines = max((caption.count("\n") + 1 for caption in captions), default=1)
    columns = columns or (8 if lines == 1 else 6)
    step = 10.4 / columns if captions else CELL
    high = (step - 0.1) * (min(1, images.shape[2] / images.shape[3]) if captions else 1)
    height = high + 0.17 * lines + 0.15
    figure = canvas(columns * step + 0.1, math.ceil(len(captions) / columns) * height + 0.05, title)
    for n, pixels in enumerate(displayable(images) if captions else []):
        x, y = n % columns * step + 0.1, n // columns * height
        place(figure, pixels, x, y, step - 0.1)
        text = "\n".join(clipped(line, int(step * 13)) for line in captions[n].split("\n"))
        figure.axes[0].text(
            x + step / 2 - 0.05, y + high + 0.04, text, ha="center", va="top", size=9
        )
    return figure


def caption_of(cell: object) -> str:
    parts = cell if isinstance(cell, list) else [cell]
    texts = [
        f"{x:.4g}" if isinstance(x, float) else str(x) for x in parts if not isinstance(x, list)
    ]
    return ", ".join(texts[:6])


def worst_first(
    badness: Tensor, caption: Callable, ids: Tensor, fetch: Callable, files: list[str], word: str
) -> dict[str, Figure]:
    """The mistakes, whose badness is above 0. None, if the images cannot be fetched again."""
    if fetch(ids[:1]).images.ndim != 4:
        return {}
    if not (count := int((badness > 0).sum())):
        return {"mistakes": captioned(badness[:0], [], f"No mistakes in {len(ids):,} images")}
    worst = badness.argsort(descending=True, stable=True)[: min(18, count)].tolist()
    captions = [caption(n) + (f"\n{Path(files[ids[n]]).name}" if files else "") for n in worst]
    title = f"The {len(worst)} {word} of {count:,} mistakes"
    title = title if len(worst) < count else f"Every mistake, the {word} first"
    return {"mistakes": captioned(fetch(ids[worst]).images, captions, title)}


def labelled_rows(rows: dict[str, Tensor], title: str, **style: object) -> Figure:
    """One row of images [N, channels, height, width] beside each name."""
    side, columns = 0.95, max(map(len, rows.values()))
    margin = 0.3 + 0.085 * max(len(line) for name in rows for line in name.split("\n"))
    figure = canvas(
        max(6, margin + columns * (side + 0.05) + 0.1), len(rows) * (side + 0.05) + 0.1, title
    )
    for row, (name, images) in enumerate(rows.items()):
        y = row * (side + 0.05)
        figure.axes[0].text(margin - 0.1, y + side / 2, name, ha="right", va="center", size=10)
        for column, pixels in enumerate(displayable(images)):
            place(
                figure, pixels, margin + column * (side + 0.05), y, side, **(style if row else {})
            )
    return figure
