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
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "lost+found"}
CLUTTER |= {"@eadir", "@recycle", "#recycle", "#snapshot", "$recycle.bin"}  # a NAS's, or Windows's
TABLES = (".csv", ".tsv", ".jsonl")
MASKS = r"(?i)(\w+_)?(masks?|labels?|annotations?|segmentations?|ground.?truth|gt|trimaps?)"
MASK_ENDING = r"(?i)[_-](mask|seg|segmentation|gt)(_\d+)?$"


def nfc(text: str) -> str:
    """macOS writes が as two characters, and tables as one. Stray bytes show as \\xff."""
    if text.isascii():
        return text
    readable = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", readable)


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
    return [Path(entry) for entry in entries(folder) if is_folder(entry)]


def innermost(folder: Path) -> Path:
    """Unzipping often leaves a folder inside another of the same name."""
    is_doubled = [each.name for each in subfolders(folder)] == [folder.name]
    is_alone = is_doubled and not any(is_image(Path(entry)) for entry in entries(folder))
    return innermost(folder / folder.name) if is_alone else folder


def is_folder(entry: os.DirEntry) -> bool:
    """Not a link back up the tree, and not the template's own runs/."""
    if entry.is_symlink():
        here = Path(entry).parent.resolve()
        return os.path.isdir(entry) and not here.is_relative_to(os.path.realpath(entry))
    return entry.is_dir() and not (entry.name == "runs" and any(Path(entry).glob("*/*_0")))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS


def walk(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Every file at any depth. Links are followed, except back up the tree."""
    if (real := folder.resolve()) in above:
        return []
    return [
        path
        for entry in entries(folder)
        for path in (walk(Path(entry), (*above, real)) if is_folder(entry) else [Path(entry)])
    ]


def find_images(folder: Path) -> list[Path]:
    files = walk(folder)
    if others := [p for p in files if not is_image(p) and p.suffix not in TABLES]:
        say(f"Skipping {len(others):,} file(s) without an image extension, such as {others[0]}")
    images = [path for path in files if is_image(path)]
    if masks := masks_among(images, folder):
        say(f"Skipping {len(masks):,} mask(s), such as {min(masks)}")
    return [path for path in images if path not in masks]


def relative_names(paths: list[Path], root: Path) -> list[str]:
    start = f"{root}{os.sep}"
    names = (
        str(p)[len(start) :] if str(p).startswith(start) else os.path.relpath(p, root)
        for p in paths
    )
    return list(map(nfc, names))


def masks_among(paths: list[Path], top: Path) -> set[Path]:
    """Those named like a photo, but with _mask, or in a folder like masks/ beside images/."""
    if not any(re.search(r"(?i)mask|label|annot|segm|truth|gt|trimap", str(p)) for p in paths):
        return set()
    found, photos = set(), {(path.parent, path.stem) for path in paths}
    for path in paths:
        stem = re.sub(MASK_ENDING, "", path.stem)
        homes = [path.parent] if stem != path.stem else []
        if path.parent != top and re.fullmatch(MASKS, path.parent.name):
            above = path.parent.parent
            homes += [above / name for name in ("", "images", "Images", "image", "imgs", "img")]
        if any((home, stem) in photos for home in homes):
            found.add(path)
    return found


def read_layout(root: Path) -> dict[str, dict[Path, str]]:
    """The labelled images of each split under ROOT/CLASS/ or ROOT/train/CLASS/."""
    root = innermost(root)
    splits, classes = split_folders(root)
    if "train" in splits:
        names = {folder.name for folder in subfolders(splits["train"])}
        for stray in (folder for folder in classes if any(map(is_image, walk(folder)))):
            has_classes = names & {folder.name for folder in (stray, *subfolders(stray))}
            require(not has_classes, f"Is {stray} a split? Call it val or test, or move it away.")
            say(f"Skipping {stray}, which is neither a split nor a class")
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


def unlabelled_test(root: Path) -> Path | None:
    """ROOT/test, if its images lie loose."""
    tests = (innermost(each) for each in subfolders(root) if each.name.lower() == "test")
    return next((each for each in tests if any(is_image(Path(x)) for x in entries(each))), None)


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
        is_test = split == "test" and (is_divided or folder.name.lower() == split)
        if split and (subfolders(folder) or is_test):
            require(split not in splits, f"{splits.get(split)} and {folder} are the same split.")
            splits[split] = innermost(folder)
        else:
            classes.append(folder)
    require(
        not classes or any(folder.name.lower() not in SPLIT_NAMES for folder in classes),
        f"{classes and classes[0]} has no class folders. Name a label table with --data.labels, "
        "or labels in the file names with --data.label_pattern.",
    )
    return splits, classes


def read_classes(parent: Path, folders: list[Path]) -> dict[Path, str]:
    loose = [entry.path for entry in entries(parent) if is_image(Path(entry)) and entry.is_file()]
    require(
        folders or not loose,
        f"{parent} has images but no class folders. Name a label table with --data.labels. "
        "For labels in the names, as in cat.1.jpg, add --data.label_pattern '^([a-z]+)'. "
        "For a task without labels, add --data UnlabelledPhotos.",
    )
    require_none(loose, "These images are in no class folder:")
    images = {folder: find_images(folder) for folder in folders}
    masks = masks_among([path for paths in images.values() for path in paths], parent)
    require(
        not masks,
        f"{parent} holds images and their masks, such as {min(masks, default='')}, "
        "and not classes. Use --config segment.",
    )
    require_none([str(f) for f in folders if not images[f]], "These classes have no images:")
    return {path: nfc(folder.name) for folder in folders for path in images[folder]}
