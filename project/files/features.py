"""The file in which a backbone's features are kept, by the digest of each image's content."""

import pickle
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from project.files.disk import serialized, write, writing

Compute = Callable[[Tensor], Iterable[tuple[Tensor, Tensor]]]  # ids, to a few ids and their rows


def remembered(path: Path, digests: list[str], ids: Tensor, compute: Compute) -> Tensor:
    """A row for each of `ids`. What has been computed is kept, even on Ctrl-C."""
    with writing(path), FileLock(path.with_suffix(".lock")):  # one process computes, others wait
        try:
            known = dict(zip(*torch.load(path, weights_only=True), strict=True))
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            known = {}  # a missing or damaged cache is made again
        count, missing = len(known), [row for row in ids.tolist() if digests[row] not in known]
        try:
            for part, rows in compute(torch.tensor(missing)) if missing else []:
                known |= {digests[n]: row for n, row in zip(part.tolist(), rows, strict=True)}
        finally:
            if len(known) > count:
                write(path, serialized((list(known), torch.stack(list(known.values())))))
    return torch.stack([known[digests[row]] for row in ids.tolist()])
