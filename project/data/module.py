import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from lightning import LightningDataModule
from torch import Tensor

from project.console import say
from project.data.augment import Augment
from project.data.images import Images
from project.engine import fingerprints, serving
from project.engine.batches import Batches, TrainingBatches
from project.engine.protocols import Batch, Spec
from project.errors import UserError, require
from project.files import splits
from project.files import transforms as per_image
from project.files.decode import Size
from project.files.transforms import Transform, as_list


class ImageData(LightningDataModule):
    """What every data set shares: the split, the batches and the augmentation. Each adds `read`.

    Args:
        batch_size: Images per step, on each device.
        val_fraction: Share of the training images kept for validation. 0 turns it off.
        balance: Draw every class equally often.
        augment: Random changes to training images, such as --data.augment.flip true.
        train_transform: Your own callables, run on each training image. They get a PIL image.
        transform: The same for every image, in prediction too, after train_transform.
        target_transform: Your own callables, run on each class number.
        file_transform: In prediction, turns a PIL image into the tensor that your Dataset gives.
        num_workers: Processes that run those transforms, or your Dataset.
        split_seed: Decides which images are kept for validation.
        fold: [k, K] validates on part k of K, counting from 0. crossval sets it.
        nested: Validate on a tenth of the other parts instead, and leave part k to crossval.
        encoding: Of tables that are not Unicode, such as cp932 or cp1252.
    """

    def __init__(
        self,
        batch_size: int = 64,
        val_fraction: float = 0.1,
        balance: bool = False,
        augment: Augment = Augment(),  # noqa: B008 (it is frozen)
        train_transform: Transform = None,
        transform: Transform = None,
        target_transform: Transform = None,
        file_transform: Transform = None,
        num_workers: int = 0,
        split_seed: int = 0,
        fold: tuple[int, int] | None = None,
        encoding: str | None = None,
        nested: bool = False,
    ) -> None:
        super().__init__()
        require(batch_size > 0, f"--data.batch_size must be 1 or more, not {batch_size}.")
        require(0 <= val_fraction < 1, "--data.val_fraction must be at least 0 and below 1.")
        require(min(num_workers, split_seed) >= 0, "num_workers and split_seed cannot be negative.")
        require(not fold or 0 <= fold[0] < fold[1] > 1, "--data.fold is [k, K], k from 0 to K - 1.")
        self.batch_size, self.num_workers, self.balance = batch_size, num_workers, balance
        self.val_fraction, self.split_seed, self.fold = val_fraction, split_seed, fold
        self.augment, self.target_transform = augment, as_list(target_transform)
        self.train_transform, self.transform = as_list(train_transform), as_list(transform)
        self.file_transform, self.encoding = as_list(file_transform), encoding
        self.nested, self.copies = nested, list[list[str]]()
        self.seed = int(torch.randint(2**31, ()))  # of the batch order
        self.spec: Spec | None = None  # from a checkpoint, or once the training images are read
        self.loaded: dict[str, Images | None] = {}

    def read(self, split: str) -> Images | None:
        """The images of "train", "val" or "test", or None if the data set has no such part."""
        return None

    def train_dataloader(self) -> TrainingBatches:
        trainer = serving.running_trainer(self)
        if trainer:
            self.seed = trainer.strategy.broadcast(self.seed)
        images, crop = self.images("train"), self.augment.crop
        if crop and images.kind.moves_with_image:  # an epoch has as many pixels as the images
            images = images.only(images.ids.repeat(max(1, self._pixel_count() // crop**2)))
        drawing = self.augmented, images.strata() if self.balance else None, self.seed, trainer
        return TrainingBatches(*serving.served(self, "train", images, self.batch_size), *drawing)

    def val_dataloader(self) -> Any:
        return self._in_order("val") if self.has("val") else []

    def test_dataloader(self) -> Batches:
        return self._in_order("test")

    def predict_dataloader(self) -> Batches:
        return self._in_order("predict" if self.has("predict") else "test")

    # Splits

    def split(self, name: str) -> Images | None:
        if name in ("train", "val") and name not in self.loaded:
            train = self._read("train")
            val = self._read("val") if self.val_fraction else None
            if train and val and val.labels:
                val = val.numbered_as(train.labels)
            self.has_own_val = bool(val and train and train.folds is None)
            if train and (self.fold or (self.val_fraction and not self.has_own_val)):
                self.copies = self.copies_in(train) if train.folds is None else []
                how = self.val_fraction, self.fold, self.split_seed
                train, val = splits.divided(train, self.copies, *how)
            if train and self.fold and self.nested:
                self.loaded["fold"], train = val, replace(train, folds=None)
                train, val = splits.divided(train, [], 0.1, None, self.split_seed)
            self.loaded |= {"train": train, "val": val}
        elif name not in self.loaded:
            self.loaded[name] = None if name == "predict" else self._read(name)
        return self.loaded[name]

    def copies_in(self, images: Images) -> list[list[str]]:
        """Pairs of digests whose images are never split up."""
        return []

    def validate_on_fold(self) -> None:
        inner = self.loaded.setdefault("inner", self.images("val"))
        self.loaded["val"] = self.loaded.get("fold", inner)

    def holds_back(self) -> bool:
        """Whether validation is a share of the training images, and not a set or a fold."""
        is_a_fold = self.fold or self.images("train").folds is not None
        return self.has("val") and not (is_a_fold or self.has_own_val)

    def has(self, split: str) -> bool:
        return self.split(split) is not None

    def images(self, split: str) -> Images:
        if (images := self.split(split)) is None:
            raise UserError(f"This data has no labelled {split} images.")
        return images

    def _read(self, split: str) -> Images | None:
        images = self.read(split)
        if images and (transforms := self.target_transform):
            require(images.target == "class", "A target_transform is for single classes.")
            targets, labels = per_image.transform_targets(images.targets, images.labels, transforms)
            images = replace(images, targets=targets, labels=labels)
        if images and images.labels and self.spec:
            images = images.numbered_as(self.spec.labels)
        return images

    # Batches

    def transforms(self, split: str) -> list[Callable]:
        if split == "predict" and self.file_transform:
            return self.file_transform
        return (self.train_transform if split == "train" else []) + self.transform

    def is_repeatable(self, split: str) -> bool:
        """Whether each image looks the same every time that it is drawn."""
        augmented = self.train_transform or self.augment != Augment() or self.images(split).random
        return not (split == "train" and augmented)

    def fetch(self, split: str, ids: Tensor, augmented: bool = False) -> Batch:
        """These images on the CPU, as the net would get them."""
        return serving.fetch(self, split, ids, augmented)

    def sample(self, split: str, count: int, augmented: bool = True) -> Batch:
        """A few images, the same each time."""
        return serving.sample(self, split, count, augmented)

    def augmented(self, batch: Batch, ids: Tensor, epoch: int) -> Batch:
        progress = serving.progress_of(self) if self.augment.grow else 1
        return Batch(*self.augment(*batch, self.images("train").kind, ids, epoch, progress))

    def _in_order(self, split: str) -> Batches:
        # Small images are scored a few hundred at a time, however small the training batches.
        size = max(self.batch_size, 2**18 // self._pixel_count())
        return Batches(*serving.served(self, split, self.images(split), size))

    def _pixel_count(self) -> int:
        return math.prod(self.get_spec().shape[1:])

    # What runs and reports ask

    def get_spec(self) -> Spec:
        if self.spec is None:
            train = self.images("train")
            require(train.labels or not self.balance, "--data.balance needs data with classes.")
            per_image.require_repeatable(train.source, self.transform)
            self.sample("train", 2)  # so that a mistake in a transform shows now
            shape = list(self.sample("train", 2, augmented=False).images.shape[1:])
            names = self.class_names(train.labels)
            outputs = len(train.labels) or train.targets[0].numel()
            rest: tuple = outputs, train.white, train.kind.target, train.form, self.copies
            self.spec = Spec(names, train.labels, shape, *self.file_format(), *rest)
        return self.spec

    def restore(self, spec: Spec, seed: int) -> None:
        """Take the classes and the batch order from a checkpoint, not from the files."""
        self.spec, self.seed = spec, seed

    def class_names(self, labels: list[str]) -> list[str]:
        return labels

    def file_format(self) -> tuple[Size | None, int, bool]:
        """The Spec's file_size, file_channels and own_preprocessing."""
        _, height, width, channels = self.images("train").source.shape
        return height if height == width else [height, width], channels, False

    def file_names(self, split: str) -> list[str]:
        return self.images(split).names

    def training_targets(self) -> Tensor:
        return self.images("train").targets[self.images("train").ids]

    def describe(self) -> None:
        train, val = (len(self.split(name) or ()) for name in ("train", "val"))
        say(f"Data: {train:,} images to train on, {val:,} to validate on")

    def fingerprint(self) -> dict[str, str]:
        """Changes when the training or validation images, or their targets, do."""
        train, val = self.split("train"), self.loaded.get("inner", self.split("val"))
        return fingerprints.of_splits(train, val)
