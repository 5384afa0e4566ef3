"""Finding images, and reading classes and splits from folder names."""

import os
import re
import unicodedata
from pathlib import Path

from project.console import say
from project.errors import UserError, require, require_none
from project.files.decode import EXTENSIONS

SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
SPLIT_NAMES |= {"training": "train", "testing": "test"}
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini"}

Labelled = dict[Path, str]


def nfc(text: str) -> str:
    """macOS writes が as two characters, and tables as one."""
    return unicodedata.normalize("NFC", text)


def natural(text: object) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10."""
    parts = re.split(r"([0-9]+)", nfc(str(text)))
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], str(text)


def entries(folder: Path) -> list[os.DirEntry]:
    try:
        found = [
            e for e in os.scandir(folder) if e.name[0] != "." and e.name.lower() not in CLUTTER
        ]
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return sorted(found, key=lambda entry: natural(entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder) if entry.is_dir()]


def is_image(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS


def walk(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Every file at any depth. Links are followed, except back up the tree."""
    if (real := folder.resolve()) in above:
        return []
    return [
        path
        for entry in entries(folder)
        for path in (walk(Path(entry), (*above, real)) if entry.is_dir() else [Path(entry)])
    ]


def find_images(folder: Path) -> list[Path]:
    files = walk(folder)
    if others := [p for p in files if not is_image(p) and p.suffix not in (".csv", ".tsv")]:
        say(f"Skipping {len(others):,} file(s) without an image extension, such as {others[0]}")
    return [path for path in files if is_image(path)]


def read_layout(root: Path) -> dict[str, Labelled]:
    """The labelled images of each split under ROOT/CLASS/ or ROOT/train/CLASS/."""
    splits, classes = split_folders(root)
    if "train" in splits:
        strays = [str(folder) for folder in classes if any(map(is_image, walk(folder)))]
        require_none(strays, f"Beside {splits['train']}, these are neither a split nor a class:")
        found = {"train": read_classes(splits["train"], subfolders(splits["train"]))}
    else:
        wraps = len(classes) == 1 and subfolders(classes[0])
        require(not wraps, f"{root} has only one folder. Is the root {wraps and classes[0]}?")
        found = {"train": read_classes(root, classes)}

    known = set(found["train"].values())
    for split in sorted(splits.keys() - {"train"}):
        folders = [f for f in subfolders(splits[split]) if any(map(is_image, walk(f)))]
        unknown = [str(folder) for folder in folders if known and nfc(folder.name) not in known]
        if split == "test" and len(unknown) == len(folders) <= 1:
            say(f"{splits[split]} has no class folders, so it is left for predict")
            continue  # its images are loose, or in one folder such as test/unknown/
        require_none(unknown, "These classes have no training images:")
        found[split] = read_classes(splits[split], folders)
    return found


def split_in(name: str) -> str | None:
    words = re.findall("[a-z]+", name.lower())
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def split_folders(root: Path) -> tuple[dict[str, Path], list[Path]]:
    splits: dict[str, Path] = {}
    classes = []
    # Training/ beside Testing/, or seg_train/ beside seg_test/, are splits too.
    guesses = {folder: split_in(folder.name) for folder in subfolders(root)}
    trains = any(guess == "train" and subfolders(folder) for folder, guess in guesses.items())
    is_divided = trains and len(set(guesses.values()) - {None}) > 1
    for folder in guesses:
        split = guesses[folder] if is_divided else SPLIT_NAMES.get(folder.name.lower())
        # With no folders inside, "train" is a vehicle and "valid" a verdict.
        if split and (
            subfolders(folder) or (split == "test" and (is_divided or folder.name.lower() == split))
        ):
            require(split not in splits, f"{splits.get(split)} and {folder} are the same split.")
            splits[split] = folder
        else:
            classes.append(folder)
    require(
        not classes or any(folder.name.lower() not in SPLIT_NAMES for folder in classes),
        f"{classes and classes[0]} has no class folders. Name a label table with --data.labels.",
    )
    return splits, classes


def read_classes(parent: Path, folders: list[Path]) -> Labelled:
    loose = [entry.path for entry in entries(parent) if is_image(Path(entry)) and entry.is_file()]
    require(
        folders or not loose,
        f"{parent} has images but no class folders. Name a label table with --data.labels "
        "or, for a task without labels, add --data UnlabelledPhotos.",
    )
    require_none(loose, "These images are in no class folder:")
    images = {folder: find_images(folder) for folder in folders}
    require_none([str(f) for f in folders if not images[f]], "These classes have no images:")
    return {path: nfc(folder.name) for folder in folders for path in images[folder]}
