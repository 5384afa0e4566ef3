"""Tags, numbers, grades and masks, each through every command and from Python."""

import json
from pathlib import Path

import lightning
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import refusal, results, run_cli, same_weights, table
from PIL import Image
from tasks import PHOTOS, TRUTH, lines, make_task
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from project import fit, load
from project.data.photos import Photos
from project.tasks.regress import Regress
from project.tasks.tag import Tag

KINDS = {"classes": "f1", "number": "r2", "grade": "kappa", "mask": "miou"}
PICTURES = {
    "classes": {"per_tag", "mistakes", "map"},
    "number": {"predicted", "mistakes", "r2"},
    "grade": {"predicted", "confusion", "kappa"},
    "mask": {"per_class", "mistakes", "miou"},
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def newest():
    return max(Path("runs").glob("*/*"), key=lambda path: path.stat().st_mtime_ns)


def score(line, kind):
    printed = run_cli(f"test --input test --labels {TRUTH[kind]} {line}")
    return [float(x.split()[1]) for x in printed.splitlines() if f"test/{KINDS[kind]} " in x][-1]


@each_kind
def test_from_files_to_pictures_and_onnx(kind):
    run_cli(f"fit {make_task(kind)} --trainer.precision 32")
    run = newest()
    assert score("", kind) > 0.85
    assert score("--tta true", kind) > 0.85
    run_cli("validate")
    run_cli("inspect --input test/1000.png")
    assert {path.stem for path in run.glob("report/*.png")} >= PICTURES[kind] | {"samples"}
    run_cli("export")
    session = onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["target"]) == kind
    image = Image.open("test/1000.png")
    pixels = np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255
    (output,), (answer,) = (
        session.run(None, {"images": pixels})[0],
        load(run).predict(image),
    )
    if kind == "mask":
        assert (output.argmax(0) * 100 == np.asarray(answer)).mean() > 0.999
    else:
        ours = answer.probabilities or answer.values
        assert output.tolist() == pytest.approx(list(ours.values()), rel=1e-2, abs=1e-5)


@each_kind
def test_a_trained_backbone_learns_and_resumes_exactly(kind):
    flags = make_task(kind).replace("photos", "photos_finetune") + " --pictures false"
    flags += " --data.batch_size 8 --trainer.max_epochs 12 --data.augment.brightness 0"
    flags += " --data.augment.saturation 0 --optimizer.lr 0.02"
    run_cli(f"fit {flags} --name whole --save 6")
    assert score("", kind) > 0.7
    run_cli("fit --name again --ckpt_path runs/whole/version_0/checkpoints/epoch_6.ckpt")
    assert same_weights("runs/whole/version_0", "runs/again/version_0")


@each_kind
def test_crossval_and_its_ensemble(kind):
    run_cli(f"crossval {make_task(kind)} --folds 2 --pictures false --trainer.max_epochs 6")
    header, *rows = table(newest() / "oof.csv")
    assert len({row[0] for row in rows}) == 60
    assert {row[1] for row in rows} == {"0", "1"}
    if kind in ("classes", "grade"):
        true, said = header.index("true"), header.index("label")
        assert np.mean([row[true] == row[said] for row in rows]) > 0.8
    assert "The ensemble of the 2" in run_cli(f"test --input test --labels {TRUTH[kind]}")
    assert score("", kind) > 0.8
    assert "Wrote 23" in run_cli("predict --input test")


def submit(*sample, flags=""):
    lines("sample.csv", sample)
    run_cli(f"predict --input test --sample sample.csv --output out.csv {flags}")
    return table("out.csv")[1:]


def test_tags_take_the_form_of_the_sample():
    run_cli(f"fit {make_task('classes')} --pictures false")  # 1003 is red and green, 1001 red
    assert submit("id,tags", "1003,x", "1001,x") == [["1003", "green red"], ["1001", "red"]]
    assert submit("id,red,blue,green", "1003,0,0,0") == [["1003", "1", "0", "1"]]
    for cells, flags in (("0.5,0.5,0.5", ""), ("0,0,0", "--probability_of all")):
        red, blue, green = map(
            float, submit("id,red,blue,green", f"1003,{cells}", flags=flags)[0][1:]
        )
        assert 0 < blue < 0.5 < min(red, green) < 1


