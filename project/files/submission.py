"""A competition's sample submission, filled in."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from project.console import say
from project.errors import require, require_none
from project.files.answers import Answers, RunLengths
from project.files.archives import unpacked
from project.files.inputs import Inputs
from project.files.rows import Row
from project.files.tables import FileIndex, Table, read_table


class Submission:
    """Reads and checks the sample first, so that a mistake shows before the model runs."""

    def __init__(
        self, sample: Path, inputs: Inputs, spec: Any, probability_of: str | None, settings: dict
    ) -> None:
        encoding = settings.get("data.encoding")
        self.table, self.images = match(unpacked(sample, encoding), inputs, encoding)
        if unused := len(inputs.sources) - len(set(self.images)):
            say(f"Skipping {unused:,} image(s) with no row in {sample.name}")
        self.answers: Answers | RunLengths
        if spec.target == "mask":
            self.answers = RunLengths(self.table, spec, settings.get("data.run_order", "column"))
            self.images = [image for image in self.images for _ in range(self.answers.repeats)]
        else:
            self.answers = Answers(self.table, spec, probability_of)

    def filled(self, predictions: Iterable[Any]) -> Iterator[list[str]]:
        """One prediction for each image, in the order in which the sample first names them."""
        width, results = max(self.answers.columns) + 1, iter(predictions)
        if self.table.header:
            titles = self.table.header.raw  # a sample of ids alone gains a column
            yield titles + ["label"] * (width - len(titles))
        rows_of: dict[int, list[Row]] = {}
        for row, image in zip(self.table.rows, self.images, strict=True):
            rows_of.setdefault(image, []).append(row)
        ready: dict[Row, list[str]] = {}
        for row, image in zip(self.table.rows, self.images, strict=True):
            if row not in ready:
                result = next(results)
                ready |= {each: self._cells(each, result, width) for each in rows_of[image]}
            yield ready.pop(row)

    def _cells(self, row: Row, result: Any, width: int) -> list[str]:
        cells = row.raw + [""] * (width - len(row.raw))
        for column in self.answers.columns:
            cells[column] = self.answers.cell(row, column, result)
        return cells


def match(sample: Path, inputs: Inputs, encoding: str | None) -> tuple[Table, list[int]]:
    """The sample, and the position of each row's image."""
    root, count = inputs.root, len(inputs.sources)
    paths = inputs.sources if root.is_dir() else [root / name for name in inputs.ids]
    if not paths:  # the rows of a table of pixels, numbered from 1 or from 0
        numbers = {str(number): [number] for number in range(count + 1)}
        table = read_table(sample, lambda cell: numbers.get(cell, []), f"a row of {root}", encoding)
        rows = [numbers.get(row[table.id_columns[0]], [-1])[0] for row in table.rows]
        is_whole = min(rows) >= 0 and sorted(rows) == list(range(min(rows), min(rows) + count))
        require(is_whole, f"{sample} must number each of the {count:,} rows of {root} once.")
        first = min(rows)
        return table, [row - first for row in rows]
    index = FileIndex(paths, root)
    table = read_table(sample, index, f"an image in {root}", encoding)
    matched = index.match(table)
    require_none(table.unmatched, f"{sample} does not match the images in {root}:")
    position = {path: number for number, path in enumerate(paths)}
    return table, [position[path] for _, path in matched]
