"""Fetching one of torchvision's data sets."""

import socket
from pathlib import Path

from filelock import FileLock

from project.errors import UserError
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
