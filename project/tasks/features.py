"""Remembering a frozen backbone's features: between folds, runs and commands."""

import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from project.console import progress_bar
from project.files import write, writing

Encode = Callable[[Tensor], Tensor]  # from image ids to features


def remembered(images: Any, encode: Encode, key: str | None) -> Tensor:
    """Features of a split's images, in the rows given by their ids. `key` names the backbone."""
    if key is None:
        return computed(images.ids, encode, len(images.targets))
    if images.cache is None:
        key += f"-{hash(tuple(images.ids.tolist()))}"
        if key not in images.features:
            images.features[key] = computed(images.ids, encode, len(images.targets))
        return images.features[key]

    path = images.cache / f"features-{key}.pt"
    with writing(path), FileLock(path.with_suffix(".lock")):  # one process computes, others wait
        known = read(path)
        ids = images.ids.tolist()
        if missing := [row for row in ids if images.digests[row] not in known]:
            new = computed(torch.tensor(missing), encode, len(images.targets))
            known |= {images.digests[row]: new[row] for row in missing}
            save(path, {digest: known[digest] for digest in images.digests if digest in known})
    rows = torch.stack([known[images.digests[row]] for row in ids])
    return rows.new_zeros(len(images.targets), rows.shape[1]).index_copy_(0, images.ids, rows)


def computed(ids: Tensor, encode: Encode, total: int) -> Tensor:
    features = None
    with progress_bar("Computing features", len(ids), "image") as bar:
        for batch in ids.split(
            128 if torch.accelerator.is_available() else 8
        ):  # 8 fit a CPU's cache
            rows = encode(batch).cpu()
            features = rows.new_zeros(total, rows.shape[1]) if features is None else features
            features[batch] = rows
            bar.update(len(batch))
    assert features is not None
    return features


def read(path: Path) -> dict[str, Tensor]:
    try:
        digests, rows = torch.load(path, weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
        return {}  # a missing or damaged cache is made again
    return dict(zip(digests, rows, strict=True))


def save(path: Path, features: dict[str, Tensor]) -> None:
    buffer = io.BytesIO()
    torch.save((list(features), torch.stack(list(features.values()))), buffer)
    write(path, buffer.getbuffer())
