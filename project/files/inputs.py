"""Images to predict, prepared exactly as validation images are."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from project.errors import require
from project.files.cache import scratch_array
from project.files.decode import WHITE, Source, on_all_cores, open_image
from project.files.folders import find_images


def as_sources(given: Any) -> list[Source]:
    """A folder, a file, a PIL image or an array, or a list of those."""
    if isinstance(given, str | Path):
        path = Path(given)
        require(path.exists(), f"There is no file or folder {path}.")
        found: list[Source] = [*find_images(path)] if path.is_dir() else [path]
        require(found, f"There are no images in {path}.")
        return found
    if isinstance(given, Image.Image):
        return [given]
    if isinstance(given, np.ndarray | Tensor) and given.ndim <= 3:
        return [array_to_image(given)]
    return [source for item in given for source in as_sources(item)]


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


def decode_inputs(
    sources: Sequence[Source], size: int | None, channels: int, white: int = WHITE
) -> Any:
    """Every file is read now, so that bad ones are all listed before any work is done."""
    if size is None:  # the user's transform wants them at full size, so keep none in memory
        list(on_all_cores(lambda source: open_image(source).size, sources))
        return Unopened(sources, channels, white)
    pixels = scratch_array((len(sources), size, size, channels), np.uint8)
    for row, image in enumerate(
        on_all_cores(lambda s: open_image(s, channels, size, white), sources)
    ):
        pixels[row] = np.atleast_3d(np.asarray(image))
    return torch.from_numpy(pixels)


@dataclass
class Unopened:
    sources: Sequence[Source]
    channels: int
    white: int

    def __getitem__(self, row: int) -> Image.Image:
        return open_image(self.sources[row], self.channels, None, self.white)