def test_numbers_go_to_their_own_columns_and_any_scale_trains_alike():
    run_cli(f"fit {make_task('number')} --pictures false")
    _, price, angle = table("test.csv")[1]
    ((_, said_angle, said_price),) = submit("id,angle,price", "1000,0,0")
    assert float(said_price) == pytest.approx(float(price), abs=15_000)
    assert float(said_angle) == pytest.approx(float(angle), abs=0.00015)
    lines("one.csv", ["id,y", "1000,0"])
    assert "price, angle" in refusal("predict --input test --sample one.csv")
    lines(
        "train.csv",
        [
            "id,price,angle",
            *(f"{n},{float(a) / 1e5},{float(b) * 1e9}" for n, a, b in table("train.csv")[1:]),
        ],
    )
    run_cli(f"fit {PHOTOS} --data.target number --pictures false")
    first, second = (results(f"runs/photos/version_{n}")["val/r2"] for n in (0, 1))
    assert first == pytest.approx(second, abs=0.005)


def test_a_sample_with_decimals_gets_numbers_and_one_without_gets_grades():
    run_cli(f"fit {make_task('grade')} --pictures false")
    assert submit("id,severity", "1000,0", "1003,0") == [["1000", "1"], ["1003", "4"]]
    ((_, value),) = submit("id,severity", "1001,0.0")
    assert "." in value and float(value) == pytest.approx(2, abs=0.5)


def test_a_task_or_a_flag_that_does_not_suit_the_labels_is_refused():
    flags = make_task("number")
    assert "cannot learn --data.target number" in refusal(f"fit {flags} --model Classify")
    assert "label_smoothing" in refusal(f"fit {flags} --model.label_smoothing 0.2")
    assert "--config segment" in refusal(f"fit {flags} --data.masks train")
    assert not Path("runs").exists()


@pytest.mark.parametrize("kind", ["classes", "number", "grade"])
def test_a_split_is_stratified(kind):
    make_task(kind, 140)
    data = Photos("train", labels="train.csv", image_size=8, val_fraction=0.5)
    data.reading.target = kind
    train, val = (data.images(x).targets[data.images(x).ids].float() for x in ("train", "val"))
    spread = torch.cat([train, val]).std(0).flatten()[0]
    assert abs(train.mean(0) - val.mean(0)).flatten()[0] < 0.08 * spread


def test_a_fold_column_is_followed():
    make_task("grade")
    folds = {row[0]: "cab"[n % 5 % 3] for n, row in enumerate(table("train.csv")[1:])} | {"7": "-1"}
    lines(
        "train.csv",
        ["id,severity,part", *(f"{n},{x},{folds[n]}" for n, x in table("train.csv")[1:])],
    )
    flags = f"{PHOTOS} --data.fold_column part --pictures false --trainer.max_epochs 1"
    run_cli(f"crossval {flags}")
    found = {
        Path(path).stem: "abc"[int(fold)] for path, fold, *_ in table(newest() / "oof.csv")[1:]
    }
    assert found | {"7": "-1"} == folds and "7" not in found
    for split in ("train", "test"):  # with that column, and without
        assert "test/kappa" in run_cli(f"test --input {split} --labels {split}.csv")
    assert "has 3 fold(s)" in refusal(f"crossval {flags} --folds 2")


def test_from_python():
    make_task("classes")
    net = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
    options = {"optimizer": torch.optim.Adam(net.parameters(), 0.2), "image_size": 8, "epochs": 40}
    run = fit(net, "train", labels="train.csv", pictures=False, **options)
    assert run.predict("test/1003.png")[0].label == ["green", "red"]
    assert run.test(Photos("test", labels="test.csv", image_size=8))["test/f1"] > 0.9
    make_task("mask")
    net = nn.Sequential(nn.Conv2d(3, 3, 1))
    options = {"optimizer": torch.optim.Adam(net.parameters(), 0.2), "batch_size": 4}
    run = fit(net, "train/images", masks="train/masks", pictures=False, **options)
    assert run.history["val/miou"][-1] > 0.9
    assert run.predict(Image.new("RGB", (90, 7), "blue"))[0].getcolors() == [(630, 200)]


@pytest.mark.parametrize("kind", [Regress, Tag])
def test_under_the_stock_trainer_with_a_plain_loader(kind):
    images = torch.rand(200, 2, 1, 1)
    targets = 5e4 * images.flatten(1) + 1e6 if kind is Regress else images.flatten(1).round()
    loader = DataLoader(TensorDataset(images, targets), 10)

    def net():
        return nn.Sequential(nn.Flatten(), nn.Linear(2, 2))

    task = kind(net(), optimizer=lambda weights: torch.optim.Adam(weights, 0.1))
    trainer = lightning.Trainer(max_epochs=8, logger=False, enable_progress_bar=False)
    trainer.fit(task, loader, loader)
    assert trainer.callback_metrics[kind.monitor] > 0.98
    again = kind.load_from_checkpoint(trainer.checkpoint_callback.best_model_path, net=net())
    assert torch.equal(again.infer(images), task.infer(images))
