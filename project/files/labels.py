"""Which class each image has, from a label table."""

import re
from collections.abc import Iterable
from pathlib import Path

from project.console import say
from project.errors import UserError, require, require_none
from project.files.disk import read_text
from project.files.folders import Labelled, find_images, nfc
from project.files.tables import FileIndex, Row, Table, read_table

SEVERAL = "several labels for one image are not supported"


def read_labels(
    path: Path, root: Path, label_column: str | None, group_column: str | None
) -> tuple[Labelled, dict[Path, str]]:
    """Each image's label, and its group if a column holds one."""
    require(
        not re.search(r"(?:[,\t;]\d{1,3}){64}[,\t;](?:[2-9]|\d{2,3})\b", read_text(path)[:100_000]),
        f"{path} holds the pixels themselves. That form is not supported: save them as images.",
    )
    images = find_images(root)
    index = FileIndex(images, root)
    table = read_table(path, index, f"an image in {root}")
    group = find_column(table, group_column) if group_column else None
    columns = label_columns(table, label_column, group)
    combined = set() if label_column else combined_labels(row[columns[0]] for row in table.rows)

    matched, problems = index.match(table)
    labels: Labelled = {}
    first_row: dict[Path, int] = {}
    for row, image in matched:
        found = labels_of(table, row, columns)
        first_row.setdefault(image, row.number)
        if not found:
            problems.append(f"row {row.number}: {image.name} has no label")
        elif len(found) > 1 or found[0] in combined or "\n" in found[0]:
            problems.append(f"row {row.number}: {', '.join(found)[:60]!r}: {SEVERAL}")
        elif labels.setdefault(image, found[0]) != found[0]:
            rows = f"rows {first_row[image]} and {row.number}"
            problems.append(f"{rows}: {image.name} is both {labels[image]} and {found[0]}")
    doubtful = combined or columns[1:]
    hint = " To take one column's cells as they are, add --data.label_column." if doubtful else ""
    require_none(problems, f"{path} needs repair.{hint}")

    check_spelling(list(labels.values()), path)
    if unused := [image for image in images if image not in labels]:
        say(f"Skipping {len(unused):,} image(s) with no row in {path.name}, such as {unused[0]}")
    groups = {image: row[group] for row, image in matched if group is not None and row[group]}
    return {image: labels[image] for image in images if image in labels}, groups


def check_spelling(labels: list[str], path: Path) -> None:
    distinct = sorted(set(labels))
    measured = any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", label) for label in distinct)
    require(
        not (measured and len(distinct) > max(10, len(labels) / 2)),
        f"The labels in {path} are measurements, such as {distinct[-1]}, and not classes.",
    )
    first: dict[str, str] = {}
    for label in distinct:
        twin = first.setdefault(label.casefold().removesuffix(".0"), label)
        require(
            twin.removesuffix(".0") != label.removesuffix(".0") or twin == label,
            f"{path} has both {twin} and {label} as labels. Spell them alike.",
        )
        if twin != label:
            say(f"{path.name} has both {twin} and {label}, which are taken as two classes")


def find_column(table: Table, name: str) -> int:
    titles = {column: table.title(column) for column in table.other_columns()}
    found = [column for column, title in titles.items() if title == nfc(name)]
    choices = ", ".join(titles.values())
    require(len(found) == 1, f"{table.path} needs one column called {name}. It has: {choices}.")
    return found[0]


def label_columns(table: Table, name: str | None, group: int | None) -> list[int]:
    """The one column of labels, or the 0/1 columns of the classes."""
    if name:
        return [find_column(table, name)]
    columns = [column for column in table.other_columns() if column != group]
    require(columns, f"{table.path} names images, but has no column of labels.")
    cells = {row[column] for row in table.rows for column in columns}
    if len(columns) == 1 or (table.header and cells <= {"0", "1", "0.0", "1.0", ""}):
        return columns
    raise UserError(
        f"Any of these columns of {table.path} could be the label: "
        f"{', '.join(map(table.title, columns))}. Name it with --data.label_column."
    )


def labels_of(table: Table, row: Row, columns: list[int]) -> list[str]:
    if len(columns) == 1:
        return [row[columns[0]]] if row[columns[0]] else []
    return [table.title(column) for column in columns if row[column] in ("1", "1.0")]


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


def read_names(path: Path, labels: list[str]) -> list[str]:
    """The name of each label, from a table of two columns."""
    known = set(labels)
    table = read_table(path, lambda cell: [cell] if cell in known else [], "the labels")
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
