"""Rows of bytes on the disk, each under a key. It only grows, so a change costs its own rows."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from project.errors import UserError

Make = Callable[[list[int]], Iterable[tuple[int, bytes]]]  # positions in `keys`, to their rows


def stored_rows(path: Path, keys: list[str], make: Make) -> tuple[Tensor, Tensor]:
    """All rows as uint8, memory-mapped, and each key's row. Ctrl-C or a kill loses none."""
    listing = path.with_name(f"{path.name}.keys")  # the size of a row, then a key on each line
    with caching(path):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # these are the user's photos
        with FileLock(path.with_name(f"{path.name}.lock")):  # one process makes, the others wait
            width, known = whole_rows(path, listing)
            missing = {key: n for n, key in enumerate(keys) if key not in known}
            with path.open("r+b", buffering=0) as rows, listing.open("ab", buffering=0) as lines:
                rows.seek(len(known) * width)
                for position, row in make(list(missing.values())) if missing else []:
                    heading, width = "" if known else f"{len(row)}\n", len(row)
                    if rows.write(row) < width:
                        raise OSError("the disk is full")
                    lines.write(f"{heading}{keys[position]}\n".encode())
                    known[keys[position]] = len(known)
            mapped = np.memmap(path, np.uint8, "r+", shape=(len(known), width))
    return torch.from_numpy(mapped), torch.tensor([known[key] for key in keys])


def whole_rows(path: Path, listing: Path) -> tuple[int, dict[str, int]]:
    """The size of a row, and each key's row. What a kill has left half-written is dropped."""
    path.touch()
    listing.touch()
    heading, *keys = listing.read_bytes().split(b"\n")[:-1] or [b""]
    width = int(heading) if heading.isdigit() else 0
    keys = keys[: path.stat().st_size // width] if width else []
    os.truncate(listing, sum(len(line) + 1 for line in (heading, *keys)) if keys else 0)
    return width, {key.decode(errors="replace"): row for row, key in enumerate(keys)}


@contextmanager
def caching(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Free some space, or set XDG_CACHE_HOME to a folder that you may write to."
        cause = error.strerror or error
        raise UserError(f"Cannot write the cache {path}: {cause}. {remedy}") from error
