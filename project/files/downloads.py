"""Fetching one of torchvision's data sets."""

import socket
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from torchvision.datasets.utils import calculate_md5

from project.errors import UserError, require
from project.files.disk import writing

TIMEOUT = 15  # seconds of silence from the server


def download(dataset: type, root: Path, folder: Path, url: str) -> None:
    with writing(root):
        root.mkdir(parents=True, exist_ok=True)
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT)  # torchvision sets none
    try:
        with FileLock(root / ".download.lock"):  # one process fetches, and the others wait
            dataset(root, download=True)
    except Exception as error:  # a network fails in many ways
        cause = " ".join(str(error).split())[-160:]
        advice = f"Put these in {folder}, and run this again: {url}"
        raise UserError(f"Cannot download: {cause}\n{advice}") from error
    finally:
        socket.setdefaulttimeout(before)


def require_checksums(paths: list[Path], starts: Sequence[str]) -> None:
    """torchvision checks none once the files are unpacked."""
    for path, start in zip(paths, starts, strict=True):
        complaint = f"{path} is damaged, or is another set's. Delete it and run this again."
        require(calculate_md5(path).startswith(start), complaint)
