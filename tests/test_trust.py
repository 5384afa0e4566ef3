"""Scores that do not flatter: copies stay together, and nothing is chosen on a fold."""

import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    SMALL,
    TINY,
    checkpoint,
    epoch_rows,
    make_classes,
    refusal,
    results,
    run_cli,
    table,
)
from PIL import Image, ImageEnhance, ImageOps
from tasks import lines, make_pixel_table, make_task, texture
from torch.nn import functional as F

from project import load
from project.data.photos import Photos
from project.data.pixels import Pixels
from project.engine import solving
from project.engine.nets import loss_of
from project.engine.protocols import Batch
from project.files import neighbours
from project.nets.backbone import Backbone
from project.tasks.regress import Regress

CHANGES = {
    "again": lambda image: image,
    "smaller": lambda image: image.resize((60, 45)),
    "cropped": lambda image: image.crop((7, 2, 125, 90)),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "mirrored": ImageOps.mirror,
}


def make_copies(count, changes, label=lambda n: "ab"[n % 2]):
    for n in range(count):
        texture(n, f"pics/{label(n)}/{n}.png")
        for name in changes:
            CHANGES[name](Image.open(f"pics/{label(n)}/{n}.png")).save(
                f"pics/{label(n)}/{n}.{name}.jpg", quality=60
            )


def originals(data, split):
    return {
        Path(data.images(split).names[row]).name.split(".")[0] for row in data.images(split).ids
    }


@pytest.mark.parametrize("change", CHANGES)
def test_copies_never_straddle_a_split_and_other_photos_are_not_merged(change):
    make_copies(40, [change])
    for options in ({"val_fraction": 0.25}, {"fold": (1, 4)}):
        data = Photos("pics", image_size=96, **options)
        assert not originals(data, "train") & originals(data, "val")
        assert data.images("val").strata().bincount().tolist() == [10, 10]
        assert len(data.copies) == 40
    data = Photos("pics", image_size=96, val_fraction=0.25, group_copies=False)
    assert originals(data, "train") & originals(data, "val")


def test_a_stored_run_keeps_its_split(monkeypatch):
    make_copies(12, ["mirrored"])
    assert "24 images have a near-duplicate" in run_cli(
        f"fit {TINY} --data.root pics --data.image_size 64"
    )
    monkeypatch.setattr("project.data.photos.among_photos", lambda *_: [])
    assert "changed" not in run_cli("validate")
    assert "Resuming" in run_cli("fit --ckpt_path runs/photos/version_0 --trainer.max_epochs 2")


def test_the_pictures_of_a_fixed_camera_can_still_be_split(capsys):
    for n in range(30):
        image = Image.open(texture(0, f"pics/{'ab'[n % 2]}/{n}.png"))
        image.putpixel((n, n), (0, 0, 0))
        image.save(image.filename)
    for _ in ("cold", "cached"):
        assert len(Photos("pics", image_size=64, val_fraction=0.2).images("val")) == 6
        assert "30 images show one scene" in capsys.readouterr().out


