from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import refusal, run_cli, table
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageFilter
from tasks import SEGMENT, lines, make_task, save, scene

from project.data.augment import Augment
from project.data.masked import MaskedPhotos
from project.data.targets import Masks
from project.errors import UserError
from project.files import masks, runlengths
from project.nets.segmenter import Segmenter
from project.reports import masks as report

FIT = f"fit {SEGMENT} --pictures false --data.root"
PALETTE = [0, 0, 0, 9, 9, 9, 128, 0, 0, 0, 128, 0]


def with_palette(mask):
    picture = Image.fromarray(np.array([0, 3, 2], np.uint8)[mask])
    picture.putpalette(PALETTE)
    return picture


def as_levels(*levels):
    return lambda mask: Image.fromarray(np.array(levels, np.uint8)[mask])


FORMS = {
    "numbers": as_levels(0, 1, 2),
    "trimap": as_levels(1, 2, 3),
    "void": as_levels(0, 1, 255),
    "white": as_levels(0, 255, 255),
    "one bit": lambda mask: Image.fromarray(mask > 0),
    "colours": as_levels([0, 0, 0], [0, 176, 0], [255, 0, 0]),
    "palette": with_palette,
}


def loaded(draw, ending="png", **options):
    for n in range(8):
        photo, mask = scene(n)
        save(photo, f"set/images/{n}.jpg")
        Path("set/masks").mkdir(exist_ok=True)
        draw(mask).save(f"set/masks/{n}.{ending}", **options)
    data = MaskedPhotos("set", val_fraction=0)
    return data.get_spec(), data.fetch("train", torch.arange(8)).targets.numpy()


@pytest.mark.parametrize("form", FORMS)
def test_a_mask_comes_back_in_the_users_own_values(form):
    spec, numbers = loaded(FORMS[form])
    own = FORMS[form](scene(0)[1])
    own = own.convert("L") if own.mode == "1" else own
    written = masks.as_picture(numbers[0], spec.labels, spec.form["indices"])
    assert written.mode == own.mode
    assert np.array_equal(written, own)
    assert np.array_equal(written.convert("RGB"), own.convert("RGB"))


@pytest.mark.parametrize("form", ["white", "colours"])
@pytest.mark.parametrize("damage", ["blur", "jpeg"])
def test_stray_values_on_edges_are_no_classes(form, damage):
    def blurred(mask):
        return FORMS[form](mask).filter(ImageFilter.GaussianBlur(0.8))

    spec, numbers = loaded(blurred) if damage == "blur" else loaded(FORMS[form], "jpg", quality=90)
    true = np.stack([scene(n)[1] for n in range(8)]).clip(0, 1 if form == "white" else 2)
    assert len(spec.labels) == true.max() + 1
    assert (numbers == true).mean() > 0.98


def test_a_line_one_pixel_wide_is_a_class():
    spec, numbers = loaded(lambda mask: Image.fromarray(255 * np.eye(*mask.shape, dtype=np.uint8)))
    assert spec.labels == ["0", "255"]
    assert numbers[0].sum() == 40


@pytest.mark.parametrize(
    ("image", "mask", "flags"),
    [
        ("set/{}.jpg", "set/{}_mask.png", {}),
        ("set/imgs/{}.jpg", "set/annotations/trimaps/{}.png", {}),
        ("set/a_0{}.jpg", "other/a_0{}_mask.gif", {"masks": "other"}),
        ("set/{}.jpg", "other/{}_manual1.png", {"masks": "other"}),
        ("set/case{}/images/0.jpg", "set/case{}/masks/0.png", {}),
    ],
)
def test_masks_are_paired_by_name(image, mask, flags):
    for n in range(4):
        save(scene(n)[0], image.format(n))
        save(scene(n)[1], mask.format(n))
    data = MaskedPhotos("set", val_fraction=0, **flags)
    assert np.array_equal(data.fetch("train", torch.arange(4))[1], [scene(n)[1] for n in range(4)])


def test_broken_pairs_are_listed_before_training():
    make_task("mask", 8)
    for n in (1, 2):
        Path(f"train/masks/{n}_mask.png").rename(f"{n}.png")
    message = refusal(f"{FIT} train")
    assert "1.png has no mask" in message and "2.png has no mask" in message
    save(np.zeros((9, 9)), "train/masks/1_mask.png")
    Path("train/masks/2_mask.png").write_bytes(Path("2.png").read_bytes()[:60])
    message = refusal(f"{FIT} train")
    assert "1_mask.png: is 9 x 9, but 1.png is 56 x 40" in message and "2_mask.png" in message
    assert not Path("runs").exists()


