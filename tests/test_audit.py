import shutil
from pathlib import Path

import pytest
import torch
from helpers import TINY, TINY_NET, make_classes, make_image, refusal, run_cli, table
from PIL import Image, ImageOps
from tasks import lines, make_pixel_table, make_task, texture

from project import audit, load
from project.data.pixels import Pixels

AUDIT = f"audit {TINY_NET} --data.image_size 64 --output found"


def findings():
    header, *rows = table("found/audit.csv")
    assert header == ["path", "finding", "other", "detail"]
    return [tuple(Path(cell).as_posix() if cell else "" for cell in row[:3]) for row in rows]


def make_photos(folder, numbers):
    for n in numbers:
        texture(n, f"{folder}/{['red', 'green', 'blue'][n % 3]}/{n}.png", tint=n % 3)


def test_each_kind_of_finding_and_leaving_them_out():
    make_photos("set/train", range(90))
    make_photos("set/test", range(100, 112))
    Path("set/train/red/3.png").rename("set/train/blue/3.png")
    ImageOps.mirror(Image.open("set/test/green/100.png")).save("set/train/green/=leak.jpg")
    shutil.copy("set/train/red/6.png", "set/train/red/twin.png")
    Image.new("RGB", (50, 50), "white").save("set/train/red/blank.png")
    for name in ("cut", "cut2"):
        Path(f"set/train/red/{name}.png").write_bytes(Path("set/train/red/0.png").read_bytes()[:99])
    stripes = (torch.arange(64) // 4 % 2 * 255).byte().expand(64, 64)
    Image.fromarray(stripes.numpy()).save("set/train/red/odd.png")
    before = {path: path.read_bytes() for path in Path("set").rglob("*.*")}

    seeing = "--net.backbone resnet18.a1_in1k --net.pretrained true"  # to a random net all is alike
    assert "look like" in run_cli(f"{AUDIT} {seeing} --data.root set")
    assert sorted(findings()) == [
        ("set/train/blue/3.png", "wrong_label", "red"),
        ("set/train/green/=leak.jpg", "duplicate", "set/test/green/100.png"),
        ("set/train/red/blank.png", "unusable", ""),
        ("set/train/red/cut.png", "unusable", ""),
        ("set/train/red/cut2.png", "unusable", ""),
        ("set/train/red/odd.png", "outlier", ""),
        ("set/train/red/twin.png", "duplicate", "set/train/red/6.png"),
    ]
    assert {path.stem for path in Path("found").glob("*.png")} == {row[1] for row in findings()}
    assert before == {path: path.read_bytes() for path in Path("set").rglob("*.*")}
    run_cli(f"{AUDIT} --data.root set")  # it may replace its own sheets

    run_cli(f"fit {TINY} --data.root set --data.exclude found/audit.csv")
    lines("found/audit.csv", ["path,finding"])  # the run remembers
    data = load("runs/photos/version_0").jobs[0].data
    assert (len(data.images("train")) + len(data.images("val")), len(data.images("test"))) == (
        89,
        12,
    )


def test_a_test_set_that_looks_different():
    make_photos("train", range(60))
    for n in range(20):
        Image.open(texture(200 + n, f"test/{n}.png", tint=n % 3)).convert("L").save(f"test/{n}.png")
    assert "look different" in run_cli(f"{AUDIT} --data.root train --input test")
    assert Path("found/test_set.png").exists()


@pytest.mark.parametrize(
    ("kind", "cell"), [("classes", "blue"), ("number", "900000,0"), ("grade", "4")]
)
def test_a_wrong_label_of_each_kind(kind, cell):
    flags = make_task(kind, 140)
    lines(
        "train.csv", [f"0,{cell}" if row[0] == "0" else ",".join(row) for row in table("train.csv")]
    )
    run_cli(f"audit {flags} --output found")
    wrong = [row for row in findings() if row[1] == "wrong_label"]
    assert wrong[0][0] == "train/0.png" and len(wrong) < 8
    assert all(other for _, _, other in wrong)
    assert kind == "number" or wrong[0][2] == {"classes": "red", "grade": "1"}[kind]


def test_masks_pixels_and_python():
    make_task("mask", 12)
    shutil.copy("train/images/0.png", "train/images/99.png")
    shutil.copy("train/masks/0_mask.png", "train/masks/99_mask.png")
    printed = run_cli(f"{AUDIT} --config segment --data.root train")
    assert "Labels were not checked" in printed
    assert ("train/images/99.png", "duplicate", "train/images/0.png") in findings()

    make_pixel_table("train.csv", 30)
    lines("train.csv", [*map(",".join, table("train.csv")), "0" + ",9" * 144])
    found = audit(Pixels(Path("train.csv")), backbone="resnet18.a1_in1k").findings
    assert (found[0].path, found[0].finding) == ("row 32", "unusable")
    assert (
        len(Pixels(Path("train.csv"), exclude="runs/audit/version_0/audit.csv").found["train"]) < 31
    )


def test_a_list_never_takes_a_namesake_and_sheets_never_join_the_images():
    make_classes("train", {"red": 4, "blue": 4})
    make_image("test/red/0.png")
    lines("list.txt", ["test/red/0.png", "blue/1.png", "train/red/2"])
    assert "Leaving out 2 " in run_cli(f"fit {TINY} --data.root train --data.exclude list.txt")
    lines("list.txt", ["1.png", "lost.png", "train/red/2.jpg"])
    message = refusal(f"fit {TINY} --data.root train --data.exclude list.txt")
    assert "1.png fits 2" in message and "lost.png fits 0" in message and "2.jpg fits" in message
    assert "taken for your images" in refusal(f"{AUDIT} --data.root train --output train/found")


def test_a_runs_features_and_export(photos_run):
    run = load(photos_run)
    features = run.features("pics")
    assert features.shape == (24, run.net.own_width)
    centred = features - features.mean(0)
    closest = torch.cdist(centred, centred).fill_diagonal_(9e9).argmin(1)
    assert (closest // 8).tolist() == [0] * 8 + [1] * 8 + [2] * 8
    assert run.export("a.onnx").stat().st_size > 1000


def test_of_two_copies_the_larger_and_the_rightly_labelled_one_is_kept():
    make_photos("set", range(90))
    Image.open("set/red/3.png").resize((80, 60)).save("set/red/0_small.png")
    Image.open("set/red/6.png").resize((256, 192)).save("set/blue/0_large.png")
    run_cli(f"{AUDIT} --data.root set")
    assert sorted(findings()) == [
        ("set/blue/0_large.png", "duplicate", "set/red/6.png"),
        ("set/blue/0_large.png", "wrong_label", "red"),
        ("set/red/0_small.png", "duplicate", "set/red/3.png"),
    ]


def test_an_edited_table_is_never_overwritten_and_a_deleted_file_may_stay_on_it():
    make_photos("set", range(12))
    for name in ("a", "b"):
        Path(f"set/red/{name}.png").write_text(name)
    run_cli(f"{AUDIT} --data.root set")
    Path("set/red/a.png").unlink()
    assert "Leaving out 1 " in run_cli(f"fit {TINY} --data.root set --data.exclude found/audit.csv")
    lines("found/audit.csv", ["path,finding"])
    assert "has been edited" in refusal(f"{AUDIT} --data.root set")
    assert table("found/audit.csv") == [["path", "finding"]]
