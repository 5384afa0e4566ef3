"""No command writes over what it reads, and a stop keeps the work."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import (
    PACKAGE,
    QUICK,
    ROOT,
    TINY,
    checkpoint,
    epoch_rows,
    make_image,
    refusal,
    run_cli,
    table,
    words,
)
from PIL import Image


@pytest.fixture
def task():
    rows = [
        f"{make_image(f'train/{n}.png', c).name},{c}" for n, c in enumerate(["red", "blue"] * 4)
    ]
    Path("train.csv").write_text("\n".join(rows))
    make_image("new/1.png", "red"), make_image("holiday.jpg")
    Path("sample.csv").write_text("1.png,red\n")
    Path("mine.yaml").write_text("tta: false")
    Path("link.csv").symlink_to("train.csv")
    os.link("train.csv", "hard.csv")
    run_cli(f"fit {TINY} --data.root train --data.labels train.csv --trainer.max_epochs 1")
    return "predict --input new --sample sample.csv --config mine.yaml --output"


def test_no_output_replaces_an_input_however_it_is_spelled(task):
    run = "runs/photos/version_0"
    inputs = ["new/../sample.csv", "train.csv", "link.csv", "hard.csv", "new/1.png", "train/0.png"]
    inputs += [
        shutil.copy(f"{run}/checkpoints/last.ckpt", "other.ckpt"),
        "holiday.jpg",
        "mine.yaml",
        f"{run}/metrics.csv",
        f"{run}/checkpoints/last.ckpt",
    ]
    for path in inputs:
        before = Path(path).read_bytes()
        assert "would be overwritten" in refusal(task, path)
        assert "sample" in path or "would be overwritten" in refusal("export --output", path)
        assert Path(path).read_bytes() == before


def test_links_and_pipes_are_written_through(task):
    Path("real.csv").write_text("an earlier submission")
    Path("out.csv").symlink_to("real.csv")
    run_cli(task, "out.csv")
    assert Path("out.csv").is_symlink() and table("real.csv")[0][0] == "1.png"
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(table, "pipe")
        run_cli(task, "pipe")
    assert read.result() == table("real.csv")


def test_colourising_replaces_only_its_own_pictures():
    for number in range(4):
        make_image(f"pics/{number}.jpg", "orange")
    flags = "--data UnlabelledPhotos --data.root pics --data.image_size 16 --trainer.max_steps 1"
    run_cli(f"fit --config colorize {flags} --pictures false")
    shutil.copy(ROOT / "tests/blocks.heic", "old.heic")
    for _ in range(2):
        run_cli("predict --input old.heic --output new.jpg")
    assert Image.open("new.jpg").size == (96, 64)
    assert ".png or .jpg" in refusal("predict --input old.heic --output new.heic")
    make_image("album/old.png")
    assert "album/old.png" in refusal("predict --input old.heic --output album")


def test_a_report_that_is_open_elsewhere_does_not_end_the_run(monkeypatch):
    replace, refused = Path.replace, []

    def as_on_windows(self, target):
        if target.name == "metrics.csv" or (target.name == "last.ckpt" and len(refused) < 9):
            refused.append(target.name)
            if target.name == "metrics.csv" or refused.count("last.ckpt") < 3:
                raise PermissionError(13, "Permission denied")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    assert "open in another program" in run_cli(f"fit {QUICK}")
    assert checkpoint("runs/digits/version_0")["global_step"] == 12


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "fork"])
@pytest.mark.parametrize(
    "flags",
    [
        f"{QUICK} --data.train_transform own_code.in_training --data.num_workers 1",
        "--model own_modules.Classifier --data own_modules.WithWorkers --name digits",
    ],
    ids=["our loader", "theirs"],
)
def test_ctrl_c_in_a_terminal_spares_the_workers(method, flags):
    code = f"import multiprocessing; multiprocessing.set_start_method({method!r})\n"
    code += f"from {PACKAGE}.cli import main; main()"
    command = [sys.executable, "-c", code, *words(f"fit {flags} --trainer.max_epochs 100000")]
    options = {"env": os.environ | {"PYTHONPATH": str(ROOT / "tests")}, "start_new_session": True}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        while not Path("runs/digits/version_0/checkpoints/last.ckpt").exists():
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(0.5)  # a spawned worker is now importing torch
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=300)[1]
    assert (process.returncode, "Traceback" in errors) == (130, False), errors
    run = "runs/digits/version_0"
    assert checkpoint(run)["global_step"] >= max(7, 6 * len(epoch_rows(run)))