CHANGES = {"flip": True, "shift": 5, "zoom": 0.5, "rotate": 40, "crop": 24}
CHANGES |= {"brightness": 0.1, "contrast": 0.2, "saturation": 0.2}
CHANGES |= {"vertical_flip": True, "quarter_turns": True}
NAMES = [field.name for field in fields(Augment) if field.name not in ("mixup", "cutmix", "grow")]


@pytest.mark.parametrize("names", [*([name] for name in NAMES), NAMES])
def test_a_mask_stays_on_its_object(names):
    make_task("mask", 16)
    augment = Augment(**{name: CHANGES[name] for name in names})
    data = MaskedPhotos("train", augment=augment, val_fraction=0, batch_size=16, image_size=48)
    images, targets = next(iter(data.train_dataloader()))
    red, _, blue = images.unbind(1)
    seen = (red - blue > 0.25) + 2 * (blue - red > 0.25)
    assert (seen == targets).float().mean() > 0.97
    plain = data.fetch("train", data.train_dataloader().shuffled(0)[0]).images
    assert plain.shape != images.shape or not torch.equal(plain, images)


def test_a_mask_shrinks_with_its_image_and_is_never_mixed():
    photo, mask = map(torch.from_numpy, scene(0))
    batch = photo.permute(2, 0, 1)[None].float() / 255, mask[None], Masks(), torch.zeros(1), 0, 0
    images, targets = Augment(grow=(0.5, 1))(*batch)
    assert targets.shape == (1, 20, 28)
    assert ((images[:, 0] > 0.55) == (targets == 1)).float().mean() > 0.96
    with pytest.raises(UserError, match="Masks take no mixup"):
        Augment(cutmix=1)(*batch)


def test_a_transform_that_would_leave_the_mask_behind_is_refused():
    make_task("mask", 8)
    flip = "--data.train_transform torchvision.transforms.RandomHorizontalFlip"
    assert "--data.augment" in refusal(f"{FIT} train {flip}")


@settings(derandomize=True, deadline=None, database=None)
@given(mask=arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)))
def test_run_lengths_survive_a_round_trip(mask):
    for order in ("column", "row"):
        assert np.array_equal(
            runlengths.decode(runlengths.encode(mask, order), *mask.shape, order), mask
        )


def test_run_lengths_count_from_1():
    mask = np.array([[1, 1, 0], [0, 1, 0]])
    assert runlengths.encode(mask, "column") == "1 1 3 2"
    assert runlengths.encode(mask, "row") == "1 2 5 1"


TABLES = {
    "one class": ("img,rle_mask", lambda n, c: f"{n}.png"),
    "a column of classes": ("ImageId,ClassId,EncodedPixels", lambda n, c: f"{n}.png,{c}"),
    "the class in the id": ("ImageId_ClassId,EncodedPixels", lambda n, c: f"{n}.png_{c}"),
}


@pytest.mark.parametrize(("form", "order"), zip(TABLES, ["row", "column", "column"], strict=True))
def test_from_run_lengths_to_a_submission(form, order):
    make_task("mask", 30)
    header, start = TABLES[form]
    pairs = [(n, c) for n in range(30) for c in (1, 2)]
    rows = [f"{start(n, c)},{runlengths.encode(scene(n)[1] == c, order)}" for n, c in pairs]
    lines("train.csv", [header, *rows])
    line = f"{FIT} train/images --data.labels train.csv"
    if order == "row":
        assert "--data.run_order row" in refusal(line)
    run_cli(f"{line} --data.run_order {order} --trainer.max_epochs 5")
    asked = [(1001, 2), (1000, 1)] + [(1001, 1)] * (form != "one class")
    lines("sample.csv", [header, *(f"{start(n, c)},1 1" for n, c in asked)])
    run_cli("predict --input test --sample sample.csv --output out.csv")
    for (n, c), row in zip(asked, table("out.csv")[1:], strict=True):
        true = scene(n)[1] > 0 if form == "one class" else scene(n)[1] == c
        assert (runlengths.decode(row[-1], 40, 56, order) == true).mean() > 0.96


def test_bad_run_lengths_are_listed():
    make_task("mask", 4)
    lines("train.csv", ["id,rle", "0,1 5", "1,2230 50", "2,1 2 3", "3,"])
    message = refusal(f"{FIT} train/images --data.labels train.csv")
    assert "row 3: 1.png has runs outside" in message and "row 4: 2.png has no pairs" in message


