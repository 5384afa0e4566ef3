"""Finding each image's mask: a file that is named like it, or rows of run lengths."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from project.console import say
from project.errors import UserError, require, require_none
from project.files import runlengths
from project.files.archives import unpacked
from project.files.cache import stamp
from project.files.cells import Labels
from project.files.columns import Matched, Reading, groups_and_folds, note_columns
from project.files.decode import upright_size
from project.files.folders import (
    MASK_ENDING,
    MASKS,
    find_images,
    is_image,
    natural,
    nfc,
    split_in,
    walk,
)
from project.files.labels import read_matched, splits_by_folder
from project.files.masks import Mask, open_mask
from project.files.rows import Row
from project.files.runlengths import Order
from project.files.tables import Table

CLASS_IN_ID = re.compile(r"(?<=\.[a-z]{3})_([^/]+)$")  # as in 0002cc93b.jpg_1


def find_masks(
    root: Path, masks: Path | None, table: Path | None, how: Reading, order: Order, trained: dict
) -> Labels:
    """Beside mask files, a table gives only groups and folds. `trained` is a model's form."""
    table = table and unpacked(table, how.encoding)
    has_notes = how.group_column or how.fold_column
    require(table or not has_notes, "A column needs --data.labels.")
    if table and not masks:
        return from_run_lengths(table, root, how, order, trained.get("run_classes", []))
    require(has_notes or not table, "Give --data.masks, or run lengths in --data.labels, not both.")
    labels = from_files(root, masks and unpacked(masks, how.encoding))
    if table:
        labels.groups, labels.folds = groups_and_folds(*all_matched(table, root, how), how)
    return labels if how.keep_split else replace(labels, splits={})


def all_matched(path: Path, root: Path, how: Reading) -> tuple[Table, Matched]:
    table, matched = read_matched(path, root, how)
    require_none(table.unmatched, f"{path} does not match the images in {root}:")
    return table, matched


def values_of_runs(labels: Labels) -> list[str]:
    """Run lengths are drawn with 1 for the first class."""
    classes = labels.form.get("run_classes", [])
    return [str(number) for number in range(len(classes) + 1) if classes]


def from_files(root: Path, mask_root: Path | None) -> Labels:
    files = [path for path in walk(root) if is_image(path)]
    masks = [path for path in walk(mask_root) if is_image(path)] if mask_root else []
    if mask_root in (None, root):
        named = {path: path.relative_to(root).parts[:-1] for path in files}
        masks = [p for p in files if any(re.fullmatch(MASKS, folder) for folder in named[p])]
        masks = masks or [path for path in files if re.search(MASK_ENDING, path.stem)]
    remedy = "Name their folder with --data.masks, or a table of run lengths with --data.labels."
    require(masks, f"There are no masks in {mask_root or root}. {remedy}")
    images = sorted(set(files) - set(masks), key=natural)
    require(images, f"There are no images in {root}, only masks.")

    by_name = defaultdict(list)
    for mask in masks:
        for name in {mask.stem, re.sub(MASK_ENDING, "", mask.stem), mask.stem.rpartition("_")[0]}:
            by_name[nfc(name)].append(mask)
    splits, pairs, problems = splits_by_folder(images, root), {}, []
    for image in images:
        found = closest(image, by_name[nfc(image.stem)], root, mask_root or root)
        if len(found) == 1:
            mask = found[0]
            pairs[image] = Mask(str(mask), stamp(mask) + stamp(image), partial(open_mask, mask))
        elif found or splits.get(image) != "test":
            choices = f"could go with {' or '.join(map(str, found))}" if found else "has no mask"
            problems.append(f"{image} {choices}")
    require_none(problems, "Each image needs one mask, named like it:")
    used = {mask.name for mask in pairs.values()}
    require(len(used) == len(pairs), f"Two images in {root} have one name, and so one mask.")
    if unused := [mask for mask in masks if str(mask) not in used]:
        say(f"Skipping {len(unused):,} mask(s) without an image, such as {unused[0]}")
    return Labels(pairs, "mask", splits=splits)


