"""Which class each image has, from a label table."""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from project.console import say
from project.errors import UserError, require, require_none
from project.files.disk import read_text
from project.files.folders import SPLIT_NAMES, Labelled, find_images, nfc, split_in
from project.files.tables import FileIndex, Row, Table, read_table

AS_CLASSES = "If each cell really is one class as it stands, add --data.target class."
MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "nan", "NaN", "?", "\\N"}
FLAGS = {"true": "val", "1": "val", "false": "train", "0": "train"}


@dataclass
class Reading:
    """What the user has said about a table."""

    label_column: str | None = None
    group_column: str | None = None
    id_column: str | None = None
    encoding: str | None = None
    as_classes: bool = False  # each cell is one class, whatever it looks like
    has_names: bool = False  # a second table names the labels
    keep_split: bool = True


def read_labels(
    path: Path, root: Path, how: Reading
) -> tuple[dict[str, Labelled], dict[Path, str]]:
    """The labelled images of each split, and each image's group if a column holds one."""
    start = read_text(path, how.encoding)[:100_000]
    require(
        not re.search(r"(?:[,\t;]\d{1,3}){64}[,\t;](?:[2-9]|\d{2,3})\b", start),
        f"{path} holds the pixels themselves. That form is not supported: save them as images.",
    )
    images = find_images(root)
    index = FileIndex(images, root)
    table = read_table(path, index, f"an image in {root}", how.encoding, how.id_column)
    group = find_column(table, how.group_column) if how.group_column else None
    split = split_column(table, how.label_column) if how.keep_split else None
    columns = label_columns(table, how.label_column, {group, split})
    # Naming the one column that there is says, too, that its cells stand as they are.
    is_plain = how.as_classes or (how.label_column and len(table.other_columns()) == 1)
    combined = (
        set() if is_plain else combined_labels(unlisted(row[columns[0]])[0] for row in table.rows)
    )

    matched, problems = index.match(table)
    labels: Labelled = {}
    first_row: dict[Path, int] = {}
    for row, image in matched:
        found = labels_of(table, row, columns, how.as_classes)
        first_row.setdefault(image, row.number)
        if not found[0] or (found[0] in MISSING and not how.as_classes):
            problems.append(f"row {row.number}: {image.name} has no label: {found[0] or 'empty'}")
        elif len(found) > 1 or found[0] in combined or "\n" in found[0]:
            problems.append(f"row {row.number}: {', '.join(found)[:60]!r} is several labels")
        elif labels.setdefault(image, found[0]) != found[0]:
            rows = f"rows {first_row[image]} and {row.number}"
            problems.append(f"{rows}: {image.name} is both {labels[image]} and {found[0]}")
    require_none(problems, f"{path} must give each image one class. {AS_CLASSES}")

    if not how.as_classes:
        require_classes(sorted(set(labels.values())), table.title(columns[0]), how.has_names, path)
    if unused := [image for image in images if image not in labels]:
        say(f"Skipping {len(unused):,} image(s) with no row in {path.name}, such as {unused[0]}")
    parts = given_split(matched, split, root) if how.keep_split else {}
    splits: dict[str, Labelled] = {"train": {}}
    for image in filter(labels.__contains__, images):
        splits.setdefault(parts.get(image, "train"), {})[image] = labels[image]
    groups = {image: row[group] for row, image in matched if group is not None and row[group]}
    return splits, groups


def split_column(table: Table, label_column: str | None) -> int | None:
    """Such as fastai's is_valid, or a column of the words train, val and test."""
    for column in (others := table.other_columns()):
        cells, title = {row[column].lower() for row in table.rows}, table.title(column)
        is_flag = re.fullmatch(r"(?i)is.?val(id(ation)?)?", title) and cells <= FLAGS.keys()
        if title != label_column and (is_flag or (cells <= SPLIT_NAMES.keys() and others[1:])):
            return column
    return None


def given_split(matched: list[tuple[Row, Path]], column: int | None, root: Path) -> dict[Path, str]:
    """From that column, or else from folders such as train/ and val/."""
    if column is not None:
        parts = {image: (FLAGS | SPLIT_NAMES)[row[column].lower()] for row, image in matched}
    else:
        folders = {image: image.relative_to(root).parts[:-1] for _, image in matched}
        found = {image: next(filter(None, map(split_in, f)), None) for image, f in folders.items()}
        parts = {image: part for image, part in found.items() if part}
        parts = parts if len(parts) == len(found) else {}  # or train/ is a class among others
    return parts if "train" in parts.values() else {}


