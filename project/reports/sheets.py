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


def draw(kind: str, entries: list[tuple[Any, list[int]]], images: Any, labels: list[str]) -> Figure:
    """Each entry is a finding, and the positions of its images."""
    cells = [(finding, n) for finding, positions in entries[:SHOWN] for n in positions][:SHOWN]
    captions = []
    for finding, n in cells:
        said = (
            [f"given: {labels[n]}", f"likely: {finding.other}"]
            if kind == "wrong_label"
            else [labels[n]]
        )
        captions.append(
            "\n".join([*filter(None, said), f"{images.splits[n]}: {Path(images.names[n]).name}"])
        )
    count = len(cells) // len(entries[0][1])
    title = TITLES[kind] + (
        f": the first {count} of {len(entries):,}" if count < len(entries) else ""
    )
    pixels = to_float(images.pixels(torch.tensor([n for _, n in cells])))
    return grids.captioned(pixels, captions, title, columns=6)
