"""The loader. It cuts batches from one big tensor, and a resumed run gets exactly the same ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from lightning import Trainer
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from project.console import progress_bar
from project.data import order
from project.data.images import Images
from project.shapes import Batch


def mix(*numbers: int) -> int:
    """One seed from several numbers. Python hashes integers alike in every process."""
    return hash(numbers) % 2**32


@dataclass
class Fetcher(Dataset):
    """Loads one planned batch, here or in a DataLoader's worker."""

    fetch: Callable[[Tensor, int], Batch]

    def __getitem__(self, planned: tuple[Tensor, int]) -> Batch:
        return self.fetch(*planned)


@dataclass
class Batches:
    images: Images
    fetcher: Fetcher
    trainer: Trainer
    workers: int
    batch_size: int

    def __len__(self) -> int:
        return len(self.plan())

    def __iter__(self) -> Iterator[Batch]:
        planned = [(ids, 0) for ids in self.plan()]
        is_fit = self.trainer.state.fn == "fit"  # that has a bar of its own
        with progress_bar("Evaluating", 0 if is_fit else len(planned), "batch") as bar:
            for batch in self.load(planned):
                bar.update()
                yield batch

    def plan(self) -> list[Tensor]:
        sharing = self.trainer.global_rank, self.trainer.world_size
        return order.evaluation_batches(self.images.ids, self.batch_size, *sharing)

    def load(self, planned: list[tuple[Tensor, int]]) -> Iterator[Batch]:
        if self.workers:
            yield from DataLoader(self.fetcher, None, sampler=planned, num_workers=self.workers)
        else:
            yield from map(self.fetcher.__getitem__, planned)


@dataclass
class TrainingBatches(Batches):
    balance: bool
    seed: int
    epoch: Tensor  # kept up to date for the augmentation

    def __len__(self) -> int:
        return len(order.step_sizes(len(self.images), self.batch_size, self.trainer.world_size))

    def __iter__(self) -> Iterator[Batch]:
        # A generator, because Lightning asks for the iterator before it restores the position.
        epoch, done = self.trainer.current_epoch, self.trainer.fit_loop.batch_idx + 1
        self.epoch.fill_(epoch)
        seeds = [mix(self.seed, epoch, n, self.trainer.global_rank) for n in range(done, len(self))]
        torch.manual_seed(seeds[0])  # every device; inside the loop that would be too slow
        batches = self.load(list(zip(self.plan()[done:], seeds, strict=True)))
        for seed, batch in zip(seeds, batches, strict=True):
            # Augmentation and dropout then depend on the position alone, not on the past.
            torch.default_generator.manual_seed(seed + 1)
            yield batch

    def plan(self) -> list[Tensor]:
        seed = mix(self.seed, self.trainer.current_epoch)
        ids = order.shuffled(self.images.ids, self.images.targets, self.balance, seed)
        sharing = self.trainer.global_rank, self.trainer.world_size
        return order.training_batches(ids, self.batch_size, *sharing)
