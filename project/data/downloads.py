"""Getting the official files of a data set, and making sure that they are those files."""

import hashlib
import socket
import tarfile
import tempfile
import zlib
from dataclasses import dataclass
from gzip import BadGzipFile
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock
from torchvision.datasets.utils import download_url, extract_archive

from project.console import say
from project.errors import UserError, first_line, require
from project.files import writing

TIMEOUT = 15  # seconds of silence from the server


@dataclass
class Archive:
    url: str
    folder: str  # where it belongs, under the root
    files: dict[str, str]  # what it unpacks to there, with MD5 sums
    md5: str | None = None  # of the archive itself

    def is_unpacked(self, root: Path) -> bool:
        return all((root / self.folder / name).is_file() for name in self.files)

    def fetch(self, root: Path) -> None:
        if not self.is_unpacked(root):
            with writing(root):
                (root / self.folder).mkdir(parents=True, exist_ok=True)
                with FileLock(root / ".download.lock"):  # one process fetches, the others wait
                    if not self.is_unpacked(root):
                        self._unpack(root)

    def read(self, root: Path, name: str) -> bytes:
        self.fetch(root)
        path = root / self.folder / name
        content = path.read_bytes()
        require(md5(content) == self.files[name], damaged(path))
        return content

    def _unpack(self, root: Path) -> None:
        folder, name = root / self.folder, self.url.rpartition("/")[2]
        with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
            found = [path for path in (folder / name, root / name) if path.is_file()]
            archive = found[0] if found else self._download(Path(scratch, name), folder)
            complaint = damaged(archive) if found else self._failed("it arrived damaged", folder)
            require(self.md5 is None or md5(archive.read_bytes()) == self.md5, complaint)
            try:
                extract_archive(archive, scratch)
            except (EOFError, zlib.error, tarfile.TarError, BadGzipFile) as error:
                raise UserError(complaint) from error
            for file, checksum in self.files.items():
                unpacked = Path(scratch, file)
                require(unpacked.is_file() and md5(unpacked.read_bytes()) == checksum, complaint)
                (folder / file).parent.mkdir(exist_ok=True)
                unpacked.replace(folder / file)

    def _download(self, path: Path, folder: Path) -> Path:
        say(f"Downloading {self.url}")
        before = socket.getdefaulttimeout()
        socket.setdefaulttimeout(TIMEOUT)  # torchvision sets none
        try:
            download_url(self.url, path.parent, path.name)
        except (OSError, HTTPException, RuntimeError) as error:
            raise UserError(self._failed(first_line(error), folder)) from error
        finally:
            socket.setdefaulttimeout(before)
        return path

    def _failed(self, cause: str, folder: Path) -> str:
        return (
            f"Cannot download {self.url.rpartition('/')[2]}: {cause}.\n"
            f"Get it from {self.url}, put it in {folder} and run this again."
        )


def md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def damaged(path: Path) -> str:
    return f"{path} is damaged, or is another data set's file. Delete it and run this again."
