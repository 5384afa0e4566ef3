"""A competition's sample submission, filled in."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from project.console import say
from project.errors import UserError, require, require_none
from project.files.tables import FileIndex, read_table

DECIMAL = r"[01]?[.,]\d+(e-?\d+)?|\de-\d+"  # 0.0 too


class Submission:
    """Reads and checks the sample first, so that a mistake shows before the model runs."""

    def __init__(
        self,
        sample: Path,
        images: list[Path],
        root: Path,
        spec: Any,
        probability_of: str | None,
        encoding: str | None,
    ) -> None:
        self.spec = spec
        index = FileIndex(images, root)
        self.table = read_table(sample, index, f"an image in {root}", encoding)
        matched, problems = index.match(self.table)
        require_none(problems, f"{sample} does not match the images in {root}:")
        self.images = [image for _, image in matched]
        if unused := len(set(images) - set(self.images)):
            say(f"Skipping {unused:,} image(s) with no row in {sample.name}")
        self.columns = self._read_columns(probability_of)

    def _class_called(self, name: str) -> str | None:
        by_label = dict(zip(self.spec.labels, self.spec.classes, strict=True))
        return by_label.get(name) or (name if name in self.spec.classes else None)

    def _read_columns(self, probability_of: str | None) -> dict[int, str | None]:
        """For each column to fill: the class whose probability it wants, or None for the label."""
        table, classes = self.table, ", ".join(self.spec.classes)
        columns = table.other_columns() or [max(table.id_columns) + 1]
        if len(columns) > 1:
            named = {column: self._class_called(table.title(column)) for column in columns}
            require(
                table.header and sorted(map(str, named.values())) == sorted(self.spec.classes),
                f"{table.path} has several columns to fill, so its header must name each class "
                f"once: {classes}. It has: {', '.join(map(table.title, columns))}.",
            )
            return named
        if probability_of is not None:
            if (name := self._class_called(probability_of)) is None:
                raise UserError(f"--probability_of must be one of: {classes}.")
            return {columns[0]: name}
        examples = {row[columns[0]] for row in table.rows} - set(self.spec.labels)
        require(
            not (self.spec.classes and any(re.fullmatch(DECIMAL, x) for x in examples)),
            f"{table.path} holds decimals. Add --probability_of with one of: {classes}.",
        )
        return {columns[0]: None}

    def filled(self, predictions: Iterable[Any]) -> Iterator[list[str]]:
        spelled = dict(zip(self.spec.classes, self.spec.labels, strict=True))
        if self.table.rows[0][min(self.columns)] in spelled.keys() - spelled.values():
            spelled = {}  # the sample itself uses the names
        if self.table.header:
            titles = self.table.header.raw  # a sample of ids alone gains a column
            yield titles + ["label"] * (max(self.columns) + 1 - len(titles))
        for row, each in zip(self.table.rows, predictions, strict=True):
            cells = row.raw + [""] * (max(self.columns) + 1 - len(row.raw))
            label = spelled.get(str(each.label), str(each.label))
            for column, name in self.columns.items():
                cells[column] = label if name is None else f"{each.probabilities[name]:.8g}"
            yield cells
