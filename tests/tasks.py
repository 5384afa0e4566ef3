"""Small made-up tasks, one for each kind of target, as a competition would hand them out."""

from pathlib import Path

import numpy as np
from helpers import TINY_NET
from PIL import Image

COLOURS = ["red", "green", "blue"]
PHOTOS = f"--config photos {TINY_NET} --data.root train --data.labels train.csv"
SEGMENT = "--config segment --net.backbone test_resnet --net.pretrained false --net.width 8"
SEGMENT += " --data.augment.crop 24 --data.batch_size 4"
FLAGS = {
    "classes": PHOTOS,
    "number": f"{PHOTOS} --data.label_column price,angle",
    "grade": PHOTOS,
    "mask": f"{SEGMENT} --data.root train",
}
TRUTH = {"classes": "test.csv", "number": "test.csv", "grade": "test.csv", "mask": "test_masks"}


def lines(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{row}\n" for row in rows), "utf-8")


def save(pixels, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels).clip(0, 255).astype(np.uint8)).save(path, **options)


def scene(number, size=(40, 56)):
    """A red box and a blue one on noise, and the class of each pixel."""
    rng = np.random.default_rng(number)
    mask = np.zeros(size, np.uint8)
    for value in (1, 2):
        top, left = rng.integers(0, size[0] - 14), rng.integers(0, size[1] - 18)
        mask[top : top + 14, left : left + 18] = value
    colours = np.array([[60, 60, 60], [220, 40, 40], [40, 40, 220]])
    return colours[mask] + rng.normal(0, 10, (*size, 3)), mask


def texture(number, path, tint=None):
    """Blotches of several sizes, as a stand-in for a photo."""
    rng = np.random.default_rng(number)
    layers = [Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)) for n in (4, 10, 24)]
    pixels = sum(np.asarray(each.resize((128, 96), Image.BICUBIC), float) for each in layers) / 3
    save(pixels if tint is None else 0.6 * pixels + 100 * np.eye(3)[tint], path)
    return path


def make_task(kind, count=60):
    """train/ and train.csv, and test/ with its answers."""
    for split, numbers in (("train", range(count)), ("test", range(1000, 1023))):
        rows = [{"classes": "id,tags", "number": "id,price,angle"}.get(kind, "id,severity")]
        for n in numbers:
            rng = np.random.default_rng(n)
            if kind == "mask":
                photo, mask = scene(n)
                save(photo, f"{split}/images/{n}.png" if split == "train" else f"test/{n}.png")
                save(mask * 100, f"train/masks/{n}_mask.png" if n < 1000 else f"test_masks/{n}.png")
                continue
            levels = rng.random(3)
            if kind == "classes":
                levels = np.array([(n % 7 + 1) >> bit & 1 for bit in range(3)])
                rows.append(f"{n},{' '.join(np.array(COLOURS)[levels > 0])}")
            elif kind == "number":
                rows.append(f"{n},{100_000 * levels[0]:.2f},{0.001 * levels[2]:.6f}")
            else:
                levels = np.full(3, n % 4 / 3)
                rows.append(f"{n},{n % 4 + 1}")
            save(30 + 190 * levels + rng.normal(0, 8, (32, 32, 3)), f"{split}/{n}.png")
        lines(f"{split}.csv", rows)
    return FLAGS[kind]


def make_pixel_table(path, count=60, first=0, labelled=True):
    """Lying stripes, standing stripes and dots."""
    rows = [",".join(["label"] * labelled + [f"pixel{n}" for n in range(144)])]
    for n in range(first, first + count):
        pixels = np.random.default_rng(n).integers(0, 30, (12, 12))
        pixels[[np.s_[::3], np.s_[:, ::3], np.s_[::3, ::3]][n % 3]] = 255
        rows.append(",".join(map(str, [n % 3] * labelled + pixels.ravel().tolist())))
    lines(path, rows)
