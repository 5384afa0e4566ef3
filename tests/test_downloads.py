import gzip
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from helpers import refusal

from project.data import downloads, public
from project.data.downloads import Archive, md5
from project.errors import UserError

CONTENT = bytes(range(256)) * 40
PACKED = gzip.compress(CONTENT)


@pytest.fixture
def archive():
    Path("served").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="served"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield Archive(f"http://127.0.0.1:{server.server_port}/set.gz", "raw", {"set": md5(CONTENT)})
    server.shutdown()


def test_it_downloads_once(archive):
    Path("served/set.gz").write_bytes(PACKED)
    assert archive.read(Path("data"), "set") == CONTENT
    Path("served/set.gz").unlink()
    assert archive.read(Path("data"), "set") == CONTENT


@pytest.mark.parametrize("served", [None, PACKED[:100], gzip.compress(b"other data"), b"<html>"])
def test_a_failed_download_says_what_to_do_and_leaves_nothing(archive, served):
    if served:
        Path("served/set.gz").write_bytes(served)
    with pytest.raises(UserError, match=f"(?s)set.gz.*{archive.url}, put it in data.raw"):
        archive.read(Path("data"), "set")
    assert not list(Path("data/raw").iterdir())


def test_a_silent_server_is_given_up_on(archive, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        archive.url = f"http://127.0.0.1:{silent.getsockname()[1]}/set.gz"
        with pytest.raises(UserError, match="timed out"):
            archive.read(Path("data"), "set")


@pytest.mark.parametrize("folder", ["data", "data/raw"])
def test_a_file_put_in_place_is_used(archive, folder):
    Path(folder).mkdir(parents=True)
    Path(folder, "set.gz").write_bytes(PACKED)
    assert archive.read(Path("data"), "set") == CONTENT


@pytest.mark.parametrize(("name", "content"), [("set.gz", PACKED[:100]), ("set", CONTENT[:100])])
def test_a_damaged_file_is_named(archive, name, content):
    Path("data/raw").mkdir(parents=True)
    Path("data/raw", name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name} is damaged"):
        archive.read(Path("data"), "set")


def test_no_other_data_stands_in(archive, monkeypatch):
    monkeypatch.setattr(public.MNIST.archives[0], "url", archive.url)
    assert "Cannot download" in refusal("fit --config mnist")
    assert not Path("runs").exists()
