"""Decoded photos, kept in one memory-mapped file for each folder and size."""

import hashlib
import json
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
import torch
from filelock import FileLock
from torch import Tensor

from project import PACKAGE
from project.files.decode import on_all_cores, open_image
from project.files.disk import replacing, write, writing


def cache_root() -> Path:
    return platformdirs.user_cache_path(PACKAGE.name)


def cache_folder(root: Path, size: int) -> Path:
    return cache_root() / f"{hashlib.sha256(bytes(root.resolve())).hexdigest()[:16]}-{size}px"


def scratch_array(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """On the disk, so that it may be larger than memory. Not in /tmp, which may be in memory."""
    with writing(cache_root()):
        cache_root().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_root()) as file:
            for _ in range(shape[0]):  # a full disk is an error here, but a crash once it is mapped
                file.write(np.zeros(shape[1:], dtype).tobytes())
            file.flush()
            return np.memmap(file, dtype, "r+", shape=shape)


def cached_pixels(paths: list[Path], size: int, folder: Path) -> tuple[Tensor, list[str]]:
    """uint8 [N, size, size, 3], and a digest of each file. Only new or changed ones are decoded."""
    stamps = [stamp(path) for path in paths]
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # these are the user's photos
        with FileLock(folder / "lock"):
            index = read_index(folder, size)
            if index["stamps"] != stamps:
                index = rebuild(folder, index, paths, stamps, size)
            return torch.from_numpy(mapped(folder / index["file"], size)), index["digests"]


def stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return f"{path} unreadable"  # decoding lists it with the other bad files
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def mapped(path: Path, size: int) -> np.ndarray:
    return np.memmap(path, np.uint8, "r+").reshape(-1, size, size, 3)


def read_index(folder: Path, size: int) -> dict:
    try:
        index = json.loads((folder / "index.json").read_bytes())
        if (folder / index["file"]).stat().st_size == len(index["stamps"]) * size * size * 3:
            return index
    except (OSError, ValueError):
        pass  # a missing or damaged cache is made again
    return {"file": "", "stamps": [], "digests": []}


def rebuild(folder: Path, old: dict, paths: list[Path], stamps: list[str], size: int) -> dict:
    """Write a new file, so that a run which has the old one open is not disturbed."""
    old_row = {old_stamp: row for row, old_stamp in enumerate(old["stamps"])}
    old_pixels = mapped(folder / old["file"], size) if old_row else np.empty(0)

    def load(row: int) -> tuple[bytes, str]:
        if (kept := old_row.get(stamps[row])) is not None:
            return old_pixels[kept].tobytes(), old["digests"][kept]
        pixels = open_image(paths[row], size=size).tobytes()
        with paths[row].open("rb") as file:
            return pixels, hashlib.file_digest(file, "sha256").hexdigest()[:32]

    index: dict = {"file": f"{uuid.uuid4().hex}.pixels", "stamps": stamps, "digests": []}
    remove_pixels(folder, keep=old["file"])
    with replacing(folder / index["file"]) as file:
        for pixels, digest in on_all_cores(load, range(len(paths))):
            file.write(pixels)
            index["digests"].append(digest)
    write(folder / "index.json", json.dumps(index))
    remove_pixels(folder, keep=index["file"])
    return index


def remove_pixels(folder: Path, keep: str) -> None:
    for path in folder.glob("*.pixels*"):
        if path.name != keep:
            with suppress(PermissionError):  # Windows, while another run has it open
                path.unlink()
