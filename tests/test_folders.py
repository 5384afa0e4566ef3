import os
import shutil
import sys
import unicodedata
from pathlib import Path

import pytest
from helpers import TINY, make_classes, make_image, refusal, run_cli, table

from project.data.photos import Photos


def photos(**options):
    return Photos(Path("pics"), image_size=8, val_fraction=0.25, **options)


def contents(data, split):
    images = data.split(split)
    return {images.names[n]: images.labels[images.targets[n]] for n in images.ids} if images else {}


def test_class_folders_get_a_seeded_stratified_split():
    make_classes("pics", {"red": 12, "blue": 7, "lonely": 1})
    make_image("pics/blue/deep/er/x.png")
    val = contents(photos(), "val")
    assert sorted(val.values()) == ["blue"] * 2 + ["red"] * 3
    assert val == contents(photos(), "val") != contents(photos(split_seed=1), "val")
    assert "lonely/0.png" in contents(photos(), "train")


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("Train", "VALID", "Test"),
        ("Training", "validation", "Testing"),
        ("seg_train", "seg_val", "seg_test"),
    ],
)
def test_given_splits_are_used(names):
    for name, counts in zip(names, [{"a": 2, "b": 2}, {"b": 1}, {"a": 3, "b": 1}], strict=True):
        make_classes(f"pics/{name}", counts)
    data = photos()
    assert [len(data.images(split)) for split in ("train", "val", "test")] == [4, 1, 4]
    assert data.images("val").targets[data.images("val").ids].tolist() == [1]  # b keeps its number


@pytest.mark.parametrize("train", ["pics", "pics/train"])
@pytest.mark.parametrize("unlabelled", ["pics/test/x.png", "pics/test/unknown/x.png"])
def test_a_test_folder_without_classes_is_not_a_class(train, unlabelled):
    make_classes(train, {"a": 4, "b": 4})
    make_image(unlabelled)
    data = photos()
    assert (data.get_spec().classes, data.has("val"), data.has("test")) == (["a", "b"], True, False)


def test_classes_may_be_called_train_or_valid():
    make_classes("pics", {"train": 2, "bus": 2, "valid": 2})
    assert photos().get_spec().classes == ["bus", "train", "valid"]


def test_clutter_is_neither_image_nor_class(capsys):
    make_classes("pics", {"a": 1, "b": 1, "__MACOSX": 1, ".ipynb_checkpoints": 1})
    make_image("pics/a/.ipynb_checkpoints/0.png")
    for name in (".DS_Store", "a/._0.png", "a/Thumbs.db"):
        Path("pics", name).write_text("junk")
    assert contents(photos(), "train") == {"a/0.png": "a", "b/0.png": "b"}
    assert capsys.readouterr().out == ""
    Path("pics/a/photo.dng").touch()
    assert len(contents(photos(), "train")) == 2
    assert "photo.dng" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["train/a/1.png", "train/b/1.png", "val/c/1.png"], "val/c"),
        (["a/1.png", "b/1.png", "hollow/"], "hollow"),
        (["only/1.png", "only/2.png"], "Found: only"),
        (["1.png", "2.png"], "--data.labels"),
        (["train/1.png", "test/1.png"], "--data.labels"),
        (["a/1.png", "b/1.png", "stray.png"], "stray.png"),
        (["train/a/1.png", "train/b/1.png", "dev/a/1.png"], "dev a split?"),
        (["images/1.jpg", "masks/1.png"], "segment"),
        (["train/images/1.jpg", "train/labels/1_mask.png", "val/images/1.jpg"], "segment"),
        (["train/a/1.png", "val/a/1.png", "valid/a/1.png"], "the same split"),
        (["wrapper/a/1.png", "wrapper/b/1.png"], "Is the root"),
        ([], "There is no folder"),
    ],
)
def test_layouts_that_need_a_message(paths, cause):
    for path in paths:
        Path("pics", path).mkdir(parents=True) if path.endswith("/") else make_image(f"pics/{path}")
    assert cause in refusal(f"fit {TINY} --data.root pics")


def test_identical_files_are_never_split_up():
    make_classes("pics", {"a": 10, "b": 10})
    for path in list(Path("pics").rglob("*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem}-copy"))
    for seed in range(4):
        val = contents(photos(split_seed=seed), "val")
        assert len(val) == 2 * len({name.replace("-copy", "") for name in val}) > 0


@pytest.mark.parametrize("copy", ["pics/train/b/copy.png", "pics/test/a/copy.png"])
def test_copies_that_disagree_get_one_line(copy):
    make_classes("pics/train", {"a": 3, "b": 3})
    make_classes("pics/test", {"a": 1, "b": 1})
    shutil.copy("pics/train/a/0.png", copy)
    out = run_cli(f"fit {TINY} --data.root pics --trainer.max_epochs 1")
    assert out.count("copy.png") == 1


def test_names_stay_exactly_as_written():
    names = ["1", "1e3", "2", "007", "10", "NA", "a [b]", "no", "が", "猫"]
    make_classes("写真 [1]", {unicodedata.normalize("NFD", name): 2 for name in names})
    run_cli(f"fit {TINY} --trainer.max_epochs 1 --data.root", "写真 [1]")
    run_cli("predict --output out.csv --input", "写真 [1]")
    assert table("out.csv")[0] == ["path", "label", *names]


def test_class_names_may_hold_the_words_train_and_test():
    make_classes("pics", {"steam train": 2, "test tube": 2, "bus": 2})
    assert photos().get_spec().classes == ["bus", "steam train", "test tube"]


@pytest.mark.parametrize(
    "intruder",
    [
        "a/masks/0.png",
        "a/0_mask.png",
        "a/@eaDir/0.png/THUMB.jpg",
        "#recycle/a/0.png",
        "runs/x/version_0/loss.png",
    ],
)
def test_masks_thumbnails_and_runs_are_neither_photos_nor_classes(intruder):
    make_classes("pics", {"a": 1, "b": 1})
    make_image(f"pics/{intruder}")
    assert contents(photos(), "train") == {"a/0.png": "a", "b/0.png": "b"}


def test_classes_may_be_called_mask():
    make_classes("pics", {"mask": 1, "no_mask": 1})
    assert len(contents(photos(), "train")) == 2


def test_notes_beside_train_and_links_in_circles_are_passed_over():
    make_classes("pics/train", {"a": 1, "b": 1})
    make_image("pics/notes/plot.png")
    for link, target in [("a/up", ".."), ("a/top", "../.."), ("a/loop", "loop"), ("loop", "loop")]:
        Path("pics/train", link).symlink_to(target)
    assert contents(photos(), "train") == {"train/a/0.png": "a", "train/b/0.png": "b"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf_8():
    odd = os.fsdecode(b"caf\xe9")
    make_classes("pics", {odd: 6, "b": 6})
    for path in list(Path("pics").rglob("*.png")):
        path.rename(path.with_stem(odd + path.stem))
    run_cli(f"fit {TINY} --data.root pics --pictures true")
    run_cli("validate")
    run_cli("predict --input pics --output out.csv")
    assert table("out.csv")[0][2:] == ["b", "caf\\xe9"]
