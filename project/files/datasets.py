"""Reading the items of a Dataset of the user's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from project.errors import require
from project.files.decode import Size, peak_of, tidy, white_for
from project.files.transforms import is_random


@dataclass
class OnlyImages:
    dataset: Any
    size: Size | None
    channels: int
    white: int

    def __getitem__(self, row: int) -> Any:
        image = self.dataset[row][0]
        is_picture = isinstance(image, Image.Image)
        return tidy(image, self.channels, self.size, self.white) if is_picture else image


def spot_checks(dataset: Any) -> range:
    return range(0, len(dataset), len(dataset) // 16 + 1)


def targets_of(dataset: Any) -> Tensor:
    """From the Dataset's own list if that agrees with its items, which saves loading them all."""
    rows, listed = range(len(dataset)), getattr(dataset, "targets", [])
    usable = len(listed) == len(rows) and not getattr(dataset, "target_transform", None)
    if not (usable and all(np.array_equal(listed[n], dataset[n][1]) for n in spot_checks(dataset))):
        listed = [dataset[row][1] for row in rows]
    values = np.asarray(listed)
    require(
        values.dtype.kind in "biuf", "A Dataset's targets must be numbers: 0, 1, 2 for classes."
    )
    return torch.from_numpy(values.astype(np.float32 if values.dtype.kind == "f" else np.int64))


def require_pairs(dataset: Any, split: str, may_be_random: bool) -> bool:
    """Also tells whether it changes its images at random."""
    require(hasattr(dataset, "__len__") and len(dataset), f"The {split} Dataset has no length.")
    is_pair = isinstance(dataset[0], tuple | list) and len(dataset[0]) == 2
    require(is_pair, f"Each item of the {split} Dataset must be a pair: (image, target).")
    random = is_random(lambda: dataset[0])
    require(
        may_be_random or not random,
        f"The {split} Dataset changes its images at random, and would be scored on them. "
        "Give a val Dataset that does not, or move the augmentation to --data.train_transform.",
    )
    return random


def channels_and_white(dataset: Any) -> tuple[int, int]:
    checked = [dataset[row][0] for row in spot_checks(dataset)]
    pictures = [image for image in checked if isinstance(image, Image.Image)]
    is_grey = bool(pictures) and all(image.mode == "L" for image in pictures)
    return 1 if is_grey else 3, white_for(map(peak_of, pictures))


def labels_for(targets: Tensor, names: list[str], split: str) -> list[str]:
    """None, unless the targets are class numbers."""
    if targets.is_floating_point() or targets.ndim > 1:
        return []
    names = names or [str(number) for number in range(int(targets.max()) + 1)]
    fits = targets.min() >= 0 and targets.max() < len(names)
    require(fits, f"The {split} Dataset has class numbers outside 0 to {len(names) - 1}.")
    return names
