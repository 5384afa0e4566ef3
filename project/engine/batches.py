"""The loader. It cuts batches from one big tensor, and a resumed run gets exactly the same ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, distributed
from torch.utils.data import DataLoader, Dataset

from project.engine.protocols import Batch
from project.engine.workers import shielded
from project.files.transforms import to_float


def processes() -> tuple[int, int]:
    """This one's rank, and their number."""
    is_shared = distributed.is_available() and distributed.is_initialized()
    return (distributed.get_rank(), distributed.get_world_size()) if is_shared else (0, 1)


def from_everyone(mine: Any) -> list[Any]:
    everyone = [mine] * processes()[1]
    if len(everyone) > 1:
        with torch.inference_mode(False):
            distributed.all_gather_object(everyone, mine)
    return everyone


def mix(*numbers: int) -> int:
    """One seed from several numbers. Python hashes integers alike in every process."""
    return hash(numbers) % 2**32


@dataclass
class ByImage(Dataset):
    """Loads one planned batch, here or in a DataLoader's worker."""

    load: Callable[[Tensor, int], Tensor]

    def __getitem__(self, planned: tuple[Tensor, int]) -> Tensor:
        return self.load(*planned)


@dataclass
class Batches:
    """Each image once, in order."""

    inputs: Tensor | ByImage  # [all images, ...]
    targets: Any  # a tensor, or masks that are indexed like one
    ids: Tensor  # the rows in use
    batch_size: int
    workers: int
    device: torch.device

    @cached_property
    def plan(self) -> list[Tensor]:
        """Whole batches are dealt out. To take equally many steps, some processes repeat one."""
        (rank, count), batches = processes(), self.ids.split(self.batch_size)
        total = len(batches) + -len(batches) % count
        return [batches[number % len(batches)] for number in range(rank, total, count)]

    def __len__(self) -> int:
        return len(self.plan)

    def __iter__(self) -> Iterator[Batch]:
        for (images, targets), _ in self.load(self.plan, [0] * len(self)):
            yield Batch(to_float(images.contiguous()), targets)

    def load(self, plan: list[Tensor], seeds: list[int]) -> Iterator[tuple[Batch, Tensor]]:
        """Each batch as stored, with its ids, on the device. The plan goes there in one piece."""
        placed = plan
        if self.device.type != "cpu":
            placed = list(torch.cat(plan).to(self.device).split([len(ids) for ids in plan]))
        is_tensor = isinstance(self.targets, Tensor)
        targets = self.targets.to(self.device) if is_tensor else self.targets
        if isinstance(inputs := self.inputs, Tensor):
            rows = plan if inputs.is_cpu else placed
            loaded: Iterator = (inputs.index_select(0, ids) for ids in rows)
        else:
            planned = list(zip(plan, seeds, strict=True))
            loaded = iter(
                shielded(DataLoader(inputs, None, sampler=planned, num_workers=self.workers))
            )
        for images, ids, on_cpu in zip(loaded, placed, plan, strict=True):
            if self.device.type == "cuda" and images.is_cpu:
                images = images.pin_memory().to(self.device, non_blocking=True)  # only queued
            own = targets[ids] if is_tensor else targets[on_cpu].to(self.device)
            yield Batch(images.to(self.device), own), ids


@dataclass
class TrainingBatches(Batches):
    """A new order in each epoch, which depends on the seed and the epoch alone."""

    augment: Callable[[Batch, Tensor, int], Batch]
    balance: Tensor | None  # the class of each of the ids, if all are to be drawn equally often
    seed: int
    trainer: Trainer | None
    epochs_begun: int = 0  # counted here when no Trainer is attached

    def __len__(self) -> int:
        return len(step_sizes(len(self.ids), self.batch_size, processes()[1]))

    def __iter__(self) -> Iterator[Batch]:
        # A generator, because Lightning asks for the iterator before it restores the position.
        epoch, done, (rank, _) = self.epochs_begun, 0, processes()
        self.epochs_begun += 1
        if self.trainer:
            epoch, done = self.trainer.current_epoch, self.trainer.fit_loop.batch_idx + 1
            torch.manual_seed(mix(self.seed, epoch, done, rank))  # every device: too slow per step
        seeds = [mix(self.seed, epoch, step, rank) for step in range(done, len(self))]
        loaded = self.load(self.shuffled(epoch)[done:], seeds)
        for seed, (batch, ids) in zip(seeds, loaded, strict=True):
            if self.trainer:  # augmentation and dropout then depend on the position, not the past
                torch.default_generator.manual_seed(seed + 1)
            yield self.augment(batch, ids, epoch)

    def shuffled(self, epoch: int) -> list[Tensor]:
        """Every image once or, when balanced, equally many draws from every class."""
        ids, generator = self.ids, torch.Generator().manual_seed(mix(self.seed, epoch))
        if self.trainer and self.trainer.overfit_batches:  # type: ignore[attr-defined]
            generator.manual_seed(self.seed)  # the same batches in every epoch
        if self.balance is not None:
            weights = 1 / self.balance.bincount()[self.balance]
            order = torch.multinomial(weights, len(ids), replacement=True, generator=generator)
        else:
            order = torch.randperm(len(ids), generator=generator)
        rank, count = processes()
        sizes = step_sizes(len(ids), self.batch_size, count)
        order = order[torch.arange(sum(sizes)) % len(ids)]  # a set too small to go round repeats
        steps = list(ids[order].split(sizes))
        return steps if count == 1 else [step[rank::count] for step in steps]


def step_sizes(count: int, batch_size: int, processes: int) -> list[int]:
    """Images per training step, over all processes."""
    full = batch_size * processes
    fewest = min(2, batch_size) * processes  # BatchNorm needs two images in each process
    if count <= full:
        return [max(count, fewest)]
    sizes = [full] * (count // full)
    if rest := count % full:
        # A tiny last batch would jolt the weights, so it shares with the one before.
        both = sizes.pop() + rest
        if rest >= max(full / 2, fewest):
            sizes += [full, rest]
        else:
            sizes += [both - both // 2, both // 2] if both // 2 >= fewest else [both]
    return sizes
