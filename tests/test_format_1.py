"""Small runs that the release with checkpoint format 1 stored, beside what it gave for them."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SMALL, curve, epoch_rows, results, run_cli, table
from PIL import Image

from project.tasks.probe import Probe

RECIPES = ["digits", "photos", "photos_finetune", "colorize"]
ON_CPU = "--trainer.accelerator cpu --trainer.precision 32"


@pytest.fixture(autouse=True)
def stored():
    with tarfile.open(ROOT / "tests/format_1.tar.xz") as archive:
        archive.extractall(filter="data")


def assert_same_tables(found, expected, numbers_from):
    (header, *rows), (old_header, *old_rows) = table(found), table(expected)
    kept = [header.index(name) for name in old_header]  # there are more metrics now
    assert kept == sorted(kept)
    header, rows = old_header, [[row[column] for column in kept] for row in rows]
    for row, old in zip(rows, old_rows, strict=True):
        assert row[:numbers_from] == old[:numbers_from]
        last = -1 if header[-1] == "elapsed" else None
        numbers = [[float(cell) for cell in each[numbers_from:last]] for each in (row, old)]
        assert numbers[0] == pytest.approx(numbers[1], rel=1e-3, abs=0.003)


@pytest.mark.parametrize("run", [*(f"{name}/version_0" for name in RECIPES), "digits/crossval_0"])
def test_predictions_are_the_same(run):
    expected = f"expected/{run.replace('/', '_')}"
    run_cli(f"predict --ckpt_path runs/{run} --input new --output out {ON_CPU}")
    if "colorize" in run:
        found, old = (np.asarray(Image.open(f"{each}/0.png"), int) for each in ("out", expected))
        assert np.abs(found - old).max() <= 1
    else:
        assert_same_tables("out", f"{expected}.csv", 2)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_run_validates_and_resumes_as_it_would_have(recipe):
    run = f"runs/{recipe}/version_0"
    before = results(run)
    assert "changed" not in run_cli(f"validate --ckpt_path {run} {ON_CPU}")
    assert results(run)["val/loss"] == pytest.approx(before["val/loss"], rel=1e-3)
    run_cli(f"fit --ckpt_path {run} --trainer.max_epochs 2 {ON_CPU}")
    assert_same_tables(f"{run}/metrics.csv", f"expected/{recipe}_metrics.csv", 1)
    assert len(curve(run, "val/loss")) == 2


def test_a_crossval_is_tested_and_goes_on():
    assert "test/acc" in run_cli("test --ckpt_path runs/digits/crossval_0")
    flags = "--net.widths [4,4] --trainer.limit_train_batches 6 --trainer.max_epochs 2"
    out = run_cli(f"crossval {SMALL} {flags} --trainer.precision 32 --folds 3")
    assert "Fold 1 of 3: finished already" in out
    assert "Resuming at step 8" in out
    assert len(epoch_rows("runs/digits/crossval_1/fold_1")) == 2


def test_its_configuration_and_lightnings_loader_still_serve():
    run_cli("fit --config runs/digits/version_0/config.yaml")
    assert Path("runs/digits/version_1/checkpoints/best.ckpt").exists()
    task = Probe.load_from_checkpoint("runs/photos/version_0/checkpoints/best.ckpt")
    assert task.spec.classes == ["赤", "青"]
