"""A linear head on fixed features has one best set of weights, which L-BFGS finds at once."""

from collections.abc import Callable
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from project.engine.loaders import Peek
from project.engine.protocols import Batch, ImageSource
from project.files.transforms import seeded

Part = tuple[Batch, float]  # features with their targets, and how many images they count for
ITERATIONS, PART = 80, 2048


def solve_head(trainer: Trainer, task: Any, loss_of: Callable) -> None:
    net, data, encoder = task.net, trainer.datamodule, task.care.encoder  # type: ignore[attr-defined]
    is_ours = isinstance(data, ImageSource)
    if is_ours:
        batches = in_parts(data, "train", encoder)
        if net.frozen and not data.is_repeatable("train"):  # and one changed copy of each
            with seeded(data.seed):
                batches += in_parts(data, "train", encoder, augmented=True)
    else:
        loaded = Peek(trainer.fit_loop._data_source.dataloader(), data).batches()
        batches = [(0, encoded(encoder, batch)) for batch in loaded]
    step = sum(len(batch.images) for _, batch in batches) // 5000 + 1
    net.calibrate_head(torch.cat([batch.images[::step] for _, batch in batches]).to(task.device))
    standardize, net.standardize = net.standardize, torch.nn.Identity()  # done once, not each step
    try:
        solve_both(task, data if is_ours else None, batches, standardize, loss_of)
    finally:
        net.standardize = standardize
    for weight in (*net.head.parameters(), *(net.extra.parameters() if net.extra else ())):
        weight.data.copy_(trainer.strategy.broadcast(weight.data.cpu()))  # alike on every process


def solve_both(
    task: Any, data: Any, batches: list, standardize: Callable, loss_of: Callable
) -> None:
    """The head on the training images; then, as its `extra`, on those held back too."""
    net, encoder = task.net, task.care.encoder

    def standardized(batches: list[tuple[int, Batch]]) -> list[tuple[int, Batch]]:
        for _, batch in batches:
            batch.images.copy_(standardize(batch.images.to(task.device)))
        return batches

    penalty = best_penalty(task, weighed(standardized(batches)), loss_of)
    descend(task, weighed(batches), penalty, loss_of)
    if net.extra and data and data.holds_back():
        held_out = [weight.detach().clone() for weight in net.head.parameters()]
        batches += standardized(in_parts(data, "val", encoder))
        descend(task, weighed(batches), penalty, loss_of)
        layers = net.extra.parameters(), net.head.parameters(), held_out
        for extra, weight, before in zip(*layers, strict=True):
            extra.data, weight.data = weight.data - before, before


def in_parts(
    data: Any, split: str, encoder: Any, augmented: bool = False
) -> list[tuple[int, Batch]]:
    """Each of one stratum, if the classes are to be balanced."""
    images = data.images(split)
    strata = images.strata() if data.balance else torch.zeros_like(images.ids)

    def part(ids: Tensor) -> Batch:
        if augmented:
            return encoded(encoder, data.fetch(split, ids, augmented=True))
        return Batch(encoder.of_split(data, split)[ids], images.targets[ids])

    return [
        (stratum, part(ids))
        for stratum in strata.unique().tolist()
        for ids in dealt(images.ids[strata == stratum], 128 if augmented else PART)
    ]


def dealt(ids: Tensor, most: int) -> list[Tensor]:
    """Like cards, so that each part has some of each class, as a weighted loss needs."""
    count = -(-len(ids) // most)
    return [ids[start::count] for start in range(count)]


def encoded(encoder: Any, batch: Batch) -> Batch:
    images = batch.images.split(encoder.batch_size(batch.images[0, 0].numel()))
    return Batch(torch.cat(list(encoder.of_batches(images))), batch.targets.cpu())


def weighed(batches: list[tuple[int, Batch]]) -> list[Part]:
    """So that each stratum counts alike."""
    sizes: dict[int, int] = {}
    for stratum, batch in batches:
        sizes[stratum] = sizes.get(stratum, 0) + len(batch.images)
    fair = sum(sizes.values()) / len(sizes)
    return [(batch, len(batch.images) * fair / sizes[stratum]) for stratum, batch in batches]


def best_penalty(task: Any, parts: list[Part], loss_of: Callable) -> float:
    """Judged on a fifth of the training images, so that validation has no say in it."""
    choices, losses = task.penalties(task.net.head.out_features), []
    marked = [(batch, weight, torch.arange(len(batch.images)) % 5 == 4) for batch, weight in parts]
    marked = [each for each in marked if each[2].any()] if len(choices) > 1 else []
    for penalty in choices if marked else []:
        descend(task, [(rows(b, ~held, task), 0.8 * w) for b, w, held in marked], penalty, loss_of)
        with torch.no_grad():
            losses.append(sum(w * loss_of(task, rows(b, held, task)) for b, w, held in marked))
    return choices[losses.index(min(losses)) if losses else -1]


def rows(batch: Batch, which: Any, task: Any) -> Batch:
    return Batch(*(each[which].to(task.device) for each in batch))


def descend(task: Any, parts: list[Part], penalty: float, loss_of: Callable) -> None:
    head, count = task.net.head, sum(weight for _, weight in parts)
    parts = [(rows(batch, slice(None), task), weight) for batch, weight in parts]
    optimizer = torch.optim.LBFGS(
        head.parameters(), max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        total = penalty / count / 2 * head.weight.square().sum()
        total.backward()
        for batch, weight in parts:
            loss = loss_of(task, batch) * weight / count
            loss.backward(inputs=list(head.parameters()))
            total = total.detach() + loss.detach()
        return total

    optimizer.step(objective)
    optimizer.zero_grad()
