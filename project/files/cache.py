"""Decoded photos, kept in a memory-mapped file for each folder and size."""

import hashlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
from PIL import Image
from torch import Tensor

from project import PACKAGE
from project.files.decode import (
    Size,
    on_all_cores,
    open_image,
    peak_of,
    sides,
    size_text,
    white_for,
)
from project.files.store import caching, stored_rows


def cache_root() -> Path:
    return platformdirs.user_cache_path(PACKAGE.name)


def cache_folder(root: Path, size: Size) -> Path:
    digest = hashlib.sha256(bytes(root.resolve())).hexdigest()
    return cache_root() / f"{digest[:16]}-{size_text(size)}px"


@dataclass
class Cached:
    """Some of the cache's images, in an order of their own."""

    pixels: Tensor  # uint8 [all, height, width, 3]
    rows: Tensor
    digests: list[str]  # of each file's content
    white: int  # in files of 16 bits

    def __getitem__(self, number: int) -> Image.Image:
        return Image.fromarray(self.pixels[self.rows[number]].numpy())

    def batch(self, ids: Tensor, seed: int) -> Tensor:
        return self.pixels.index_select(0, self.rows[ids]).permute(0, 3, 1, 2)


def cached_photos(paths: list[Path], size: Size, folder: Path, white: int | slice) -> Cached:
    """Only new files are decoded. `white` is a model's, or the slice of `paths` that sets it."""

    def surveyed(positions: list[int]) -> Iterator[tuple[int, bytes]]:
        return on_all_cores(lambda n: (n, survey(paths[n])), positions)

    def decoded(positions: list[int]) -> Iterator[tuple[int, bytes]]:
        return on_all_cores(
            lambda n: (n, open_image(paths[n], 3, size, level).tobytes()), positions
        )

    table, rows = stored_rows(folder / "files", [stamp(path) for path in paths], surveyed)
    facts = [row.tobytes() for row in table[rows].numpy()]
    digests, peaks = [f[:16].hex() for f in facts], [int.from_bytes(f[16:]) for f in facts]
    level = white if isinstance(white, int) else white_for(peaks[white])
    keys = [f"{d}/{level}" if peak else d for d, peak in zip(digests, peaks, strict=True)]
    pixels, rows = stored_rows(folder / "pixels", keys, decoded)
    return Cached(pixels.view(-1, *sides(size), 3), rows, digests, level)


def stamp(path: Path) -> str:
    """Changes when the file does."""
    try:
        status = path.stat()
        facts = f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    except OSError:
        facts = ""  # decoding lists it with the other bad files
    return hashlib.sha256(bytes(path) + facts.encode()).hexdigest()[:32]


def survey(path: Path) -> bytes:
    """The digest of its content, then its brightest value if it has more than 8 bits."""
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError:
        digest = hashlib.sha256(bytes(path))
    return digest.digest()[:16] + peak_of(path).to_bytes(4)


def scratch_array(shape: tuple[int, ...], dtype: type | str) -> np.ndarray:
    """On the disk, so that it may be larger than memory. Not in /tmp, which may be in memory."""
    with caching(cache_root()):
        cache_root().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_root()) as file:
            for _ in range(shape[0]):  # a full disk is an error here, but a crash once it is mapped
                file.write(np.zeros(shape[1:], dtype).tobytes())
            file.flush()
            return np.memmap(file, dtype, "r+", shape=shape)
