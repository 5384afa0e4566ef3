"""Reading text, and writing files that are never left half-done or put over the user's own."""

import glob
import io
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import torch
from PIL import Image

from project import PACKAGE
from project.console import say
from project.errors import UserError, require, require_none

NEVER_OUTPUT = {".py", ".ipynb", ".yaml", ".yml", ".ckpt", ".pt", ".pth", ".safetensors"}
NEVER_OUTPUT |= {".zip", ".parquet"}  # which may hold what is read
SOFTWARE = 0x0131  # the EXIF tag that marks the pictures which predict has written


def read_text(path: Path, encoding: str | None = None) -> str:
    """Unicode as it is. `encoding` is for the files that are not: nothing is guessed."""
    try:
        content = path.read_bytes()
        with suppress(UnicodeDecodeError):
            return content.decode(json.detect_encoding(content))  # UTF-8, or what its mark says
        if encoding:
            return content.decode(encoding)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (UnicodeDecodeError, LookupError) as error:
        raise UserError(f"--data.encoding {encoding} cannot read {path}: {error}.") from error
    flags = "--data.encoding cp932 (Japanese) or --data.encoding cp1252 (Western European)"
    flags = "" if path.suffix in (".yaml", ".yml") else f", or name its encoding, such as {flags}"
    raise UserError(f"{path} is not Unicode text. Save it as UTF-8{flags}.")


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
    with writing(path):
        if path.exists() and (not path.is_file() or path.absolute().is_relative_to("/dev")):
            with path.open("ab") as file:  # a pipe or a terminal
                yield file
            return
        path = Path(os.path.realpath(path))  # through any link
        draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
        path.parent.mkdir(parents=True, exist_ok=True)
        for other in path.parent.glob(f".{glob.escape(path.name)}.*.tmp"):
            with suppress(OSError):
                if time.time() - other.stat().st_mtime > 60:  # so a kill left it
                    other.unlink()
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with suppress(OSError):
                shutil.copymode(path, draft)
            replace_patiently(draft, path)
        finally:
            with suppress(OSError):
                draft.unlink()


def replace_patiently(draft: Path, path: Path) -> None:
    """Windows refuses for as long as another program has the file open."""
    for pause in (0.05, 0.2, 0.5, 1):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    draft.replace(path)


def write(path: Path, content: str | bytes | memoryview) -> None:
    content = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    with replacing(path) as file:
        file.write(content)


def serialized(content: object) -> memoryview:
    buffer = io.BytesIO()  # given a file, torch.save would obscure a full disk
    torch.save(content, buffer)
    return buffer.getbuffer()


@contextmanager
def suppress_if_in_use() -> Iterator[None]:
    """A report that is open in Excel must not end a run. It is written again later."""
    try:
        yield
    except UserError as error:
        if not isinstance(error.__cause__, PermissionError):
            raise
        say(f"{error} Is it open in another program?")


def require_writable(outputs: Iterable[Path], read: Iterable[Path]) -> None:
    """The one rule for --output: never what is read, nor a picture that predict did not write."""
    existing = {identity(path): path for path in outputs if path.is_file()}
    clashes = {existing[i] for path in read if existing and (i := identity(path)) in existing}
    clashes |= {path for path in existing.values() if path.resolve().suffix in NEVER_OUTPUT}
    for path in existing.values():
        with suppress(OSError), Image.open(path) as picture:
            if picture.getexif().get(SOFTWARE) != PACKAGE.name:
                clashes.add(path)
    require_none(sorted(map(str, clashes)), "Choose another --output. These would be overwritten:")


def identity(path: Path) -> tuple[int, int] | None:
    """The same for one file, however its path is spelled or linked."""
    with suppress(OSError):
        return path.stat().st_dev, path.stat().st_ino
    return None


def require_outside(output: Path, folders: Iterable[Path]) -> None:
    """For pictures, which a later command would take for the user's own images."""
    for folder in folders:
        is_inside = output.resolve().is_relative_to(folder.resolve())
        require(not is_inside, f"In {folder}, --output would be taken for your images.")
