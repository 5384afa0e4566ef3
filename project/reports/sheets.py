"""The audit's contact sheets."""

from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from project.files.transforms import to_float
from project.reports import grids

SHOWN = 24
TITLES = {
    "unusable": "Blank images",
    "wrong_label": "Labels that may be wrong",
    "duplicate": "Duplicates, each beside its twin",
    "outlier": "Images unlike all others",
    "test_set": "Test images that are least like the training images",
}


def draw(kind: str, entries: list[tuple[str, list[int]]], images: Any) -> Figure:
    """Each entry is a finding's `other`, and the positions of its images."""
    cells = [(other, n) for other, positions in entries[:SHOWN] for n in positions][:SHOWN]
    captions = []
    for other, n in cells:
        label, place = images.captions[n], f"{images.splits[n]}: {Path(images.names[n]).name}"
        said = [f"given: {label}", f"likely: {other}"] if kind == "wrong_label" else [label]
        captions.append("\n".join([*filter(None, said), place]))
    count = len(cells) // len(entries[0][1])
    which = f": the first {count} of {len(entries):,}" if count < len(entries) else ""
    pixels = to_float(images.pixels(torch.tensor([n for _, n in cells])))
    return grids.captioned(pixels, captions, TITLES[kind] + which, columns=6)
