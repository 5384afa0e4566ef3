"""Each image's label, split, group and fold: from tables, folders or file names."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from project.console import say
from project.errors import UserError, require, require_none
from project.files.archives import numbered_classes, unpacked
from project.files.cells import NO, YES, Entry, Labels, plain_digits, read_cells
from project.files.folders import (
    SPLIT_NAMES,
    find_images,
    nfc,
    read_classes,
    read_layout,
    split_in,
    subfolders,
)
from project.files.kinds import kind_of
from project.files.rows import Row
from project.files.tables import FileIndex, Table, read_table

FLAGS = {"true": "val", "1": "val", "false": "train", "0": "train"}
SPLITS = SPLIT_NAMES | {"publictest": "val", "privatetest": "test"}  # the last two are Kaggle's
BESIDE_IMAGES = ("metadata.jsonl", "metadata.csv", "_classes.csv")
Matched = list[tuple[Row, Any]]  # rows with their images


@dataclass
class Reading:
    """What the user has said about the labels."""

    label_column: str | None = None
    group_column: str | None = None
    id_column: str | None = None
    fold_column: str | None = None
    encoding: str | None = None
    target: str | None = None
    has_names: bool = False  # a second table names the labels
    keep_split: bool = True
    unlisted: str = "skip"  # or "empty": an image without run lengths has an empty mask
    is_for_testing: bool = False  # so the table need not have the groups or folds
    trained_on: str = ""  # the kind of target of a checkpoint, which is then not worked out again


def find_labels(root: Path, table: Path | None, pattern: str | None, how: Reading) -> Labels:
    if table:
        return from_tables({unpacked(table, how.encoding): root}, root, how)
    if pattern:
        return from_names(root, pattern, how)
    if tables := tables_beside_images(root):
        labels = from_tables(tables, root, how)
        if labels.target == "class":
            labels.form["numbered"] = numbered_classes(root, set(labels.values.values()))
        return labels
    columns = how.label_column or how.group_column or how.fold_column
    require(not columns, "A column needs --data.labels.")
    layout = read_layout(root)
    entries = [Entry(0, path, [name]) for part in layout.values() for path, name in part.items()]
    labels = read_cells(entries, ["folder"], how.target or how.trained_on or "class", True, [])
    labels.splits = {path: split for split, part in layout.items() for path in part}
    return labels


def with_val_folder(labels: Labels, folder: Path, how: Reading) -> Labels:
    folder = unpacked(folder, how.encoding)
    require(labels.target in ("class", "grade"), "--data.val_root is for class folders.")
    val = read_classes(folder, subfolders(folder))
    kept = {path: x for path, x in labels.values.items() if labels.splits.get(path) != "val"}
    require(not val.keys() & kept, "val_root overlaps the other images.")
    return replace(labels, values=kept | val, splits=labels.splits | dict.fromkeys(val, "val"))


def tables_beside_images(root: Path) -> dict[Path, Path]:
    """Each with the folder that it is about. Class folders, if there are any, are the labels."""
    for folders in ([root], [each for each in subfolders(root) if split_in(each.name)]):
        tables = {folder / name: folder for folder in folders for name in BESIDE_IMAGES}
        tables = {path: folder for path, folder in tables.items() if path.is_file()}
        splits = [
            each for top in tables.values() for each in subfolders(top) if split_in(each.name)
        ]
        homes = [*tables.values(), *splits]
        counts = [sum(not split_in(each.name) for each in subfolders(home)) for home in homes]
        if tables and max(counts) <= 1:
            return tables
    return {}


def from_names(root: Path, pattern: str, how: Reading) -> Labels:
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise UserError(f"--data.label_pattern is not a regular expression: {error}.") from error
    found = {path: search(nfc(path.name)) for path in find_images(root)}
    found = {p: m if m and m.start() < len(p.stem) else None for p, m in found.items()}  # not .jpg
    splits = splits_by_folder(list(found), root) if how.keep_split else {}
    unnamed = [str(path) for path in found if not found[path] and splits.get(path) != "test"]
    require_none(unnamed, f"--data.label_pattern {pattern} finds no label in these names:")
    entries = [Entry(0, path, [m[m.lastindex or 0]]) for path, m in found.items() if m]
    title = next(iter(re.compile(pattern).groupindex), "name")
    labels = interpreted(entries, [title], how, False, [])
    labels.splits = splits
    return labels


def from_tables(tables: dict[Path, Path], root: Path, how: Reading) -> Labels:
    parts = [read_matched(path, folder, how) for path, folder in tables.items()]
    labels = from_rows(parts, how)
    if how.keep_split and not labels.splits:
        labels.splits = splits_by_folder(list(labels.values), root)
    return labels


def read_matched(path: Path, folder: Path, how: Reading) -> tuple[Table, Matched]:
    """In the order of the files, so that sorting the table does not change the split."""
    images = find_images(folder)
    index = FileIndex(images, folder)
    table = read_table(path, index, f"an image in {folder}", how.encoding, how.id_column)
    matched = index.match(table)
    used, order = {image for _, image in matched}, {image: n for n, image in enumerate(images)}
    unused = [image for image in images if image not in used]
    if unused and not table.unmatched and how.unlisted == "skip":
        say(f"Skipping {len(unused):,} image(s) with no row in {path.name}, such as {unused[0]}")
    return table, sorted(matched, key=lambda pair: order[pair[1]])


def from_rows(parts: list[tuple[Table, Matched]], how: Reading) -> Labels:
    entries: list[Entry] = []
    titles: list[str] = []
    splits: dict[Any, str] = {}
    notes: list[dict[Any, str]] = [{}, {}]
    for table, matched in parts:
        split = split_column(table, how.label_column) if how.keep_split else None
        columns = label_columns(table, how, {split, *note_columns(table, how)})
        if len(parts) > 1 and not any(row[c] for row, _ in matched for c in columns):
            continue  # a test split without its labels
        found = list(map(table.title, columns))
        require(titles in ([], found), f"{table.path} has other columns than {parts[0][0].path}.")
        titles = found
        entries += [Entry(row.number, image, [row[c] for c in columns]) for row, image in matched]
        notes = [a | b for a, b in zip(notes, groups_and_folds(table, matched, how), strict=True)]
        if split is not None:
            splits |= {image: (FLAGS | SPLITS)[row[split].lower()] for row, image in matched}
    unmatched = [problem for each, _ in parts for problem in each.unmatched]
    is_named = bool(how.label_column) and len(table.other_columns()) == 1
    try:
        labels = interpreted(entries, titles, how, is_named, unmatched)
    except UserError as error:
        raise UserError(f"{' and '.join(str(t.path) for t, _ in parts)}: {error}") from None
    labels.splits = splits if "train" in splits.values() else {}
    labels.groups, labels.folds = notes
    return labels


def note_columns(table: Table, how: Reading) -> list[int | None]:
    """Those of the groups and of the folds."""
    names = [how.group_column, how.fold_column]
    if how.is_for_testing:
        titles = set(map(table.title, table.other_columns()))
        names = [name if name in titles else None for name in names]
    return [find_column(table, name) if name else None for name in names]


def groups_and_folds(table: Table, matched: Matched, how: Reading) -> list[dict[Any, str]]:
    columns = note_columns(table, how)
    return [{image: row[c] for row, image in matched if c is not None and row[c]} for c in columns]


def require_filled_columns(labels: Labels, how: Reading) -> None:
    """A merged cell names its group on the first row only, so none would seem to repeat."""
    if how.is_for_testing:
        return
    require(labels.folds or not how.fold_column, f"The column {how.fold_column} is empty.")
    training = (image for image in labels.values if labels.splits.get(image, "train") == "train")
    lacking = sum(image not in labels.groups for image in training)
    repeats = len(set(labels.groups.values())) < len(labels.groups)
    complaint = f"{lacking:,} images have no {how.group_column}, and no others share one."
    require(repeats or not (lacking and how.group_column), f"{complaint} Fill in each row's cell.")


def interpreted(
    entries: list[Entry], titles: list[str], how: Reading, is_named: bool, unmatched: list[str]
) -> Labels:
    require(entries, "No image has a label.")
    if how.target != "class":  # which takes each cell as it stands
        entries = [each._replace(cells=list(map(plain_digits, each.cells))) for each in entries]
    target = how.target or how.trained_on or kind_of(entries, titles, how.has_names, is_named)
    return read_cells(entries, titles, target, how.target == "class", unmatched)


def split_column(table: Table, label_column: str | None) -> int | None:
    """Such as fastai's is_valid, or a column of the words train, val and test."""
    for column in (others := table.other_columns()):
        cells, title = {row[column].lower() for row in table.rows}, table.title(column)
        is_flag = re.fullmatch(r"(?i)is.?val(id(ation)?)?", title) and cells <= FLAGS.keys()
        if title != label_column and (is_flag or (cells <= SPLITS.keys() and others[1:])):
            return column
    return None


