"""Looking into the user's own DataLoaders and DataModules, which the Trainer gets as they are."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from lightning import LightningDataModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, IterableDataset, Subset
from torchvision.datasets import VisionDataset

from project.engine.protocols import Batch, Spec
from project.errors import require, require_none
from project.files.transforms import (
    as_list,
    digest_of,
    is_random,
    seeded,
    to_float,
)


class Loaders(LightningDataModule):
    """Plain loaders under the names of their splits."""

    def __init__(self, **loaders: Any) -> None:
        super().__init__()
        for split, loader in loaders.items():
            if loader is not None:
                setattr(self, f"{split}_dataloader", lambda loader=loader: loader)


@dataclass
class Peek:
    """A few pairs of image and target from a loader. It leaves every random generator as it was."""

    loader: Any
    hooks: LightningDataModule | None = None

    def batches(self) -> Iterator[Batch]:
        generator = getattr(self.loader, "generator", None) or torch.Generator()
        state, hooks = generator.get_state(), self.hooks or LightningDataModule()
        with seeded(0):
            try:
                for batch in self.loader:
                    batch = hooks.on_before_batch_transfer(batch, 0)
                    yield as_batch(hooks.on_after_batch_transfer(batch, 0))
            finally:
                generator.set_state(state)

    def fetch(self, ids: Tensor) -> Batch:
        """By position. There may be fewer than were asked for."""
        kept, seen = [], 0
        with closing(self.batches()) as batches:  # type: ignore[type-var]
            for images, targets in batches:
                wanted = torch.isin(seen + torch.arange(len(images)), ids)
                kept.append((images.cpu()[wanted], targets.cpu()[wanted]))
                if (seen := seen + len(images)) > ids.max():
                    break
        require(kept, "A DataLoader is empty.")
        order = ids[ids < seen].argsort().argsort()
        return Batch(*(torch.cat(parts)[order] for parts in zip(*kept, strict=True)))

    def sample(self, count: int) -> Batch:
        return self.fetch(torch.arange(count))

    def spec(self, count_classes: bool = False) -> Spec:
        images, targets = self.sample(2)
        has_classes = targets.ndim == 1 and not targets.is_floating_point()
        names, shape = class_names(self.loader) if has_classes else [], list(images.shape[1:])
        if has_classes and count_classes and not names:
            count = getattr(self.hooks, "num_classes", None)  # as Lightning's tutorials name it
            count = count or 1 + max(int(batch.targets.max()) for batch in self.batches())
            names = [str(number) for number in range(count)]
        return Spec(names, names, shape, None, shape[0], True, targets[0].numel())


def idle_trainer() -> Trainer:
    """For hooks that ask whether self.trainer is training."""
    return Trainer(accelerator="cpu", devices=1, barebones=True)


def peek_into(data: LightningDataModule) -> Peek:
    """At its training batches, before the real Trainer is there."""
    data.trainer = idle_trainer()
    data.prepare_data()
    data.setup("fit")
    return Peek(data.train_dataloader(), data)


def as_batch(batch: Any) -> Batch:
    is_pair = isinstance(batch, tuple | list) and len(batch) == 2
    require(
        is_pair and all(isinstance(part, Tensor) for part in batch),
        "For the template's tasks, each batch must be two tensors: (images, targets).",
    )
    return Batch(to_float(batch[0]), batch[1])


def class_names(dataset: Any) -> list[str]:
    """None, if a target_transform may have renumbered the classes."""
    while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    if getattr(dataset, "target_transform", None):
        return []
    return [str(name) for name in getattr(dataset, "classes", [])]


def class_numbers(loader: Any, labels: list[str]) -> Tensor | None:
    """An ImageFolder that lacks a class numbers the others differently from training."""
    names = class_names(loader)
    if names in ([], labels) or all(label == str(n) for n, label in enumerate(labels)):
        return None  # with numbers only, there are no names to match
    require_none(
        [n for n in names if n not in labels], "The model was not trained on these classes:"
    )
    return torch.tensor([labels.index(name) for name in names])


def file_transform_of(data: Any) -> list[Callable]:
    """The transform of one of torchvision's data sets is all that it does to a file."""
    hooks = ("on_before_batch_transfer", "on_after_batch_transfer")
    if data is None or any(is_overridden(hook, data) for hook in hooks):
        return []
    dataset = peek_into(data).loader
    dataset = data.val_dataloader() if is_overridden("val_dataloader", data) else dataset
    while isinstance(dataset, DataLoader | Subset):
        dataset = dataset.dataset
    if isinstance(dataset, VisionDataset) and not is_random(partial(dataset.__getitem__, 0)):
        return as_list(dataset.transform)
    return []


def fingerprint_of(source: Any) -> dict[str, str]:
    """Of the user's validation data. `source` is the Trainer's record of where it comes from."""
    loaders = tree_leaves(source.dataloader()) if source.is_defined() else []
    datasets = [each.dataset for each in loaders if isinstance(each, DataLoader)]
    digests = [digest_of(d, range(len(d))) for d in datasets if not isinstance(d, IterableDataset)]  # type: ignore[arg-type]
    return {"val_pixels": " ".join(digests)} if digests else {}
