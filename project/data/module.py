import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning import LightningDataModule, Trainer
from torch import Tensor

from project.console import say
from project.data.augment import Augment
from project.data.images import Images
from project.engine import features, hardware
from project.engine.batches import Batches, ByImage, TrainingBatches
from project.engine.protocols import Batch, Spec
from project.errors import UserError, require
from project.files import splits
from project.files import transforms as per_image
from project.files.cache import Cached
from project.files.transforms import Transform, as_list, to_float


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
        self.seed = int(torch.randint(2**31, ()))  # of the batch order
        self.spec: Spec | None = None  # from a checkpoint, or once the training images are read
        self.loaded: dict[str, Images | None] = {}

    def read(self, split: str) -> Images | None:
        """The images of "train", "val" or "test", or None if the data set has no such part."""
        return None

    def train_dataloader(self) -> TrainingBatches:
        trainer = self._running_trainer()
        if trainer:
            self.seed = trainer.strategy.broadcast(self.seed)
        drawing = self._augmented, self.balance, self.seed, trainer
        return TrainingBatches(*self._served("train", self.batch_size), *drawing)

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
            if train and (self.fold or (self.val_fraction and not val)):
                train, val = self._divided(train)
            self.loaded |= {"train": train, "val": val}
        elif name not in self.loaded:
            self.loaded[name] = None if name == "predict" else self._read(name)
        return self.loaded[name]

    def has(self, split: str) -> bool:
        return self.split(split) is not None

    def images(self, split: str) -> Images:
        if (images := self.split(split)) is None:
            raise UserError(f"This data has no labelled {split} images.")
        return images

    def _read(self, split: str) -> Images | None:
        images = self.read(split)
        if images and (transforms := self.target_transform):
            targets, labels = per_image.transform_targets(images.targets, images.labels, transforms)
            images = replace(images, targets=targets, labels=labels)
        if images and images.labels and self.spec:
            images = images.numbered_as(self.spec.labels)
        return images

    def _divided(self, images: Images) -> tuple[Images, Images | None]:
        ids = images.ids
        strata = images.kind.strata(images.targets[ids]).numpy()
        groups = (ids if images.groups is None else images.groups[ids]).numpy()
        if self.fold:
            held = splits.take_fold(strata, groups, *self.fold, self.split_seed)
        else:
            held = splits.hold_out(strata, groups, self.val_fraction, self.split_seed)
        return images.only(ids[~held]), images.only(ids[held]) if held.any() else None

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
        images, augmented = self.images(split), augmented and split == "train"
        pixels = self._pixels(images, "val" if split == "train" and not augmented else split)
        loaded = pixels.index_select(0, ids) if isinstance(pixels, Tensor) else pixels[ids, 0]
        batch = Batch(to_float(loaded.contiguous()), images.targets[ids])
        return self._augmented(batch, ids, 0) if augmented else batch

    def sample(self, split: str, count: int, augmented: bool = True) -> Batch:
        """A few images, the same each time."""
        with per_image.seeded(0):
            ids = self.images(split).ids
            return self.fetch(split, ids[torch.randperm(len(ids))[:count]], augmented)

    def _pixels(self, images: Images, split: str) -> Tensor | ByImage:
        if isinstance(images.source, Cached) and not self.transforms(split):
            return ByImage(images.source.batch)
        if self.transforms(split) or not isinstance(images.source, Tensor):
            return ByImage(partial(per_image.load_samples, images.source, self.transforms(split)))
        return images.source.permute(0, 3, 1, 2)

    def _augmented(self, batch: Batch, ids: Tensor, epoch: int) -> Batch:
        images, targets = batch
        if self.images("train").kind.moves_with_image:
            maps = targets.view(len(ids), -1, *targets.shape[-2:])
            images, maps = self.augment.move([images, maps], ids, epoch)
            targets = maps.view(targets.shape)
        else:
            (images,) = self.augment.move([images], ids, epoch)
        return Batch(self.augment.recolour(images), targets)

    def _running_trainer(self) -> Trainer | None:
        is_running = self.trainer and self.trainer.state.status == "running"
        return self.trainer if is_running else None

    def _served(self, split: str, batch_size: int) -> tuple[Any, Tensor, Tensor, int, int, Any]:
        images, trainer = self.images(split), self._running_trainer()
        device = trainer.strategy.root_device if trainer else torch.device("cpu")
        inputs: Any = features.in_place_of_images(trainer, self, split) if trainer else None
        inputs = hardware.nearby(self._pixels(images, split) if inputs is None else inputs, device)
        return inputs, images.targets, images.ids, batch_size, self.num_workers, device

    def _in_order(self, split: str) -> Batches:
        # Small images are scored a few hundred at a time, however small the training batches.
        pixels = math.prod(self.get_spec().shape[1:])
        return Batches(*self._served(split, max(self.batch_size, 2**18 // pixels)))

    # What runs and reports ask

    def get_spec(self) -> Spec:
        if self.spec is None:
            train = self.images("train")
            require(train.labels or not self.balance, "--data.balance needs data with classes.")
            per_image.require_repeatable(train.source, self.transform)
            self.sample("train", 2)  # so that a mistake in a transform shows now
            shape = list(self.sample("train", 2, augmented=False).images.shape[1:])
            names, outputs = self.class_names(train.labels), train.kind.outputs(train.targets)
            self.spec = Spec(names, train.labels, shape, *self.file_format(), outputs, train.white)
        return self.spec

    def restore(self, spec: Spec, seed: int) -> None:
        """Take the classes and the batch order from a checkpoint, not from the files."""
        self.spec, self.seed = spec, seed

    def class_names(self, labels: list[str]) -> list[str]:
        return labels

    def file_format(self) -> tuple[int | None, int, bool]:
        """The Spec's file_size, file_channels and own_preprocessing."""
        _, size, _, channels = self.images("train").source.shape
        return size, channels, False

    def file_names(self, split: str) -> list[str]:
        return self.images(split).names

    def describe(self) -> None:
        train, val = (len(self.split(name) or ()) for name in ("train", "val"))
        say(f"Data: {train:,} images to train on, {val:,} to validate on")

    def fingerprint(self) -> dict[str, str]:
        """Changes when the training or validation images, or their targets, do."""
        parts = {name: images for name in ("train", "val") if (images := self.split(name))}
        listed = {name: images.listing() for name, images in parts.items()}
        return listed | {f"{name}_pixels": images.content() for name, images in parts.items()}
