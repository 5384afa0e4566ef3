import gzip
import hashlib
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from helpers import refusal
from torchvision import datasets

from project.data import public
from project.errors import UserError
from project.files import downloads

IMAGES = np.array([2051, 2, 28, 28], ">i4").tobytes() + bytes(range(196)) * 8
LABELS = np.array([2049, 2], ">i4").tobytes() + bytes([3, 7])


@pytest.fixture(autouse=True)
def served(monkeypatch):
    """A server of our own, with a set of two digits, takes the place of every mirror."""
    Path("served").mkdir()
    resources, sums = [], []
    for name, _ in datasets.MNIST.resources:
        content = IMAGES if "images" in name else LABELS
        Path("served", name).write_bytes(packed := gzip.compress(content))
        resources.append((name, hashlib.md5(packed).hexdigest()))
        sums.append(hashlib.md5(content).hexdigest())
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="served"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(datasets.MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
    monkeypatch.setattr(datasets.MNIST, "resources", resources)
    monkeypatch.setattr(public.MNIST, "checksums", sums)
    yield Path("served", resources[0][0])
    server.shutdown()


def labels():
    return public.MNIST().read("train").targets.tolist()


def test_it_downloads_once(served):
    assert labels() == [3, 7]
    served.unlink()
    assert labels() == [3, 7]


@pytest.mark.parametrize("content", [None, gzip.compress(b"other data", mtime=0), b"<html>"])
def test_a_failed_download_says_what_to_do(served, content):
    served.write_bytes(content) if content else served.unlink()
    message = refusal("fit --config mnist")
    assert "Cannot download" in message
    assert f"data/MNIST/raw, and run this again: {datasets.MNIST.mirrors[0]}train-im" in message
    assert not Path("runs").exists()


def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        monkeypatch.setattr(datasets.MNIST, "mirrors", [address])
        with pytest.raises(UserError, match="timed out"):
            labels()


def test_a_file_put_in_place_is_used(served):
    Path("data/MNIST/raw").mkdir(parents=True)
    served.rename(Path("data/MNIST/raw", served.name))
    assert labels() == [3, 7]


def test_a_damaged_file_is_named():
    labels()
    Path("data/MNIST/raw/train-labels-idx1-ubyte").write_bytes(LABELS[:-1] + bytes([1]))
    with pytest.raises(UserError, match="train-labels-idx1-ubyte is damaged"):
        labels()
