"""The user's own Dataset classes."""

from collections.abc import Callable
from typing import Any

from PIL import Image
from torch.utils.data import Dataset

from project.data.images import Images
from project.data.module import ImageData
from project.engine.loaders import class_names
from project.files.datasets import (
    OnlyImages,
    channels_and_white,
    labels_for,
    require_pairs,
    targets_of,
)
from project.files.decode import Size
from project.files.transforms import seeded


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
        is_divided = self.fold or (self.val_fraction and not self.makers["val"])
        random = require_pairs(dataset, split, may_be_random=split == "train" and not is_divided)
        targets, spec = targets_of(dataset), self.spec
        channels, white = (spec.file_channels, spec.white) if spec else channels_and_white(dataset)
        source = OnlyImages(dataset, self.image_size, channels, white)
        names = self.classes or class_names(dataset) or (spec.labels if spec else [])
        labels = labels_for(targets, names, split)
        return Images(source, targets, labels, white=white, random=random)

    def file_format(self) -> tuple[Size | None, int, bool]:
        source = self.images("train").source
        if isinstance(source[0], Image.Image):
            return self.image_size, source.channels, False
        return None, self.sample("train", 1).images.shape[1], True
