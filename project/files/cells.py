"""The values in label cells, once their kind is known."""

import ast
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

from project.errors import UserError, require, require_none
from project.files.folders import nfc

AS_CLASSES = "If each cell really is one class as it stands, add --data.target class."
MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "nan", "NaN", "?", "\\N"}
YES, NO = {"1", "1.0", "True", "TRUE", "true"}, {"0", "0.0", "", "False", "FALSE", "false"}
# A Japanese keyboard types full-width digits, and a word processor a long minus.
AS_ASCII = str.maketrans("０１２３４５６７８９＋－．，−", "0123456789+-.,-")


class Entry(NamedTuple):
    row: int
    image: Any  # its path, or its position in a table of pixels
    cells: list[str]

    def complaint(self, text: str) -> str:
        place = f"row {self.row}: " if self.row else ""
        return f"{place}{getattr(self.image, 'name', 'the image')} {text}"


@dataclass
class Labels:
    """All that the user's files say of their images."""

    values: dict[Any, Any]  # a class or grade, a list of tags, or a dict of numbers
    target: str = "class"
    form: dict[str, Any] = field(default_factory=dict)  # what a submission needs to know
    splits: dict[Any, str] = field(default_factory=dict)  # left out, "train"
    groups: dict[Any, str] = field(default_factory=dict)
    folds: dict[Any, str] = field(default_factory=dict)

    def keys(self) -> list[Any]:
        return list(self.values)

    def rows(self) -> dict[str, list[int]]:
        """The positions of each split's images."""
        found: dict[str, list[int]] = {}
        for position, image in enumerate(self.values):
            found.setdefault(self.splits.get(image, "train"), []).append(position)
        return found

    def require_trainable(self) -> None:
        if self.target == "class":
            values = list(self.values.values())
            train, val = ({values[n] for n in self.rows().get(x, [])} for x in ("train", "val"))
            require_none(sorted(val - train), "These validation classes have no training images:")

    def count(self, split: str) -> int:
        return len(self.rows().get(split, []))

    def in_order_of_splits(self) -> "Labels":
        keys, rows = self.keys(), {"train": []} | self.rows()  # type: ignore[var-annotated]
        ordered = [keys[position] for positions in rows.values() for position in positions]
        return replace(self, values={image: self.values[image] for image in ordered})

    def without(self, images: set[Any]) -> "Labels":
        return replace(self, values={k: v for k, v in self.values.items() if k not in images})

    def group_of_each(self) -> list[Any]:
        return [self.groups.get(image, image) for image in self.values]

    def fold_of_each(self) -> list[str]:
        return [self.folds.get(image, "") for image in self.values] if self.folds else []


def read_cells(
    entries: list[Entry], titles: list[str], target: str, as_it_stands: bool, unmatched: list[str]
) -> Labels:
    """Every cell that does not fit the kind of target is listed, after the `unmatched` rows."""
    form: dict[str, Any] = {}
    if len(titles) > 1 and target != "number":
        said = {title for entry in entries for title in ticked(entry, titles)}
        form["unused"] = [title for title in titles if title not in said]
    if target == "classes":
        form["separator"] = separator_in({entry.cells[0] for entry in entries})
    commas = {cell for e in entries for cell in e.cells if "," in cell and target == "number"}
    has_thousands = all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+", cell) for cell in commas)

    def value(entry: Entry) -> Any:
        if target == "number":
            numbers = (as_number(cell, has_thousands) for cell in entry.cells)
            return dict(zip(titles, numbers, strict=True))
        if target == "grade":
            require((number := as_number(entry.cells[0])).is_integer(), "has no whole number")
            return str(int(number))
        if len(titles) > 1:
            found = ticked(entry, titles)
        elif target == "classes":
            found = tags_in(entry.cells[0], form["separator"])
        else:
            found = entry.cells if as_it_stands else unlisted(entry.cells[0])
        missing = [label for label in found if label in MISSING and not as_it_stands]
        require(not missing, f"has no label: {missing and missing[0]}")
        if target == "classes":
            return found
        require(any(found), "has no label: empty")
        require(len(found) == 1 and "\n" not in found[0], f"has several labels: {found!r:.60}")
        return found[0]

    require(target != "grade" or len(titles) == 1, "Grades come from one --data.label_column.")
    values: dict[Any, Any] = {}
    first_row: dict[Any, int] = {}
    problems = []
    for entry in entries:
        try:
            new = value(entry)
        except UserError as problem:
            problems.append(entry.complaint(str(problem)))
            continue
        old, row = values.setdefault(entry.image, new), first_row.setdefault(entry.image, entry.row)
        if target == "classes":  # one row for each tag is a list too
            values[entry.image] = list(dict.fromkeys([*old, *new]))
        elif old != new:
            rows = f"rows {row} and {entry.row}"
            problems.append(f"{rows}: {entry.image.name} is both {old} and {new}")
    wanted = {"class": "one class. For several, add --data.target classes", "classes": "its tags"}
    heading = f"Each image needs {wanted.get(target, f'a {target}')}. {AS_CLASSES}"
    heading = heading if problems else "Each row must name one image. Mend or delete these:"
    require_none([*unmatched, *problems], heading)
    if target in ("class", "classes") and not as_it_stands:
        each: Any = (value if target == "classes" else [value] for value in values.values())
        require_one_spelling({label for labels in each for label in labels})
    return Labels(values, target, form)


def ticked(entry: Entry, titles: list[str]) -> list[str]:
    if odd := set(entry.cells) - YES - NO:
        raise UserError(entry.complaint(f"has {min(odd)} in a column of 0 and 1"))
    return [title for title, cell in zip(titles, entry.cells, strict=True) if cell in YES]


def plain_digits(cell: str) -> str:
    plain = cell.translate(AS_ASCII)
    return plain if re.fullmatch(r"[-+0-9.,]+", plain) else cell


def as_number(cell: str, has_thousands: bool = False) -> float:
    is_clear = not (has_thousands and "," in cell)
    require(is_clear, f"has {cell}, whose comma could mark thousands or decimals")
    with suppress(ValueError):
        if "_" not in cell and math.isfinite(number := float(cell.replace(",", "."))):
            return number
    raise UserError(f"has no number: {cell or 'empty'}")


def separator_in(cells: set[str]) -> str:
    """A bracket stands for JSON lists."""
    if any(cell.startswith("[") and unlisted(cell) != [cell] for cell in cells):
        return "["
    return next((s for s in ("|", ";", ", ", ",") if any(s in cell for cell in cells)), " ")


def tags_in(cell: str, separator: str) -> list[str]:
    tags = unlisted(cell) if separator == "[" else cell.split(separator.strip() or None)
    return [tag.strip() for tag in tags if tag.strip()]


@cache
def unlisted(cell: str) -> list[str]:
    """The labels in a cell such as ["red"], as JSON or Python writes a list."""
    with suppress(ValueError, SyntaxError):
        if cell.startswith("[") and isinstance(items := ast.literal_eval(cell), list):
            return [nfc(str(item)) for item in items] or [""]
    return [cell]


def require_one_spelling(labels: Iterable[str]) -> None:
    first: dict[str, str] = {}
    for label in sorted(labels):
        twin = first.setdefault(label.casefold().removesuffix(".0"), label)
        is_letter = len(label) == 1  # a and A, in handwriting
        remedy = f"Spell them alike. {AS_CLASSES}"
        require(twin == label or is_letter, f"The labels have both {twin} and {label}. {remedy}")