def require_classes(labels: list[str], title: str, has_names: bool, path: Path) -> None:
    """As opposed to measurements, or to one class that is spelled in two ways."""
    if all(re.fullmatch(r"[+-]?(0|[1-9]\d*)?([.,]\d+)?(e[+-]?\d+)?", label) for label in labels):
        is_whole = all(re.fullmatch(r"-?\d+(\.0)?", label) for label in labels)
        numbers = [int(float(label)) for label in labels if is_whole]
        is_gapless = is_whole and max(numbers) - min(numbers) < len(numbers)
        is_titled = re.search(r"(?i)class|categ|species|breed|id$", title)
        are_ids = is_whole and (is_titled or (is_gapless and "label" in title.lower()))
        require(
            has_names or are_ids or len(labels) <= (20 if is_whole else 10),
            f"In {path}, column {title} holds {len(labels)} numbers, such as {labels[-1]}. "
            f"They look like measurements, which no recipe learns. {AS_CLASSES}",
        )
    first: dict[str, str] = {}
    for label in labels:
        twin = first.setdefault(label.casefold().removesuffix(".0"), label)
        is_letter = len(label) == 1  # a and A, in handwriting
        remedy = f"Spell them alike. {AS_CLASSES}"
        require(twin == label or is_letter, f"{path} has both {twin} and {label}. {remedy}")


def find_column(table: Table, name: str) -> int:
    titles = {column: table.title(column) for column in table.other_columns()}
    found = [column for column, title in titles.items() if title == nfc(name)]
    choices = ", ".join(titles.values())
    require(len(found) == 1, f"{table.path} needs one column called {name}. It has: {choices}.")
    return found[0]


def label_columns(table: Table, name: str | None, taken: set[int | None]) -> list[int]:
    """The one column of labels, or the 0/1 columns of the classes."""
    if name:
        return [find_column(table, name)]
    columns = [column for column in table.other_columns() if column not in taken]
    require(columns, f"{table.path} has no column of labels. See --data.label_column.")
    cells = {row[column] for row in table.rows for column in columns}
    if len(columns) == 1 or (table.header and cells <= {"0", "1", "0.0", "1.0", ""}):
        return columns
    raise UserError(
        f"Any of these columns of {table.path} could be the label: "
        f"{', '.join(map(table.title, columns))}. Name it with --data.label_column."
    )


def labels_of(table: Table, row: Row, columns: list[int], as_it_stands: bool) -> list[str]:
    if len(columns) == 1:
        return [row[columns[0]]] if as_it_stands else unlisted(row[columns[0]])
    return [table.title(column) for column in columns if row[column] in ("1", "1.0")] or [""]


def unlisted(cell: str) -> list[str]:
    """The labels in a cell such as ["red"], as JSON or Python writes a list."""
    with suppress(ValueError, SyntaxError):
        if cell.startswith("[") and isinstance(items := ast.literal_eval(cell), list):
            return [nfc(str(item)) for item in items] or [""]
    return [cell]


def combined_labels(cells: Iterable[str]) -> set[str]:
    """Cells like "cat dog" or "3|7" that list several labels, as opposed to "golden retriever"."""
    words = {cell: set(re.split(r"[\s|;]+|,(?!\d{3}\b)\s*", cell)) for cell in set(cells) if cell}
    several = {cell: parts for cell, parts in words.items() if len(parts) > 1}
    tags = set().union(*words.values())
    if len(tags) < len(words) and len(set(map(len, words.values()))) > 2:
        return set(several)  # few words, in many combinations of many lengths
    return {
        cell
        for cell, parts in several.items()
        if "|" in cell or parts <= words.keys() or all(part.isdigit() for part in parts)
    }


def read_names(path: Path, labels: list[str], encoding: str | None = None) -> list[str]:
    """The name of each label, from a table of two columns."""
    known = set(labels)
    table = read_table(path, lambda cell: [cell] if cell in known else [], "the labels", encoding)
    columns = table.other_columns()
    require(len(columns) == 1, f"{path} must have two columns: each label, and its name.")
    names: dict[str, str] = {}
    for row in table.rows:
        label, name = row[table.id_columns[0]], row[columns[0]]
        problem = f"{path}, row {row.number}: {label} already has another name."
        require(names.setdefault(label, name) == name, problem)
    require_none([x for x in labels if not names.get(x)], f"{path} has no name for these labels:")
    chosen = [names[label] for label in labels]
    require(len(set(chosen)) == len(chosen), f"{path} gives two labels the same name.")
    return chosen
