"""Which columns of a table hold the label, the split, the group and the fold."""

import re
from dataclasses import dataclass
from typing import Any

from project.errors import require
from project.files.cells import NO, YES, Labels
from project.files.folders import SPLIT_NAMES, nfc
from project.files.rows import Row
from project.files.tables import Table

FLAGS = {"true": "val", "1": "val", "false": "train", "0": "train"}
SPLITS = SPLIT_NAMES | {"publictest": "val", "privatetest": "test"}  # the last two are Kaggle's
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


def split_column(table: Table, label_column: str | None) -> int | None:
    """Such as fastai's is_valid, or a column of the words train, val and test."""
    for column in (others := table.other_columns()):
        cells, title = {row[column].lower() for row in table.rows}, table.title(column)
        is_flag = re.fullmatch(r"(?i)is.?val(id(ation)?)?", title) and cells <= FLAGS.keys()
        if title != label_column and (is_flag or (cells <= SPLITS.keys() and others[1:])):
            return column
    return None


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
