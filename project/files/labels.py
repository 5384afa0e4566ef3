"""Each image's label, split, group and fold: from tables, folders or file names."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from project.console import say
from project.errors import UserError, require, require_none
from project.files.archives import numbered_classes, unpacked
from project.files.cells import Entry, Labels, plain_digits, read_cells
from project.files.columns import (
    FLAGS,
    SPLITS,
    Matched,
    Reading,
    groups_and_folds,
    label_columns,
    note_columns,
    split_column,
)
from project.files.folders import (
    find_images,
    nfc,
    read_classes,
    read_layout,
    split_in,
    subfolders,
)
from project.files.kinds import kind_of
from project.files.tables import FileIndex, Table, read_table

BESIDE_IMAGES = ("metadata.jsonl", "metadata.csv", "_classes.csv")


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


def interpreted(
    entries: list[Entry], titles: list[str], how: Reading, is_named: bool, unmatched: list[str]
) -> Labels:
    require(entries, "No image has a label.")
    if how.target != "class":  # which takes each cell as it stands
        entries = [each._replace(cells=list(map(plain_digits, each.cells))) for each in entries]
    target = how.target or how.trained_on or kind_of(entries, titles, how.has_names, is_named)
    return read_cells(entries, titles, target, how.target == "class", unmatched)


def splits_by_folder(images: list[Path], root: Path) -> dict[Path, str]:
    """From folders such as train/ and val/, unless train/ is a class among others."""
    folders = {folder: folder.relative_to(root).parts for folder in {i.parent for i in images}}
    found = {key: next(filter(None, map(split_in, names)), "") for key, names in folders.items()}
    is_divided = all(found.values()) and "train" in found.values()
    return {image: found[image.parent] for image in images} if is_divided else {}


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
