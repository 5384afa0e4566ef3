"""Results as text."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from project.files.disk import replacing


def write_csv(path: Path, rows: Iterable[Sequence[object]], delimiter: str = ",") -> None:
    """Row by row, so that a long table is never all in memory."""
    with replacing(path) as file:
        text = codecs.getwriter("utf-8")(file, "backslashreplace")
        csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)


def inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    risky = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell)
    return f"'{cell}" if risky and not re.fullmatch(r"[+-]?[\d.]+", str(cell)) else cell


def prediction_rows(names: list[str], rows: Iterable[Sequence[Any]]) -> Iterator[list]:
    """Each row ends with a Prediction, which becomes the label and each class's probability."""
    for number, (*given, each) in enumerate(rows):
        if not number:
            yield [inert(name) for name in (*names, "label", *each.probabilities)]
        chances = (float(f"{p:.6g}") for p in each.probabilities.values())
        yield [*map(inert, (*given, each.label)), *chances]
