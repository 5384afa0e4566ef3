import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, make_classes, run_cli
from torchvision import datasets
from torchvision.datasets.utils import calculate_md5

from project.data import public


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    """Each test gets its own current folder and cache, and the same random numbers."""
    torch.manual_seed(0)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv(
        "HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    )
    monkeypatch.setenv("MPLCONFIGDIR", str(Path.home() / ".cache/matplotlib"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "work"


@pytest.fixture(scope="session")
def finished_digits(tmp_path_factory):
    root = tmp_path_factory.mktemp("digits")
    run_cli("fit --config digits --trainer.max_epochs 2 --trainer.default_root_dir", root)
    return root


@pytest.fixture
def digits_run(finished_digits):
    """A trained run of its own, in runs/."""
    shutil.copytree(finished_digits, "runs")
    return Path("runs/digits/version_0")


@pytest.fixture
def photos_run():
    """A tiny backbone trained on red, green and blue pictures in pics/."""
    make_classes("pics", {"red": 8, "green": 8, "blue": 8})
    run_cli(f"fit {TINY} --data.root pics --trainer.max_epochs 10")
    return Path("runs/photos/version_0")


@pytest.fixture
def real_data():
    if "REAL_DATA" not in os.environ:
        pytest.skip("set REAL_DATA to a folder with the real data sets")
    return Path(os.environ["REAL_DATA"])


COUNT = 100


def pictures(channels, side):
    """Each class is a square of its own size and colour, so that a recipe can learn it."""
    pixels = np.random.default_rng(0).integers(0, 30, (COUNT, channels, side, side), np.uint8)
    for n, image in enumerate(pixels):
        image[0, : 4 + n % 10 * 2, : 4 + n % 10 * 2] = 255
    return pixels


@pytest.fixture
def small_sets(monkeypatch):
    def written(name, content):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_bytes(content)
        return calculate_md5(Path("data", name))

    images = np.array([2051, COUNT, 28, 28], ">i4").tobytes() + pictures(1, 28).tobytes()
    labels = np.array([2049, COUNT], ">i4").tobytes() + bytes(range(10)) * (COUNT // 10)
    for kind in (public.MNIST, public.FashionMNIST):
        sums = [written(name, images if "images" in name else labels) for name in kind.files]
        monkeypatch.setattr(kind, "checksums", sums)
    part = {"data": pictures(3, 32).reshape(COUNT, -1), "labels": list(range(10)) * (COUNT // 10)}
    for listed, name in (("train_list", "data_batch_1"), ("test_list", "test_batch")):
        checksum = written(f"cifar-10-batches-py/{name}", pickle.dumps(part))
        monkeypatch.setattr(datasets.CIFAR10, listed, [[name, checksum]])
