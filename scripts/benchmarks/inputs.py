"""Inputs that the benchmark makes from the real data sets."""

import csv
import random
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def coffee_folders(coffee, column):
    """The leaves in class folders, as the peers need them."""
    for split, table in (("train", "train.csv"), ("test", "answers.csv")):
        for row in rows_of(coffee / table):
            place = Path(column, split, row[column])
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(coffee / split / f"{row['id']}.jpg", place)
    return Path(column)


def planted(source, strangers, folder):
    """With 5% of the labels swapped, 100 altered copies and 10 strangers. Gives their names."""
    dice, paths = random.Random(1), sorted(source.glob("*/*/*.jpg"))
    classes = sorted({path.parent.name for path in paths})
    chosen = dice.sample(paths, len(paths) // 20 + 100)
    swapped = set(chosen[100:])
    for path in paths:
        others = [name for name in classes if name != path.parent.name]
        place = folder / (dice.choice(others) if path in swapped else path.parent.name)
        place.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, place)

    def cropped(image):
        share = dice.uniform(0.85, 0.96)
        x, y = (dice.uniform(0, 1 - share) * side for side in image.size)
        return image.crop((x, y, x + share * image.width, y + share * image.height))

    changes = [
        lambda image: image,
        lambda image: ImageOps.scale(image, dice.uniform(0.3, 0.7)),
        lambda image: ImageEnhance.Brightness(image).enhance(dice.choice([0.75, 1.15, 1.3])),
        cropped,
        ImageOps.mirror,
    ]
    for number, path in enumerate(chosen[:100]):
        image = Image.open(path)
        for change in [changes[number % 5]] if number < 75 else dice.sample(changes, 3):
            image = change(image)
        image.save(
            folder / path.parent.name / f"copy{number}.jpg", quality=dice.choice([35, 60, 85])
        )
    for number in range(10):
        image = strangers[number][0].resize((256, 256))
        image.save(folder / dice.choice(classes) / f"stranger{number}.jpg")
    return {
        "wrong_label": {path.name for path in swapped},
        "duplicate": {f"copy{number}.jpg" for number in range(100)},
        "outlier": {f"stranger{number}.jpg" for number in range(10)},
    }


def made_up_photos(folder, count, classes, size=(320, 240), start=0):
    rng = np.random.default_rng(start)
    for number in range(start, start + count):
        path = Path(f"{folder}/{number % classes}/{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize(size).save(path)
    return folder


def repeated_masks(source, folder, times):
    """Bytes after a file's end make each repeat a file of its own to the cache."""
    for path in source.glob("*/*"):
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        for number in range(times):
            content = path.read_bytes() + bytes(number)
            (folder / path.parent.name / f"{number}x{path.name}").write_bytes(content)
    return folder
