"""Images to predict, prepared exactly as validation images are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageChops
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from project.errors import require
from project.files.archives import as_named, image_folder
from project.files.cache import scratch_array
from project.files.decode import (
    WHITE,
    Size,
    Source,
    on_all_cores,
    open_image,
    sides,
)
from project.files.folders import find_images
from project.files.pixels import read_pixels


@dataclass
class Inputs:
    """The images at one path: a folder, an archive, a table of pixels or one picture."""

    sources: Any  # paths, or the pixels [images, height, width, channels]
    root: Path  # on the disk, which for an archive is in the cache
    ids: list[str] = field(default_factory=list)  # if a table of pixels has any

    @classmethod
    def at(cls, given: Path, size: Size | None = None, encoding: str | None = None) -> "Inputs":
        path = image_folder(given, encoding)
        require(path.exists(), f"There is no file or folder {given}.")
        if path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file():
            table = read_pixels(path, size, encoding)
            return cls(table.pixels, path, table.ids)
        if not path.is_dir():
            return cls([path], path.parent)
        require(found := find_images(path), f"There are no images in {given}.")
        return cls(found, path)

    def name_of(self, row: int, given: Path) -> str:
        if isinstance(self.sources, list):
            return as_named(self.sources[row], self.root, given)
        return self.ids[row] if self.ids else str(row + 1)


def as_sources(given: Any, size: Size | None = None) -> list[Source]:
    """A path, a PIL image or an array, or a list of those. A table's rows are of that size."""
    if isinstance(given, str | Path):
        found = Inputs.at(Path(given), size).sources
        return found if isinstance(found, list) else [row_to_image(row) for row in found]
    if isinstance(given, Image.Image):
        return [given]
    if isinstance(given, np.ndarray | Tensor) and given.ndim <= 3:
        return [array_to_image(given)]
    return [source for item in given for source in as_sources(item, size)]


def row_to_image(row: np.ndarray) -> Image.Image:
    return Image.fromarray(row[..., 0] if row.shape[2] == 1 else row)


def array_to_image(array: np.ndarray | Tensor) -> Image.Image:
    pixels = torch.as_tensor(array.copy() if isinstance(array, np.ndarray) else array).cpu()
    white = 1 if pixels.is_floating_point() else 255
    require(
        pixels.min() >= 0 and pixels.max() <= white,
        "An array must hold integers from 0 to 255 or floats from 0 to 1, not yet normalised.",
    )
    if pixels.ndim == 3 and pixels.shape[2] <= 4:  # [height, width, channels]
        pixels = pixels.permute(2, 0, 1)
    is_picture = pixels.ndim == 2 or (pixels.ndim == 3 and len(pixels) <= 4)
    require(is_picture, f"An array of shape {tuple(array.shape)} is not one image. Pass a list.")
    return to_pil_image((pixels * (255 / white)).round().to(torch.uint8))


def decode_inputs(sources: Any, size: Size | None, channels: int, white: int = WHITE) -> Any:
    """Every file is read now, so that bad ones are all listed before any work is done."""
    if isinstance(sources, np.ndarray):
        if size and sources.shape[1:] == (*sides(size), channels):
            return torch.from_numpy(sources)
        sources = [row_to_image(row) for row in sources]
    if size is None:  # the user's transform wants them at full size, so keep none in memory
        list(on_all_cores(lambda source: open_image(source).size, sources))
        return Unopened(sources, channels, white)
    pixels = scratch_array((len(sources), *sides(size), channels), np.uint8)
    images = on_all_cores(lambda source: open_image(source, channels, size, white), sources)
    for row, image in enumerate(images):
        pixels[row] = np.atleast_3d(np.asarray(image))
    return torch.from_numpy(pixels)


@dataclass
class Unopened:
    sources: Sequence[Source]
    channels: int
    white: int

    def __getitem__(self, row: int) -> Image.Image:
        return open_image(self.sources[row], self.channels, None, self.white)


def tinted(original: Image.Image, tint: Tensor) -> Image.Image:
    """Its brightness, plus a tint of any size. In 8 bits, since a photo may be huge."""
    image = original.convert("L").convert("RGB")
    for apply, part in ((ImageChops.add, tint), (ImageChops.subtract, -tint)):
        layer = to_pil_image((255 * part).clamp(min=0).round().to(torch.uint8))
        image = apply(image, layer.resize(image.size, Image.Resampling.BILINEAR))
    return image
