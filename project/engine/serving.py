"""How an ImageData's pixels, or a frozen body's features, reach a loader."""

import math
from functools import partial
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from project.engine import features, hardware
from project.engine.batches import ByImage
from project.engine.protocols import Batch
from project.files.cache import Cached
from project.files.transforms import load_samples, seeded, to_float


def running_trainer(data: Any) -> Trainer | None:
    return data.trainer if data.trainer and data.trainer.state.status == "running" else None


def progress_of(data: Any) -> float:
    """The share of training that is done. Outside of training, all of it."""
    trainer = running_trainer(data)
    steps = trainer.estimated_stepping_batches if trainer and trainer.training else 0
    return trainer.global_step / steps if trainer and 0 < steps < math.inf else 1


def pixels_of(source: Any, transforms: list) -> Tensor | ByImage:
    if isinstance(source, Cached) and not transforms:
        return ByImage(source.batch)
    if transforms or not isinstance(source, Tensor):
        return ByImage(partial(load_samples, source, transforms))
    return source.permute(0, 3, 1, 2)


def served(data: Any, split: str, images: Any, size: int) -> tuple[Any, Any, Tensor, int, int, Any]:
    """The arguments of Batches."""
    trainer = running_trainer(data)
    device = trainer.strategy.root_device if trainer else torch.device("cpu")
    inputs: Any = features.in_place_of_images(trainer, data, split) if trainer else None
    inputs = pixels_of(images.source, data.transforms(split)) if inputs is None else inputs
    targets = images.maps or images.targets
    return hardware.nearby(inputs, device), targets, images.ids, size, data.num_workers, device


def fetch(data: Any, split: str, ids: Tensor, augmented: bool) -> Batch:
    images, augmented = data.images(split), augmented and split == "train"
    transforms = data.transforms("val" if split == "train" and not augmented else split)
    pixels = pixels_of(images.source, transforms)
    loaded = pixels.index_select(0, ids) if isinstance(pixels, Tensor) else pixels[ids, 0]
    targets = (images.maps or images.targets)[ids]
    if augmented:
        return data.augmented(Batch(loaded, targets), ids, 0)
    return Batch(to_float(loaded.contiguous()), targets)


def sample(data: Any, split: str, count: int, augmented: bool) -> Batch:
    with seeded(0):
        ids = data.images(split).ids
        return data.fetch(split, ids[torch.randperm(len(ids))[:count]], augmented)
