"""The user's own Dataset classes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from project.data.images import Images
from project.data.module import ImageData
from project.engine.loaders import class_names
from project.errors import require
from project.files.decode import Size, peak_of, tidy, white_for
from project.files.transforms import is_random, seeded


class Datasets(ImageData):
    """Any Dataset whose items are pairs of an image (PIL, array or tensor) and a target.

    Args:
        train: The Dataset to train on, with class_path and init_args.
        val: The one to validate on. Left out, a part of train is held back.
        test: The one to test on.
        classes: A name for each class number. Left out, the Dataset's `classes`, or the numbers.
        image_size: Squeeze PIL images to a square of this many pixels.
    """

    def __init__(
        self,
        train: Callable[[], Dataset] | None = None,
        val: Callable[[], Dataset] | None = None,
        test: Callable[[], Dataset] | None = None,
        classes: list[str] | None = None,
        image_size: Size | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.makers = {"train": train, "val": val, "test": test}
        self.classes, self.image_size = classes, image_size

    def read(self, split: str) -> Images | None:
        if (make := self.makers[split]) is None:
            return None
        with seeded(self.split_seed):  # a Dataset that draws its own split draws the same one
            dataset: Any = make()
        require(hasattr(dataset, "__len__") and len(dataset), f"The {split} Dataset has no length.")
        is_pair = isinstance(dataset[0], tuple | list) and len(dataset[0]) == 2
        require(is_pair, f"Each item of the {split} Dataset must be a pair: (image, target).")
        random = is_random(lambda: dataset[0])
        trains_only = split == "train" and (self.makers["val"] or not self.val_fraction)
        require(
            not random or (trains_only and not self.fold),
            f"The {split} Dataset changes its images at random, and would be scored on them. "
            "Give a val Dataset that does not, or move the augmentation to --data.train_transform.",
        )
        targets = targets_of(dataset)
        checked = [dataset[row][0] for row in spot_checks(dataset)]
        pictures = [image for image in checked if isinstance(image, Image.Image)]
        is_grey = bool(pictures) and all(image.mode == "L" for image in pictures)
        channels = self.spec.file_channels if self.spec else 1 if is_grey else 3
        white = self.spec.white if self.spec else white_for(map(peak_of, pictures))
        source = OnlyImages(dataset, self.image_size, channels, white)
        labels = self._labels(dataset, targets, split)
        return Images(source, targets, labels, white=white, random=random)

    def _labels(self, dataset: Any, targets: Tensor, split: str) -> list[str]:
        if targets.is_floating_point() or targets.ndim > 1:
            return []
        names = self.classes or class_names(dataset)
        if not names and self.spec:
            names = self.spec.labels
        names = names or [str(number) for number in range(int(targets.max()) + 1)]
        fits = targets.min() >= 0 and targets.max() < len(names)
        require(fits, f"The {split} Dataset has class numbers outside 0 to {len(names) - 1}.")
        return names

    def file_format(self) -> tuple[Size | None, int, bool]:
        source = self.images("train").source
        if isinstance(source[0], Image.Image):
            return self.image_size, source.channels, False
        return None, self.sample("train", 1).images.shape[1], True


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
