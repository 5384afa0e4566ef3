"""Masks as class numbers: decoded once into the cache, and written back in the user's values."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from project.errors import UserError, require, require_none
from project.files.decode import (
    Size,
    on_all_cores,
    opened,
    parse_size,
    sides,
    upright,
    upright_size,
)
from project.files.store import stored_rows

SURVEYED = 256  # the commonest colours of each mask
GREY = 0x010101  # a colour is one number, 0xRRGGBB
MOST_PIXELS = 512 * 512  # of the default working size


@dataclass
class Mask:
    name: str  # for messages
    stamp: str  # changes when the mask does
    open: Callable[[], Image.Image]


@dataclass
class StoredMasks:
    pixels: Tensor  # uint8 [all, height, width], memory-mapped
    counts: Tensor  # [images, classes]
    rows: Tensor
    digests: list[str]
    labels: list[str]  # a grey level such as 255, or a colour such as #ff0000
    indices: list[int]  # of each in the masks' palette, if they share one

    def __getitem__(self, ids: Tensor) -> Tensor:
        return self.pixels.index_select(0, self.rows[ids])


def open_mask(path: Path) -> Image.Image:
    with opened(path) as file:
        mask = upright(file).copy()
    if mask.mode.startswith(("I", "F")):
        require(np.asarray(mask).max() < 256, f"{path}: has values over 255. Save it with 8 bits.")
        return mask.convert("L")
    if mask.mode in ("RGBA", "LA"):  # painted on a clear layer
        return Image.alpha_composite(Image.new("RGBA", mask.size, "black"), mask.convert("RGBA"))
    return mask


def working_size(images: list[Path]) -> Size:
    """The commonest size among some of them, made smaller if it is large."""
    some = images[:: len(images) // 100 + 1]
    (width, height), _ = Counter(on_all_cores(upright_size, some)).most_common(1)[0]
    scale = min(1, math.sqrt(MOST_PIXELS / (height * width)))
    return parse_size(f"{round(height * scale)}x{round(width * scale)}")


def cached_masks(
    pairs: dict[Path, Mask], size: Size, folder: Path, labels: list[str] | None, training: int
) -> StoredMasks:
    """The classes are `labels`, a model's, or else the values in the first `training` masks."""
    images, masks, (height, width) = list(pairs), list(pairs.values()), sides(size)

    def surveyed(positions: list[int]) -> Iterator[tuple[int, bytes]]:
        return on_all_cores(lambda n: (n, survey(masks[n], images[n])), positions)

    table, rows = stored_rows(folder / "mask-colours", [mask.stamp for mask in masks], surveyed)
    surveys = table[rows].numpy()
    digests = [row[:16].tobytes().hex() for row in surveys]
    colours = surveys[:, 16:].view(np.int32).reshape(len(masks), SURVEYED, 4)
    known = list(map(colour_of, labels)) if labels else true_colours(colours[:training])
    require(1 < len(known) <= 256, f"The masks need 2 to 256 values, and have {len(known)}.")
    ones, whites = ((colours[..., 0] == level * GREY).any(1) for level in (1, 255))
    if known == [0, GREY, 255 * GREY] and not (ones & whites).any():
        one, other = (masks[each.argmax()].name for each in (ones, whites))
        raise UserError(f"{one} marks with 1, and {other} with 255. Save them alike.")
    strangers = set(true_colours(colours)) - set(known)
    odd = np.isin(colours[..., 0], [c for c in strangers if not is_near(c, known, colours)]).any(1)
    names = [masks[n].name for n in np.flatnonzero(odd)]
    require_none(names, "These masks have a value that the training masks lack:")

    def decode(n: int) -> tuple[int, bytes]:
        mask = masks[n].open().resize((width, height), Image.Resampling.NEAREST)
        numbers = class_numbers(mask, known)
        counts = np.bincount(numbers.ravel(), minlength=len(known)).astype(np.int32)
        return n, counts.tobytes() + numbers.tobytes()

    name = f"masks-{hashlib.sha256(repr(known).encode()).hexdigest()[:16]}"
    table, rows = stored_rows(folder / name, digests, lambda new: on_all_cores(decode, new))
    counts, pixels = table.split([4 * len(known), height * width], dim=1)
    counts, pixels = counts[rows].view(torch.int32), pixels.view(-1, height, width)
    indices = [set(colours[colours[..., 0] == colour][:, 3].tolist()) for colour in known]
    shared = [min(each) for each in indices if len(each) == 1 and -1 not in each]
    is_grey = all(colour % GREY == 0 for colour in known)
    labels = [str(c // GREY) if is_grey else f"#{c:06x}" for c in known]
    is_shared = len(set(shared)) == len(known)
    return StoredMasks(pixels, counts, rows, digests, labels, shared if is_shared else [])


def survey(mask: Mask, image: Path) -> bytes:
    """A digest; then each colour, its pixels, those of them on an edge, and its palette index."""
    picture, size = mask.open(), upright_size(image)
    sizes = [" x ".join(map(str, each)) for each in (picture.size, size)]
    require(picture.size == size, f"{mask.name}: is {sizes[0]}, but {image.name} is {sizes[1]}")
    pixels = as_colours(picture)
    here = pixels[:-1, :-1]
    on_edge = (here != pixels[1:, :-1]) | (here != pixels[:-1, 1:]) | (here != pixels[1:, 1:])
    edges = dict(zip(*np.unique(here[on_edge], return_counts=True), strict=True))
    palette: Any = picture.palette.colors if picture.mode == "P" and picture.palette else {}
    found: Any = picture.convert("RGB").getcolors(2**16) or []
    require(found, f"{mask.name}: has the colours of a photo, not of a mask")
    table = np.full((SURVEYED, 4), -1, np.int32)
    for row, (count, rgb) in enumerate(sorted(found, reverse=True)[:SURVEYED]):
        colour = int.from_bytes(bytes(rgb))
        table[row] = colour, count, edges.get(colour, 0), palette.get(rgb, -1)
    return hashlib.sha256(pixels.data).digest()[:16] + table.tobytes()


def totals(colours: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """The colours, commonest first; which of them fill areas; and whether edges are smoothed."""
    rows = colours[colours[..., 0] >= 0]
    values, places = np.unique(rows[:, 0], return_inverse=True)
    counts, edges = (np.bincount(places, rows[:, column]) for column in (1, 2))
    order, is_solid = np.argsort(-counts, kind="stable"), edges < 0.75 * counts
    is_smoothed = (~is_solid).sum() >= 3 and channels(values).max() >= 128
    return values[order], is_solid[order], bool(is_smoothed)


def true_colours(colours: np.ndarray) -> list[int]:
    """Without the strays that smoothing or JPEG leaves along edges."""
    values, is_solid, is_smoothed = totals(colours)
    if not is_smoothed:
        return sorted(values.tolist())
    true = [int(values[0])]
    for value in values[is_solid].tolist():
        if distances(value, true).min() > (24 if (~is_solid).sum() >= 16 else 0):
            true.append(value)
    if len(true) == 1:  # thin lines fill no area
        true.append(int(values[distances(true[0], values).argmax()]))
    return sorted(true)


def is_near(colour: int, known: list[int], colours: np.ndarray) -> bool:
    return totals(colours)[2] and distances(colour, known).min() <= 24


def channels(colours: Any) -> np.ndarray:
    return np.asarray(colours)[..., None] >> [16, 8, 0] & 255


def distances(colours: Any, others: Any) -> np.ndarray:
    return abs(channels(colours)[..., None, :] - channels(others)).max(-1)


def as_colours(mask: Image.Image) -> np.ndarray:
    pixels = np.frombuffer(mask.convert("RGB").tobytes("raw", "BGRX"), np.int32)
    return pixels.reshape(mask.height, mask.width) & 0xFFFFFF


def colour_of(label: str) -> int:
    return int(label[1:], 16) if label.startswith("#") else int(label) * GREY


def class_numbers(mask: Image.Image, known: list[int]) -> np.ndarray:
    """A stray value goes to the nearest class."""
    pixels, colours = as_colours(mask), np.array(known, np.int32)
    numbers = np.searchsorted(colours, pixels).clip(max=len(known) - 1)
    if (is_stray := colours[numbers] != pixels).any():
        strays, places = np.unique(pixels[is_stray], return_inverse=True)
        numbers[is_stray] = distances(strays, colours).argmin(1)[places]
    return numbers.astype(np.uint8)


def as_picture(numbers: np.ndarray, labels: list[str], indices: list[int]) -> Image.Image:
    """A mask like the user's own: with their palette, or grey, or in colour."""
    colours = channels(list(map(colour_of, labels))).astype(np.uint8)
    if not indices:
        return Image.fromarray((colours if labels[0][0] == "#" else colours[:, 0])[numbers])
    palette = np.zeros((256, 3), np.uint8)
    palette[indices] = colours
    picture = Image.fromarray(np.array(indices, np.uint8)[numbers])
    picture.putpalette(palette.tobytes())
    return picture


def likeliest(chances: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Each pixel's class at this width and height. One class at a time keeps memory small."""
    numbers, best = np.zeros(size[::-1], np.uint8), np.zeros(size[::-1], np.float32)
    for number, plane in enumerate(chances):
        plane = np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))
        numbers[plane > best] = number
        np.maximum(best, plane, out=best)
    return numbers