def test_a_large_set_finds_its_close_neighbours(monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_BELOW", 10)
    rows = torch.randn(500, 16)
    rows = F.normalize(torch.cat([rows, rows + 0.05 * torch.randn(500, 16)]))
    found = neighbours.nearest(rows[:, None], 2)[1]
    assert found[:500, 0].tolist() == list(range(500, 1000))
    assert (found[:, 0] != found[:, 1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("changes", [[], ["again", "brighter"]])
def test_on_random_labels_crossval_is_at_chance(changes):
    """Choosing each fold's best epoch, or parting the copies, would give over 0.6."""
    means = []
    for seed in range(6):
        labels = np.random.default_rng(seed).permutation(48) % 2
        make_copies(48, changes, lambda n, labels=labels: labels[n])
        Path("pics").rename(f"pics{seed}")
        flags = "--net.solve false --trainer.max_epochs 12 --optimizer.lr 0.3 --data.batch_size 16"
        run_cli(f"crossval {TINY} {flags} --data.root pics{seed} --data.image_size 64 --folds 4")
        means.append(results(f"runs/photos/crossval_{seed}")["val/acc"])
    assert statistics.mean(means) == pytest.approx(0.5, abs=0.07)


def test_a_fold_is_scored_by_its_last_epoch_and_the_pictures_are_pooled():
    flags = f"{SMALL} --trainer.limit_train_batches 2 --trainer.max_epochs 3 --optimizer.lr 9"
    run_cli(f"crossval {flags} --model.schedule constant --folds 2 --pictures true")
    run = Path("runs/digits/crossval_0")
    saved = [checkpoint(run / f"fold_{n}", "best")["history"]["rows"] for n in (0, 1)]
    assert [len(rows) for rows in saved] == [3, 3]
    assert results(run)["val/acc"] == pytest.approx(
        statistics.mean(x[-1]["val/acc"] for x in saved)
    )
    counts = np.array([row[1:] for row in table(run / "report/confusion.csv")[1:]], int)
    assert counts.sum() == 4000
    assert counts.trace() == sum(row[2] == row[3] for row in table(run / "oof.csv")[1:])
    assert (run / "report/mistakes.png").exists()


@pytest.mark.parametrize(("kind", "flag"), [("grade", "--patience 2"), ("classes", "")])
def test_what_is_chosen_is_chosen_away_from_the_fold(kind, flag):
    run_cli(f"crossval {make_task(kind)} --pictures false --folds 2 {flag}")
    scored = {row[0] for row in table("runs/photos/crossval_0/oof.csv")[1:] if row[1] == "0"}
    data = load("runs/photos/crossval_0/fold_0").jobs[0].data
    train, val = (
        {data.images(x).names[row] for row in data.images(x).ids} for x in ("train", "val")
    )
    assert val and len(train) + len(val) + len(scored) == len(train | val | scored) == 60
    mean = f"{results('runs/photos/crossval_0')['val/log_loss']:.4f}"
    printed = run_cli("validate")
    assert mean in printed.split("Mean of")[1] and "changed" not in printed


def test_compare_tells_noise_from_a_difference():
    flags = f"{SMALL} --trainer.max_epochs 1 --trainer.limit_train_batches"
    for more in ("30", "30 --optimizer.lr 0.1501", "2", "30 --data.split_seed 1"):
        run_cli(f"fit {flags} {more}")
    said = [" ".join(line.split()) for line in run_cli("compare").splitlines()]
    assert "trainer.limit_train_batches 30 30 2 30" in said
    assert not [line for line in said if "batch_size" in line]
    assert [
        line for line in said if line.startswith("[1, 2, 3] and [4] were not scored on the same")
    ]
    verdicts = {line[0]: line for line in said if line.endswith(("noise", "best"))}
    assert verdicts.pop("3").endswith("more than noise")
    assert sorted(line.split()[-1] for line in verdicts.values()) == ["best", "noise"]
    assert "could be noise" in str(verdicts)
    runs = " ".join(f"runs/digits/version_{n}" for n in range(3))
    together = [
        x.split()[1]
        for x in run_cli(f"validate --ckpt_path {runs}").splitlines()
        if "val/acc " in x
    ]
    assert f"Their ensemble: val/acc {together[-1]}" in said
    assert (
        "test/f1"
        in run_cli(f"compare {runs} --split test --metric f1").split("interval")[0].splitlines()[-1]
    )
    assert "two runs" in refusal("compare runs/digits/version_0")


@pytest.mark.parametrize("kind", ["classes", "number", "grade", "mask"])
def test_compare_takes_crossvals_of_each_kind(kind):
    flags = f"{make_task(kind, 24)} --pictures false --folds 2 --trainer.max_epochs 1"
    for seed in (0, 1):
        run_cli(f"crossval {flags} --seed_everything {seed}")
    printed = run_cli("compare")
    assert "95% interval" in printed and "Their ensemble" in printed


def test_a_warm_start_never_validates_on_what_it_has_learnt():
    make_copies(10, [])
    flags = f"{TINY} --data.root pics"
    run_cli(f"fit {flags} --net.frozen false --name first")
    run_cli(f"fit {flags} --net.weights runs/first/version_0 --name second")
    for line in ("crossval", "fit --data.split_seed 1"):
        for run in ("first", "second"):
            assert "has trained on" in refusal(f"{line} {flags} --net.weights runs/{run}/version_0")


def test_identical_rows_of_pixels_stay_together():
    make_pixel_table("train.csv", 30)
    header, *rows = Path("train.csv").read_text().splitlines()
    lines("train.csv", [header, *rows * 3])
    data = Pixels(Path("train.csv"), val_fraction=0.3)
    train, val = ({row % 30 for row in data.images(x).ids.tolist()} for x in ("train", "val"))
    assert val and not train & val


def test_copies_have_no_say_in_the_penalty_of_a_head():
    """The targets are noise, so only a split between copies would favour a weak penalty."""
    task = Regress(Backbone(1, 32, "test_resnet", pretrained=False, frozen=True))
    features, targets = torch.randn(40, task.net.head.in_features), torch.randn(40, 1)
    batch = Batch(features.repeat_interleave(3, 0), targets.repeat_interleave(3, 0))
    together, apart = (
        solving.best_penalty(task, [solving.Part(batch, torch.arange(120) // size)], loss_of)
        for size in (3, 1)
    )
    assert together >= 150 and apart == 2
    noise = Batch(torch.randn(120, features.shape[1]), torch.randn(120, 1))
    in_four_groups = [solving.Part(noise, torch.arange(120) // 30)]
    assert solving.best_penalty(task, in_four_groups, loss_of) >= 150


def test_a_test_on_images_that_the_run_has_met_says_so(photos_run):
    make_classes("new", {"red": 2, "blue": 2})
    assert "flatter" not in run_cli("test --input new")
    shutil.copy("pics/red/0.png", "new/red/again.png")
    assert "validated on 1 of these" in run_cli("test --input new")
    assert "validated on 24 of these" in run_cli("test --input pics")


def test_patience_is_not_renewed_by_the_loss_that_breaks_ties():
    make_classes("pics", {"red": 8, "blue": 8})
    flags = "--net.solve false --trainer.max_epochs 20 --patience 2"
    run_cli(f"fit {TINY} --data.root pics {flags}")
    rows = epoch_rows("runs/photos/version_0")
    assert [row["val/acc"] for row in rows] == [1, 1, 1]
    assert rows[2]["val/loss"] < rows[1]["val/loss"] < rows[0]["val/loss"]


def with_patients(patient, flags):
    make_classes("pics", {"red": 6, "blue": 6})
    rows = [f"{c}/{n}.png,{c},{patient(c, n)},{n % 2}," for c in ("red", "blue") for n in range(6)]
    lines("t.csv", ["id,label,patient,fold,blank", *rows])
    return f"fit {TINY} --data.root pics --data.labels t.csv --data.label_column label {flags}"


def test_columns_that_keep_nothing_together_are_refused():
    merged = with_patients(lambda c, n: "" if n % 2 else f"{c}{n}", "--data.group_column patient")
    assert "6 images have no patient" in refusal(merged)
    assert "12 images have no blank" in refusal(f"{merged} --data.group_column blank")
    assert "blank is empty" in refusal(with_patients(lambda c, n: c, "--data.fold_column blank"))


def test_folds_of_the_users_own_that_part_a_group_say_so():
    line = with_patients(lambda c, n: f"{c}{n // 2}", "--data.group_column patient")
    assert "share a group" not in run_cli(line)
    assert "6 validation image(s) share a group" in run_cli(f"{line} --data.fold_column fold")


def test_a_thinned_or_known_test_set_is_named_in_test_and_compare():
    for split in ("train", "test"):
        make_classes(f"set/{split}", {"red": 5, "blue": 5})
    shutil.copy("set/train/red/0.png", "set/test/red/again.png")
    lines("list.txt", ["set/test/blue/0.png"])
    for _ in range(2):
        run_cli(f"fit {TINY} --data.root set --data.exclude list.txt")
    assert "1 test image(s) are left out" in run_cli("test")
    assert "version_1 trained or validated on 1 of" in run_cli("compare --split test")
