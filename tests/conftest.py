import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import TINY, make_classes, run_cli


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
