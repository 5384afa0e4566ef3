"""Which images each process gets in each step."""

import torch
from torch import Tensor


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


def training_batches(order: Tensor, batch_size: int, rank: int, processes: int) -> list[Tensor]:
    """Each entry of `order` goes to one process, once. Only a set too small to go round repeats."""
    sizes = step_sizes(len(order), batch_size, processes)
    order = order[torch.arange(sum(sizes)) % len(order)]
    return [step[rank::processes] for step in order.split(sizes)]


def evaluation_batches(ids: Tensor, batch_size: int, rank: int, processes: int) -> list[Tensor]:
    """Whole batches are dealt out, so that each is the same on any number of processes.

    All processes must take equally many steps, so some repeat a batch. The task drops the repeats.
    """
    batches = ids.split(batch_size)
    total = len(batches) + -len(batches) % processes
    return [batches[number % len(batches)] for number in range(rank, total, processes)]


def shuffled(ids: Tensor, targets: Tensor, balance: bool, seed: int) -> Tensor:
    """One epoch: every image once or, when balanced, equally many draws from every class."""
    generator = torch.Generator().manual_seed(seed)
    if not balance:
        return ids[torch.randperm(len(ids), generator=generator)]
    weights = 1 / targets[ids].bincount()[targets[ids]]
    return ids[torch.multinomial(weights, len(ids), replacement=True, generator=generator)]
