"""Seeded, stratified splits that keep groups of images together."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from project.errors import require
from project.files.cells import Labels
from project.files.folders import natural


def hold_out(strata: np.ndarray, groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Which images are kept for validation. Every class keeps at least one to train on."""
    held = deal(strata, groups, [1 - fraction, fraction], seed) == 1
    untrained = ~np.isin(strata, strata[~held])
    return held & ~np.isin(groups, groups[untrained])


def divided(
    images: Any, copies: list[list[str]], fraction: float, fold: tuple[int, int] | None, seed: int
) -> tuple[Any, Any]:
    """These Images, to train and to validate: by the user's fold, one of ours, or a share."""
    if copies:
        row = {digest: number for number, digest in enumerate(images.digests)}
        links = [(row[a], row[b]) for a, b in copies if a in row and b in row]
        images = replace(images, groups=join_groups(images.groups.tolist(), links=links))
    ids, strata = images.ids, images.strata().numpy()
    groups = images.groups_of(ids).numpy()
    if images.folds is not None:
        given = fold_count(images)
        number, count = fold or (0, given)
        require(count == given > 1, f"--data.fold_column has {given} fold(s).")
        held = (images.folds[ids] == number).numpy()
    elif fold:
        held = take_fold(strata, groups, *fold, seed)
    else:
        held = hold_out(strata, groups, fraction, seed)
    return images.only(ids[~held]), images.only(ids[held]) if held.any() else None


def numbered(folds: list[str]) -> Tensor | None:
    """From 0. An image whose fold is empty or -1 always trains."""
    cells = [fold.removesuffix(".0") for fold in folds]
    number = {name: n for n, name in enumerate(sorted(set(cells) - {"", "-1"}, key=natural))}
    return torch.tensor([number.get(cell, -1) for cell in cells]) if cells else None


def fold_count(images: Any) -> int:
    return 0 if images.folds is None else int(images.folds.max()) + 1


def take_fold(
    strata: np.ndarray, groups: np.ndarray, fold: int, folds: int, seed: int
) -> np.ndarray:
    parts = deal(strata, groups, [1 / folds] * folds, seed)
    require(len(set(parts)) == folds, f"There are too few images or groups for {folds} folds.")
    return parts == fold


def deal(classes: np.ndarray, groups: np.ndarray, shares: list[float], seed: int) -> np.ndarray:
    """The number of each image's part, so that each part gets its share of each class."""
    rng = np.random.default_rng(seed)
    parts = np.zeros(len(classes), int)
    wanted = np.outer(shares, np.bincount(classes))  # [parts, classes]
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)

    # Large groups go first, each to the part that most lacks its classes.
    by_group, ends = np.argsort(groups, kind="stable"), sizes.cumsum()
    for group in sorted(rng.permutation(np.flatnonzero(sizes > 1)), key=lambda g: -sizes[g]):
        members = by_group[ends[group] - sizes[group] : ends[group]]
        counts = np.bincount(classes[members], minlength=wanted.shape[1])
        parts[members] = part = np.argmax(wanted @ counts)
        wanted[part] -= counts

    # Single images fill the gaps. What rounding denies a part, it is owed in the next class.
    singles, owed = rng.permutation(np.flatnonzero(sizes[groups] == 1)), np.zeros(len(shares))
    for number in np.unique(classes[singles]):
        members = singles[classes[singles] == number]
        gaps = wanted[:, number].clip(min=0)
        exact = gaps / gaps.sum() * len(members)
        counts = exact.astype(int)
        owed += exact - counts
        lucky = np.argsort(-owed, kind="stable")[: len(members) - counts.sum()]
        counts[lucky] += 1
        owed[lucky] -= 1
        parts[members] = np.repeat(np.arange(len(shares)), counts)
    return parts


def join_groups(*columns: Sequence[Hashable], links: Sequence[Sequence[int]] = ()) -> Tensor:
    """Group numbers, equal for images that agree in any column or are linked, even indirectly."""
    leader = list(range(len(columns[0])))

    def find(row: int) -> int:
        while leader[row] != row:
            leader[row] = leader[leader[row]]
            row = leader[row]
        return row

    for column in columns:
        first_with: dict[Hashable, int] = {}
        for row, value in enumerate(column):
            leader[find(row)] = find(first_with.setdefault(value, row))
    for one, other in links:
        leader[find(other)] = find(one)
    return torch.tensor([find(row) for row in range(len(leader))])


def as_given(images: Any, labels: Labels) -> dict[str, Any]:
    """These Images, in the splits that the user gave, with their groups and folds."""
    labels.require_trainable()
    groups = join_groups(images.digests or labels.keys(), labels.group_of_each())
    whole = replace(images, groups=groups, folds=numbered(labels.fold_of_each()))
    return {split: whole.only(torch.tensor(rows)) for split, rows in labels.rows().items()}
