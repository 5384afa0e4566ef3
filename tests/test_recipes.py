"""Every recipe, through the command line, on small files in each data set's own format."""

import gzip
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_NET, checkpoint, make_classes, results, run_cli

from project.config.recipes import recipe_names
from project.data import public
from project.data.downloads import md5


@pytest.fixture
def small_sets(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(public.CIFAR10, "images_per_file", 20)
    for archive in public.MNIST.archives + public.FashionMNIST.archives + public.CIFAR10.archives:
        for name in archive.files:
            if "images" in name:
                content = bytes(16) + rng.bytes(60 * 784)
            elif "labels" in name:
                content = bytes(8) + bytes(range(10)) * 6
            else:
                pixels = rng.integers(0, 256, (20, 3072), np.uint8)
                content = pickle.dumps({b"data": pixels, b"labels": list(range(10)) * 2})
            path = Path("data", archive.folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            monkeypatch.setitem(archive.files, name, md5(content))


@pytest.mark.parametrize("recipe", recipe_names())
def test_recipe(recipe, small_sets):
    flags = "--trainer.max_epochs 1 --trainer.limit_train_batches 2 --pictures false"
    if recipe.startswith("photos"):
        make_classes("pics/train", {"red": 5, "blue": 5})
        make_classes("pics/test", {"red": 2, "blue": 2})
        flags += f" {TINY_NET} --data.root pics"
    run_cli(f"fit --config {recipe} {flags}")
    run_cli("test")
    assert 0 < results(f"runs/{recipe}/version_0")["test/loss"] < 100


def shapes(recipe, flags=""):
    quick = "--trainer.max_steps 1 --pictures false"
    run_cli(f"fit --config {recipe} {quick} {flags}")
    weights = checkpoint(f"runs/{recipe}/version_0")["state_dict"]
    return [tuple(value.shape) for name, value in weights.items() if name.endswith("weight")]


def test_lenet_is_the_tutorials(small_sets):
    assert shapes("cifar10_lenet") == [(6, 3, 5, 5), (16, 6, 5, 5), (120, 400), (84, 120), (10, 84)]


def test_the_width_of_the_mlp_is_a_flag(small_sets):
    assert shapes("mnist_mlp", "--net.width 50") == [(50, 784), (50, 50), (10, 50)]


def test_packed_files_under_another_root_serve_the_test_too(small_sets):
    Path("elsewhere").mkdir()
    for path in Path("data/MNIST/raw").iterdir():
        Path("elsewhere", f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    shutil.rmtree("data")
    run_cli("fit --config mnist --data.root elsewhere --trainer.max_steps 1 --pictures false")
    assert "test/acc" in run_cli("test")
    assert not Path("data").exists()
    Path("elsewhere/MNIST/raw/t10k-images-idx3-ubyte").unlink()
    assert "test/acc" in run_cli(
        "test --data.root elsewhere"
    )  # named by the user, it is written to
    assert not Path("data").exists()