def closest(image: Path, masks: list[Path], root: Path, mask_root: Path) -> list[Path]:
    """Those that share the most with its path. One of another split never counts."""
    folders = set(image.relative_to(root).parts[:-1])
    splits = set(map(split_in, folders)) - {None}
    ranks: dict[Path, tuple[int, bool]] = {}
    for mask in masks:
        theirs = set(mask.relative_to(mask_root).parts[:-1])
        if not splits or set(map(split_in, theirs)) - {None} <= splits:
            is_exact = nfc(re.sub(MASK_ENDING, "", mask.stem)) == nfc(image.stem)
            is_other_images = not is_exact and mask.stem.rpartition("_")[2].isdigit()
            ranks |= {} if is_other_images else {mask: (len(folders & theirs), is_exact)}
    return [mask for mask, rank in ranks.items() if rank == max(ranks.values())]


def from_run_lengths(
    path: Path, root: Path, how: Reading, order: Order, known: list[str]
) -> Labels:
    """An image may have several rows. `known` are a trained model's classes."""
    table, matched = all_matched(path, root, how)
    runs, classes = run_length_columns(table, note_columns(table, how))
    require(any(row[runs] not in runlengths.EMPTY for row in table.rows), f"{path} has no runs.")
    names = {class_of(table, row, classes) for row in table.rows}
    require_none(sorted(names - set(known or names)), "The model was not trained on these classes:")
    listed = known or sorted(names, key=natural)
    rows: dict[Path, list] = defaultdict(list)
    if how.unlisted == "empty":
        rows |= {image: [] for image in find_images(root)}
    elif all(row[runs] not in runlengths.EMPTY for row in table.rows):
        say("Every row has a mask. If images without a row have none, add --data.unlisted empty.")
    for row, image in matched:
        rows[image].append((row.number, listed.index(class_of(table, row, classes)) + 1, row[runs]))

    def drawn(image: Path, order: Order) -> Image.Image:
        width, height = upright_size(image)
        pixels = np.zeros((height, width), np.uint8)
        for number, value, text in rows[image]:
            try:
                pixels[runlengths.decode(text, height, width, order)] = value
            except UserError as error:
                raise UserError(f"{path}, row {number}: {image.name} {error}") from None
        return Image.fromarray(pixels)

    other: Order = "row" if order == "column" else "column"
    some = [image for image in rows if any(len(text) > 20 for *_, text in rows[image])][:8]
    edges = {
        each: sum(runlengths.raggedness(np.asarray(drawn(image, each))) for image in some)
        for each in (order, other)
    }
    remedy = f"Add --data.run_order {other}."
    require(edges[order] <= 2 * edges[other], f"By {order}s, {path} gives only stripes. {remedy}")
    labels = Labels({}, "mask", {"run_classes": listed})
    for image in rows:
        content = repr([stamp(image), order, *(row[1:] for row in rows[image])])
        digest = hashlib.sha256(content.encode()).hexdigest()
        labels.values[image] = Mask(f"{path}, {image.name}", digest, partial(drawn, image, order))
    labels.groups, labels.folds = groups_and_folds(table, matched, how)
    labels.splits = splits_by_folder(list(rows), root) if how.keep_split else {}
    return labels


def run_length_columns(table: Table, taken: Container) -> tuple[int, int | None]:
    """The column of run lengths, and that of their classes if there is one."""
    columns = [column for column in table.other_columns() if column not in taken]
    classes = [c for c in columns if re.search(r"(?i)class|categ|label", table.title(c))]
    spaced = [c for c in columns if any(re.match(r"\d+ \d", row[c]) for row in table.rows)]
    runs = spaced or [c for c in columns if c not in classes] or columns
    require(len(runs) == 1, f"{table.path} needs one column of run lengths, such as 1 3 10 5.")
    others = [column for column in columns if column not in runs]
    classes = (
        others if len(others) == 1 and not table.header else [c for c in classes if c in others]
    )
    return runs[0], classes[0] if classes else None


def class_of(table: Table, row: Row, column: int | None) -> str:
    in_id = CLASS_IN_ID.search(row[table.id_columns[0]])
    return row[column] if column is not None else in_id[1] if in_id else "mask"
