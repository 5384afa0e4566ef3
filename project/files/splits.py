"""Seeded, stratified splits that keep groups of images together."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from project.errors import require


def hold_out(strata: np.ndarray, groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Which images are kept for validation. Every class keeps at least one to train on."""
    held = deal(strata, groups, [1 - fraction, fraction], seed) == 1
    untrained = ~np.isin(strata, strata[~held])
    return held & ~np.isin(groups, groups[untrained])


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


def join_groups(*columns: Sequence[Hashable]) -> Tensor:
    """Group numbers, equal for images that agree in any column, directly or through others."""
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
    return torch.tensor([find(row) for row in range(len(leader))])