def test_a_prediction_has_its_inputs_size():
    make_task("mask", 30)
    run_cli(f"{FIT} train --trainer.max_epochs 5")
    photo, mask = scene(77)
    save(photo.repeat(3, 0).repeat(2, 1), "new/big.jpg")
    run_cli("predict --input new --output out")
    assert (
        np.asarray(Image.open("out/big.png")) == 100 * mask.repeat(3, 0).repeat(2, 1)
    ).mean() > 0.95
    assert "only as .png" in refusal("predict --input new/big.jpg --output big.jpg")


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit"])
def test_any_encoder_gives_a_map_of_any_size_and_has_no_idle_weights(name):
    net = Segmenter(3, name, pretrained=False)
    scores = net(torch.rand(2, 3, 37, 50))
    assert scores.shape == (2, 3, 37, 50)
    scores.sum().backward()
    assert [name for name, weight in net.named_parameters() if weight.grad is None] == []


def test_a_frozen_encoder_from_an_earlier_run_stays_as_it_was():
    make_task("mask", 8)
    run_cli(f"{FIT} train --trainer.max_epochs 1")
    run_cli(
        f"{FIT} train --trainer.max_epochs 1 --net.frozen true --net.weights runs/segment/version_0"
    )
    old, new = (
        torch.load(f"runs/segment/version_{n}/checkpoints/best.ckpt")["state_dict"] for n in (0, 1)
    )
    assert {key.split(".")[1] for key in old if not old[key].equal(new[key])} == {
        "narrow",
        "mix",
        "head",
    }


def test_a_placeholder_class_gets_a_row_for_each_and_predict_takes_the_order():
    make_task("mask", 30)
    run_cli(f"{FIT} train --trainer.max_epochs 5")
    lines("sample.csv", ["ImageId,EncodedPixels,ClassId", "1000.png,1 2240,0"])
    run_cli("predict --input test --sample sample.csv --output out.csv --data.run_order row")
    for number, (_, runs, name) in zip((1, 2), table("out.csv")[1:], strict=True):
        assert name == str(100 * number)
        assert (runlengths.decode(runs, 40, 56, "row") == (scene(1000)[1] == number)).mean() > 0.96


def test_images_without_run_lengths_can_be_empty_and_two_ways_of_marking_are_refused():
    make_task("mask", 4)
    lines("train.csv", ["id,rle", "0,1 5", "1,3 5"])
    for unlisted, count in (("skip", 2), ("empty", 4)):
        data = MaskedPhotos("train/images", labels="train.csv", unlisted=unlisted)
        assert len(data.found["train"]) == count
    for n in range(4):
        save((scene(n)[1] > 0) * [1, 255][n % 2], f"train/masks/{n}_mask.png")
    assert "marks with 1" in refusal(f"{FIT} train")


def test_predicted_masks_never_land_among_the_training_images():
    make_task("mask", 8)
    run_cli(f"{FIT} train --trainer.max_epochs 1")
    assert "taken for your images" in refusal("predict --input test --output train/predicted")
    assert not Path("train/predicted").exists()
    Path("runs/segment/version_0/checkpoints/best.ckpt").rename("model.ckpt")
    save(scene(0)[1], "predictions/1000.png")
    assert "overwritten" in refusal("predict --input test --ckpt_path model.ckpt")


def test_a_crossval_shows_each_worst_mask_as_its_own_fold_predicted_it(monkeypatch):
    drawn, draw_all = [], report.draw_all

    def spy(scores, classes, labels, show, files):
        shown = {}
        figures = draw_all(scores, classes, labels, lambda n: shown.setdefault(n, show(n)), files)
        drawn.append(shown)
        return figures

    monkeypatch.setattr(report, "draw_all", spy)
    run_cli(f"crossval {make_task('mask', 24)} --folds 2 --trainer.max_epochs 1")
    first, second, pooled = drawn
    assert len(pooled) == 6
    assert all(pooled[n][2].equal((first | second)[n][2]) for n in pooled)
    assert Path("runs/segment/crossval_0/report/mistakes.png").exists()


def test_colour_masks_are_drawn_in_their_own_colours():
    photo, mask = torch.zeros(1, 3, 1, 2), torch.tensor([[[0, 1]]])
    tinted = report.overlaid(photo, mask, ["#000000", "#00ff00"])[0, :, 0].T
    assert (tinted > 0).tolist() == [[False] * 3, [False, True, False]]
