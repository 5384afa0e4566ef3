import hashlib
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from lightning import LightningDataModule
from torch import Tensor

from project.console import say
from project.data import splits
from project.data import transforms as per_sample
from project.data.augment import Augment
from project.data.batches import Batches, Fetcher, TrainingBatches
from project.data.images import Images, move_if_it_fits
from project.data.transforms import Transform
from project.errors import UserError, require
from project.shapes import Batch, Spec, to_float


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
    """

    resumes_mid_epoch = True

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
    ) -> None:
        super().__init__()
        require(batch_size > 0, f"--data.batch_size must be 1 or more, not {batch_size}.")
        require(0 <= val_fraction < 1, "--data.val_fraction must be at least 0 and below 1.")
        require(min(num_workers, split_seed) >= 0, "num_workers and split_seed cannot be negative.")
        require(not fold or 0 <= fold[0] < fold[1] > 1, "--data.fold is [k, K], k from 0 to K - 1.")
        self.batch_size, self.num_workers, self.balance = batch_size, num_workers, balance
        self.val_fraction, self.split_seed, self.fold = val_fraction, split_seed, fold
        self.augment = augment
        self.train_transform = per_sample.as_list(train_transform)
        self.transform = per_sample.as_list(transform)
        self.target_transform = per_sample.as_list(target_transform)
        self.file_transform = per_sample.as_list(file_transform)
        self.seed = int(torch.randint(2**31, ()))  # of the batch order
        self.epoch = torch.tensor(0)  # a tensor, so that a CUDA graph sees it change
        self.without_pixels: set[str] = set()  # splits whose features the task has already
        self.loaded: dict[str, Images | None] = {}

    def read(self, split: str) -> Images | None:
        """The images of "train", "val" or "test", or None if the data set has no such part."""
        return None

    def class_names(self, labels: list[str]) -> list[str]:
        return labels

    def avoid_writing_to_root(self) -> None:
        """Called when only a checkpoint names the root, as those never decide where files go."""

    def describe(self) -> None:
        train, val = (len(self.split(name) or ()) for name in ("train", "val"))
        say(f"Data: {train:,} images to train on, {val:,} to validate on")

    def file_names(self, split: str) -> list[str]:
        return images.names if (images := self.split(split)) else []

    def has_test_set(self) -> bool:
        return self.has("test")

    def has(self, split: str) -> bool:
        return self.split(split) is not None

    def split(self, name: str) -> Images | None:
        if name in ("train", "val") and name not in self.loaded:
            train = self._read("train")
            val = self._read("val") if self.val_fraction else None
            if train and val and val.labels:
                val = val.numbered_as(train.labels)
            if train and self.fold:
                train, val = splits.take_fold(train, *self.fold, self.split_seed)
            elif train and self.val_fraction and not val:
                train, val = splits.hold_out(train, self.val_fraction, self.split_seed)
            self.loaded |= {"train": train, "val": val}
        elif name not in self.loaded:
            self.loaded[name] = self._read(name)
        return self.loaded[name]

    def images(self, split: str) -> Images:
        images = self.split(split)
        if images is None:
            raise UserError(f"This data has no labelled {split} images.")
        return images

    def _read(self, split: str) -> Images | None:
        images = self.read(split)
        if images and self.target_transform:
            images = per_sample.transform_targets(images, self.target_transform)
        if images and images.labels and self.knows_spec:
            images = images.numbered_as(self.spec.labels)
        return images

    @cached_property
    def spec(self) -> Spec:
        train = self.images("train")
        require(train.labels or not self.balance, "--data.balance needs data with classes.")
        per_sample.require_repeatable(train, self.transform)
        shape = list(self.sample("train", 2, augmented=False).images.shape[1:])
        size, channels, own = self.file_format()
        names = self.class_names(train.labels)
        return Spec(names, train.labels, shape, size, channels, own, train.targets[0].numel())

    @property
    def knows_spec(self) -> bool:
        """From a checkpoint or the training images. Other splits are then numbered to match."""
        return "spec" in vars(self)

    def file_format(self) -> tuple[int | None, int, bool]:
        """The Spec's file_size, file_channels and own_preprocessing."""
        _, size, _, channels = self.images("train").source.shape
        return size, channels, False

    def fingerprint(self) -> str:
        """Changes when the training images, or their targets, do."""
        train = self.images("train")
        content = "".join(train.digests[row] for row in train.ids.tolist() if train.digests)
        numbers = train.ids.numpy().tobytes() + train.targets[train.ids].numpy().tobytes()
        return hashlib.sha256(content.encode() + numbers).hexdigest()

    def restore(self, spec: dict[str, Any], seed: int) -> None:
        """Take the classes and the batch order from a checkpoint, not from the files."""
        self.spec, self.seed = Spec(**spec), seed

    def transforms(self, split: str) -> list[Callable]:
        if split == "predict" and self.file_transform:
            return self.file_transform
        return (self.train_transform if split == "train" else []) + self.transform

    def is_repeatable(self, split: str) -> bool:
        """Whether each image looks the same every time that it is drawn."""
        augmented = self.train_transform or self.augment != Augment() or self.images(split).random
        return not (split == "train" and augmented)

    def fetch(self, split: str, ids: Tensor, seed: int = 0, plain: bool = False) -> Batch:
        """These images as stored, or after the transforms. `plain` skips train_transform."""
        images = self.images(split)
        transforms = self.transforms("val" if plain and split == "train" else split)
        if transforms or not isinstance(images.source, Tensor):
            pixels = per_sample.load_samples(images.source, ids, transforms, seed)
        else:
            rows = ids.to(images.source.device, non_blocking=True)
            pixels = images.source.index_select(0, rows).permute(0, 3, 1, 2)
        return Batch(pixels, images.targets[ids], ids, split)

    def sample(self, split: str, count: int, augmented: bool = True) -> Batch:
        """A few images on the CPU, the same each time, as the net would get them."""
        with per_sample.seeded(0):
            ids = self.images(split).ids
            batch = self.fetch(split, ids[torch.randperm(len(ids))[:count]], plain=not augmented)
            images = to_float(batch.images.cpu())
            if augmented and split == "train":
                images = self.augment(images, batch.ids, torch.tensor(0))
        return batch._replace(images=images)

    def _next(self, split: str, ids: Tensor, seed: int) -> Batch:
        if split in self.without_pixels:
            return Batch(torch.empty(0), self.images(split).targets[ids], ids, split)
        return self.fetch(split, ids, seed)

    def _loader(self, split: str) -> Any:
        assert self.trainer
        images = self.images(split)
        by_sample = bool(self.transforms(split)) or not isinstance(images.source, Tensor)
        if not (by_sample or self.train_transform) and split not in self.without_pixels:
            move_if_it_fits(images.source, self.loaded.values(), self.trainer.strategy.root_device)
        workers = self.num_workers if by_sample else 0
        common = images, Fetcher(partial(self._next, split)), self.trainer, workers
        if split == "train":
            return TrainingBatches(*common, self.batch_size, self.balance, self.seed, self.epoch)
        # Small images are scored a few hundred at a time, however small the training batches.
        return Batches(*common, max(self.batch_size, 2**18 // math.prod(self.spec.shape[1:])))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"trainer": None}  # on macOS and Windows, workers get a pickled copy

    def setup(self, stage: str) -> None:
        assert self.trainer
        self.seed = self.trainer.strategy.broadcast(self.seed)
        self.epoch = self.epoch.to(self.trainer.strategy.root_device)

    def train_dataloader(self) -> Any:
        return self._loader("train")

    def val_dataloader(self) -> Any:
        return self._loader("val")

    def test_dataloader(self) -> Any:
        return self._loader("test")

    def predict_dataloader(self) -> Any:
        return self._loader("predict")

    def transfer_batch_to_device(self, batch: Batch, device: Any, dataloader_idx: int) -> Batch:
        return batch.to(device)

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        images = to_float(batch.images)
        if batch.split == "train":
            images = self.augment(images, batch.ids, self.epoch)
        return batch._replace(images=images)
