"""The audit's contact sheets."""

from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch.nn import functional as F

from project.files.transforms import to_float
from project.reports import grids

SHOWN = 24
TITLES = {
    "unusable": "Blank images (broken files are only in audit.csv)",
    "wrong_label": "Labels that may be wrong",
    "duplicate": "Duplicates, each beside its twin",
    "outlier": "Images unlike all others",
    "test_set": "Test images that are least like the training images",
}


def draw(kind: str, entries: list[tuple[str, list[int]]], images: Any) -> Figure:
    """Each entry is a finding's `other`, and the positions of its images."""
    cells = [(other, n) for other, positions in entries[:SHOWN] for n in positions][:SHOWN]
    captions = []
    for place, (other, n) in enumerate(cells):
        lines = [images.captions[n]]
        if kind == "wrong_label":
            lines = [f"given: {lines[0] or 'none'}", f"likely: {other or 'none'}"]
        elif kind == "duplicate":
            lines.insert(0, "< its twin: keep" if place % 2 else "leave out")
        name = f"{images.splits[n]}: {Path(images.names[n]).name}"
        captions.append("\n".join([*filter(None, lines), name]))
    count = len(cells) // len(entries[0][1])
    which = f": the first {count} of {len(entries):,}" if count < len(entries) else ""
    pixels = to_float(images.pixels(torch.tensor([n for _, n in cells])))
    if kind == "unusable":  # or a white one would not show
        pixels = F.pad(pixels, [1 + pixels.shape[3] // 100] * 4, value=0.5)
    return grids.captioned(pixels, captions, TITLES[kind] + which, columns=6)