def splits_by_folder(images: list[Path], root: Path) -> dict[Path, str]:
    """From folders such as train/ and val/, unless train/ is a class among others."""
    folders = {folder: folder.relative_to(root).parts for folder in {i.parent for i in images}}
    found = {key: next(filter(None, map(split_in, names)), "") for key, names in folders.items()}
    is_divided = all(found.values()) and "train" in found.values()
    return {image: found[image.parent] for image in images} if is_divided else {}


def find_column(table: Table, name: str) -> int:
    titles = {column: table.title(column) for column in table.other_columns()}
    found = [column for column, title in titles.items() if title == nfc(name)]
    choices = ", ".join(titles.values())
    require(len(found) == 1, f"{table.path} needs one column called {name}. It has: {choices}.")
    return found[0]


def label_columns(table: Table, how: Reading, taken: set[int | None]) -> list[int]:
    """Those that are named, or the only one, or all if they are plainly of one kind."""
    columns = table.other_columns()
    if name := how.label_column:
        names = [name] if nfc(name) in map(table.title, columns) else name.split(",")
        return [find_column(table, each.strip()) for each in names]
    columns = [column for column in columns if column not in taken]
    require(columns, f"{table.path} has no column of labels. See --data.label_column.")
    if len(columns) == 1:
        return columns
    are_ticks = [{row[column] for row in table.rows} <= YES | NO for column in columns]
    is_numbers = (how.target or how.trained_on) == "number"
    require(
        not any(are_ticks) if is_numbers else table.header and all(are_ticks),
        f"Any of these columns of {table.path} could be the label: "
        f"{', '.join(map(table.title, columns))}. Name one or more with --data.label_column.",
    )
    return columns


def read_names(path: Path, labels: list[str], encoding: str | None = None) -> list[str]:
    """The name of each label, from a table of two columns or a JSON map."""
    known, file = set(labels), unpacked(path, encoding)

    def as_label(cell: str) -> list[str]:
        return [each for each in (cell, plain_digits(cell)) if each in known][:1]

    table = read_table(file, as_label, "the labels", encoding)
    columns = table.other_columns()
    require(len(columns) == 1, f"{path} must have two columns: each label, and its name.")
    names: dict[str, str] = {}
    for row in table.rows:
        cell, name = row[table.id_columns[0]], row[columns[0]]
        label = next(iter(as_label(cell)), cell)
        problem = f"{path}, row {row.number}: {label} already has another name."
        require(names.setdefault(label, name) == name, problem)
    require_none([x for x in labels if not names.get(x)], f"{path} has no name for these labels:")
    chosen = [names[label] for label in labels]
    require(len(set(chosen)) == len(chosen), f"{path} gives two labels the same name.")
    return chosen
