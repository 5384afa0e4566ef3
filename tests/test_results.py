"""A score is never kept beside data that it was not measured on."""

import json
import shutil
from pathlib import Path

import own_code
import own_modules
import pytest
from helpers import QUICK, TINY, make_classes, make_image, refusal, results, run_cli, table
from torch import nn
from torch.utils.data import DataLoader

from project import fit
from project.errors import UserError

RUN = Path("runs/digits/version_0")


def snapshot(run):
    return {path: path.read_bytes() for path in [run / "results.json", *run.glob("report/*.png")]}


@pytest.mark.parametrize(
    "line",
    [
        "test --tta true",
        "test --input other",
        "test --trainer.limit_test_batches 1",
        "validate --data.val_fraction 0.5",
        "validate --model.label_smoothing 0",
    ],
)
def test_other_settings_leave_the_plain_results_and_pictures(digits_run, line):
    make_classes("other", {"3": 2})
    run_cli("test")
    before = snapshot(RUN)
    for _ in range(2):
        run_cli(line)
    assert snapshot(RUN) == before
    (path,) = RUN.glob("results_*.json")
    assert line.split()[1][2:] in json.loads(path.read_text())["measured_on"]
    assert len(list(RUN.glob("report/*_*/confusion.png"))) == 1


def test_the_same_settings_named_again_are_plain_and_each_split_keeps_its_pictures(digits_run):
    run_cli(f"test --ckpt_path {RUN} --config {RUN}/config.yaml --data.batch_size 50")
    run_cli("validate --tta false")
    assert "test/acc" in results(RUN)
    assert not list(RUN.glob("results_*"))
    test, val = ((RUN / f"report/{split}/confusion.png").read_bytes() for split in ("test", "val"))
    assert test != val == (RUN / "report/confusion.png").read_bytes()


def test_each_loader_from_python_has_its_own_results():
    first, second = (DataLoader(own_modules.squares(9, seed), 4) for seed in (1, 2))
    run = fit(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), first, pictures=False)
    for loader in (first, second, first):
        run.test(loader)
    assert len(list(run.dir.glob("results_data_*.json"))) == 2


def test_several_models_are_scored_as_predict_would_submit():
    make_classes("pics/train", {"one": 12, "two": 12})  # alike, so that the models disagree
    make_classes("pics/test", {"one": 20, "two": 20})
    for seed, size in enumerate((32, 40, 48)):
        run_cli(f"fit {TINY} --data.root pics --seed_everything {seed} --data.image_size {size}")
    runs = " ".join(f"runs/photos/version_{n}" for n in range(3))
    run_cli(f"predict --ckpt_path {runs} --input pics/test --output out.csv")
    right = [Path(path).parent.name == label for path, label, *_ in table("out.csv")[1:]]
    ensemble = run_cli(f"test --ckpt_path {runs}").partition("The ensemble of the 3")[2]
    assert f"test/acc           {sum(right) / 40:.4f}" in ensemble
    assert "The ensemble" in run_cli(f"validate --ckpt_path {runs}")


def test_changed_validation_photos_end_a_resume_a_crossval_and_a_sweep():
    make_classes("pics/train", {"red": 6, "blue": 6})
    make_classes("pics/val", {"red": 2, "blue": 2})
    Path("space.yaml").write_text("optimizer.lr: [0.01]")
    flags = f"{TINY} --data.root pics --trainer.max_epochs 1"
    for command in ("fit", "sweep --space space.yaml --trials 1"):
        run_cli(f"{command} {flags}")
    make_image("pics/val/red/0.png", "pink")
    assert "have changed" in refusal("fit --ckpt_path runs/photos/version_0 --trainer.max_epochs 2")
    assert "Trial 0" in run_cli(f"sweep --space space.yaml --trials 1 {flags}")

    shutil.rmtree("pics/val")
    run_cli(f"crossval {flags} --folds 2")
    held_out = next(row[0] for row in table("runs/photos/crossval_0/oof.csv") if row[1] == "0")
    make_image(f"pics/{held_out}", "pink")
    assert "finished already" not in run_cli(f"crossval {flags} --folds 2")


def test_a_changed_dataset_or_loader_ends_a_resume(monkeypatch):
    named = "--data Datasets --data.train own_code.Shades"
    run_cli(f"fit {QUICK} {named}")
    item = own_code.Shades.__getitem__
    monkeypatch.setattr(own_code.Shades, "__getitem__", lambda s, n: item(s, n + 2 * (n == 5)))
    assert "have changed" in refusal(f"fit --ckpt_path {RUN} {named} --trainer.max_epochs 3")

    train, val, other = (DataLoader(own_modules.squares(9, seed), 4) for seed in range(3))
    run = fit(own_modules.Classifier(), train, val, epochs=1, pictures=False)
    with pytest.raises(UserError, match="have changed"):
        fit(own_modules.Classifier(), train, other, resume=run.dir)


@pytest.mark.parametrize("flag", ["--tta true", "--trainer.limit_val_batches 1"])
def test_a_resume_cannot_change_what_a_score_means(digits_run, flag):
    assert "settings of validation" in refusal(f"fit --ckpt_path {RUN} {flag}")


def test_very_many_classes_print_a_screenful():
    make_classes("pics", {f"c{number}": 5 for number in range(80)})
    assert len(run_cli(f"fit {TINY} --data.root pics --trainer.max_epochs 1").splitlines()) < 60
    assert len(run_cli("validate").splitlines()) < 35
    assert sum(name.startswith("val/acc/") for name in results("runs/photos/version_0")) == 80
