"""A linear head on fixed features has one best set of weights, which L-BFGS finds at once."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from project.engine.loaders import Peek
from project.engine.protocols import Batch, ImageSource
from project.files.transforms import seeded

ITERATIONS, PART = 80, 2048


@dataclass
class Part:
    """As many features, with their targets, as go through the head at once."""

    batch: Batch
    groups: Tensor  # equal for an image and its copies
    stratum: int = 0  # each counts alike in the loss

    def __len__(self) -> int:
        return len(self.groups)

    def only(self, rows: Tensor) -> "Part":
        batch = Batch(self.batch.images[rows], self.batch.targets[rows])
        return replace(self, batch=batch, groups=self.groups[rows])


def solve_head(trainer: Trainer, task: Any, loss_of: Callable) -> None:
    net, data, encoder = task.net, trainer.datamodule, task.care.encoder  # type: ignore[attr-defined]
    is_ours, parts = isinstance(data, ImageSource), []
    if is_ours:
        parts = in_parts(data, "train", encoder)
        if net.frozen and not data.is_repeatable("train"):  # and one changed copy of each
            with seeded(data.seed):
                parts += in_parts(data, "train", encoder, augmented=True)
    else:
        for batch in Peek(trainer.fit_loop._data_source.dataloader(), data).batches():
            start = int(parts[-1].groups[-1]) + 1 if parts else 0
            parts.append(Part(encoded(encoder, batch), start + torch.arange(len(batch.images))))
    step = sum(map(len, parts)) // 5000 + 1
    net.calibrate_head(torch.cat([part.batch.images[::step] for part in parts]).to(task.device))
    standardize, net.standardize = net.standardize, torch.nn.Identity()  # done once, not each step
    try:
        solve_both(task, data if is_ours else None, parts, standardize, loss_of)
    finally:
        net.standardize = standardize
    for weight in (*net.head.parameters(), *(net.extra.parameters() if net.extra else ())):
        weight.data.copy_(trainer.strategy.broadcast(weight.data.cpu()))  # alike on every process


def solve_both(
    task: Any, data: Any, parts: list[Part], standardize: Callable, loss_of: Callable
) -> None:
    """The head on the training images; then, as its `extra`, on those held back too."""
    net = task.net

    def standardized(parts: list[Part]) -> list[Part]:
        for part in parts:
            part.batch.images.copy_(standardize(part.batch.images.to(task.device)))
        return parts

    penalty = best_penalty(task, standardized(parts), loss_of)
    descend(task, parts, penalty, loss_of)
    if net.extra and data and data.holds_back():
        held_out = [weight.detach().clone() for weight in net.head.parameters()]
        parts += standardized(in_parts(data, "val", task.care.encoder))
        descend(task, parts, penalty, loss_of)
        layers = net.extra.parameters(), net.head.parameters(), held_out
        for extra, weight, before in zip(*layers, strict=True):
            extra.data, weight.data = weight.data - before, before


def in_parts(data: Any, split: str, encoder: Any, augmented: bool = False) -> list[Part]:
    """Each of one stratum, if the classes are to be balanced."""
    images = data.images(split)
    strata = images.strata() if data.balance else torch.zeros_like(images.ids)

    def features(ids: Tensor) -> Batch:
        if augmented:
            return encoded(encoder, data.fetch(split, ids, augmented=True))
        return Batch(encoder.of_split(data, split)[ids], images.targets[ids])

    return [
        Part(features(ids), images.groups_of(ids), stratum)
        for stratum in strata.unique().tolist()
        for ids in dealt(images.ids[strata == stratum], 128 if augmented else PART)
    ]


def dealt(ids: Tensor, most: int = PART) -> list[Tensor]:
    """Like cards, so that each part has some of each class, as a weighted loss needs."""
    count = -(-len(ids) // most)
    return [ids[start::count] for start in range(count)]


def encoded(encoder: Any, batch: Batch) -> Batch:
    images = batch.images.split(encoder.batch_size(batch.images[0, 0].numel()))
    return Batch(torch.cat(list(encoder.of_batches(images))), batch.targets.cpu())


def with_shares(parts: list[Part], device: torch.device) -> list[tuple[Batch, float]]:
    """Each batch on the device, with its share of the mean loss."""
    sizes: Counter[int] = Counter()
    for part in parts:
        sizes[part.stratum] += len(part)
    return [
        (Batch(*(x.to(device) for x in part.batch)), len(part) / sizes[part.stratum] / len(sizes))
        for part in parts
        if len(part)
    ]


def best_penalty(task: Any, parts: list[Part], loss_of: Callable) -> float:
    """Judged on a fifth of the training groups, so that validation has no say in it."""
    choices = task.penalties(task.net.head.out_features)
    groups = torch.cat([part.groups for part in parts]).unique()
    if len(choices) == 1 or len(groups) == 1:
        return choices[len(choices) // 2]
    fifth = groups[min(4, len(groups) - 1) :: 5]
    learnt = [part.only(~torch.isin(part.groups, fifth)) for part in parts]
    held = with_shares([part.only(torch.isin(part.groups, fifth)) for part in parts], task.device)

    def held_out_loss(penalty: float) -> float:
        descend(task, learnt, penalty, loss_of)
        with torch.no_grad():
            return sum(share * float(loss_of(task, batch)) for batch, share in held)

    return min(choices, key=held_out_loss)


def descend(task: Any, parts: list[Part], penalty: float, loss_of: Callable) -> None:
    head, count, batches = task.net.head, sum(map(len, parts)), with_shares(parts, task.device)
    search: dict = {"max_iter": ITERATIONS, "history_size": 10, "line_search_fn": "strong_wolfe"}
    optimizer = torch.optim.LBFGS(head.parameters(), **search)

    def objective() -> Tensor:
        optimizer.zero_grad()
        total = penalty / count / 2 * head.weight.square().sum()
        total.backward()
        for batch, share in batches:
            loss = loss_of(task, batch) * share
            loss.backward(inputs=list(head.parameters()))
            total = total.detach() + loss.detach()
        return total

    optimizer.step(objective)
    optimizer.zero_grad()
