"""The caller's own DataLoaders, from Python. They keep their batches, sampler and workers."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from lightning import LightningDataModule
from torch import Tensor

from project.console import say
from project.data.batches import mix
from project.data.datasets import class_names
from project.data.module import ImageData
from project.data.transforms import seeded
from project.errors import require, require_none
from project.shapes import Batch, Spec, to_float


class Loaders(ImageData):
    resumes_mid_epoch = False

    def __init__(self, loaders: dict[str, Any], owner: LightningDataModule | None = None) -> None:
        self.loaders = {split: loader for split, loader in loaders.items() if loader is not None}
        first = next(iter(self.loaders.values()))
        super().__init__(batch_size=getattr(first, "batch_size", None) or 64)
        self.owner = owner  # the DataModule that made them, if any
        for split, loader in self.loaders.items():
            require(length_of(loader), f"The {split} DataLoader is empty, or has no length.")

    def has(self, split: str) -> bool:
        return split in self.loaders or split in self.loaded

    def describe(self) -> None:
        counts = [f"{len(loader):,} {split} batches" for split, loader in self.loaders.items()]
        say(f"Data: {', '.join(counts)}")

    @cached_property
    def spec(self) -> Spec:
        shape = list(self.sample("train", 1).images.shape[1:])
        names = class_names(self.loaders["train"])
        return Spec(names, names, shape, None, shape[0], own_preprocessing=True)

    def fingerprint(self) -> str:
        return ""

    def is_repeatable(self, split: str) -> bool:
        return split == "predict"

    def class_numbers(self, split: str) -> Tensor | None:
        """An ImageFolder that lacks a class numbers the others differently from training."""
        names = class_names(self.loaders[split])
        if split == "train" or not (names and self.knows_spec) or names == self.spec.labels:
            return None
        if all(label == str(number) for number, label in enumerate(self.spec.labels)):
            return None  # training had numbers only, so there are no names to match
        unknown = [name for name in names if name not in self.spec.labels]
        require_none(unknown, "The model was not trained on these classes:")
        return torch.tensor([self.spec.labels.index(name) for name in names])

    def numbered(self, split: str) -> Iterator[Batch]:
        start, numbers = 0, self.class_numbers(split)
        for pair in self.loaders[split]:
            if self.owner:
                pair = self.owner.on_before_batch_transfer(pair, 0)
            is_pair = isinstance(pair, tuple | list) and len(pair) == 2
            require(
                is_pair and all(isinstance(part, Tensor) for part in pair),
                f"Each batch of the {split} DataLoader must be two tensors: (images, targets).",
            )
            images, targets = pair
            if numbers is not None:
                targets = numbers.to(targets.device)[targets]
            yield Batch(images, targets, start + torch.arange(len(images)), split)
            start += len(images)

    def repeatably(self, split: str) -> Generator[Batch, None, None]:
        """In the same order each time, even from a loader that shuffles."""
        generator = getattr(self.loaders[split], "generator", None) or torch.Generator()
        state = generator.get_state()
        with seeded(0):
            try:
                yield from self.numbered(split)
            finally:
                generator.set_state(state)

    def fetch(self, split: str, ids: Tensor, seed: int = 0, plain: bool = False) -> Batch:
        if split == "predict":
            return super().fetch(split, ids, seed)
        kept, last = [], ids.max()
        with closing(self.repeatably(split)) as batches:
            for batch in batches:
                kept.append([part[torch.isin(batch.ids, ids)] for part in batch[:3]])
                if batch.ids[-1] >= last:
                    break
        images, targets, found = (torch.cat(parts) for parts in zip(*kept, strict=True))
        order = torch.searchsorted(found, ids[ids <= found[-1]])
        return Batch(images[order], targets[order], found[order], split)

    def sample(self, split: str, count: int, augmented: bool = True) -> Batch:
        batch = self.fetch(split, torch.arange(count))
        return batch._replace(images=to_float(batch.images.cpu()), targets=batch.targets.cpu())

    def _loader(self, split: str) -> Any:
        return super()._loader(split) if split == "predict" else OwnBatches(self, split)

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        images, targets = batch.images, batch.targets
        if self.owner and batch.split != "predict":
            self.owner.trainer = self.trainer
            images, targets = self.owner.on_after_batch_transfer((images, targets), dataloader_idx)
        return batch._replace(images=to_float(images), targets=targets)


@dataclass
class OwnBatches:
    data: Loaders
    split: str

    def __len__(self) -> int:
        return len(self.data.loaders[self.split])

    def __iter__(self) -> Iterator[Batch]:
        if self.split != "train":
            yield from self.data.repeatably(self.split)
            return
        assert self.data.trainer
        torch.manual_seed(mix(self.data.seed, self.data.trainer.current_epoch))
        yield from self.data.numbered("train")


def length_of(loader: Any) -> int:
    try:
        return len(loader)
    except TypeError:
        return 0
