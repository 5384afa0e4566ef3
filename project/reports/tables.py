"""Results as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from project.shapes import Prediction


def to_csv(rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    risky = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell)
    return f"'{cell}" if risky and not re.fullmatch(r"[+-]?[\d.]+", str(cell)) else cell


def prediction_table(
    columns: dict[str, Sequence[object]], predictions: Sequence[Prediction]
) -> str:
    """The given columns, then the label, then each class's probability."""
    header: list = [*columns, "label", *predictions[0].probabilities]
    rows: list[list] = [
        [*given, each.label, *(float(f"{p:.6g}") for p in each.probabilities.values())]
        for each, *given in zip(predictions, *columns.values(), strict=True)
    ]
    return to_csv([inert(cell) for cell in row] for row in [header, *rows])
