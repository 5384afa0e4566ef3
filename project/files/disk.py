"""Reading text as people save it, and writing files that are never left half-done."""

import glob
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import torch
from charset_normalizer import from_bytes

from project.errors import UserError, require


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    # Left free to choose, the detector takes short Japanese tables for Korean.
    readings = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp932"], threshold=1.0)
    require(readings, f"{path} is not UTF-8, UTF-16 or Shift_JIS text. Save it as UTF-8.")
    # It also finds Japanese in UTF-8's accents, and valid UTF-8 is hardly ever an accident.
    return str(min(readings, key=lambda reading: reading.encoding != "utf_8"))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk or a read-only folder by the path that was being written."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Free some space, or choose a folder that you may write to."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once all of it is on the disk."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        for left_by_a_kill in path.parent.glob(f".{glob.escape(path.name)}.*.tmp"):
            left_by_a_kill.unlink(missing_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            with suppress(OSError):
                draft.unlink()


def write(path: Path, content: str | bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(
            content.encode(errors="surrogateescape") if isinstance(content, str) else content
        )


def serialized(content: object) -> memoryview:
    buffer = io.BytesIO()  # given a file, torch.save would obscure a full disk
    torch.save(content, buffer)
    return buffer.getbuffer()
