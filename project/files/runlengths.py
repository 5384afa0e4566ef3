"""Masks as text: pairs of a first pixel, counted from 1, and a length."""

from contextlib import suppress
from typing import Literal

import numpy as np

from project.errors import UserError

Order = Literal["column", "row"]
AXES: dict[str, Literal["F", "C"]] = {"column": "F", "row": "C"}
EMPTY = {"", "-1", "nan", "NaN"}


def encode(mask: np.ndarray, order: Order) -> str:
    pixels = np.pad(mask.ravel(AXES[order]).astype(bool), 1)
    runs = np.flatnonzero(pixels[1:] != pixels[:-1]) + 1
    runs[1::2] -= runs[::2]
    return " ".join(map(str, runs.tolist()))


def decode(text: str, height: int, width: int, order: Order) -> np.ndarray:
    pixels = np.zeros(height * width, bool)
    with suppress(ValueError, OverflowError):
        runs = np.array([] if text in EMPTY else text.split(), np.int64).reshape(-1, 2)
        if (runs < [1, 0]).any() or (runs.sum(1) - 1 > len(pixels)).any():
            raise UserError(f"has runs outside its image of {width} x {height}")
        for start, length in runs.tolist():
            pixels[start - 1 : start - 1 + length] = True
        return pixels.reshape((height, width), order=AXES[order])
    raise UserError(f"has no pairs of whole numbers: {text[:30]}")


def raggedness(mask: np.ndarray) -> int:
    """The length of its edges. Read in the wrong order, a mask falls into stripes."""
    return int((mask[1:] != mask[:-1]).sum() + (mask[:, 1:] != mask[:, :-1]).sum())
