"""A competition's sample submission, filled in."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from project.console import say
from project.errors import UserError, require, require_none
from project.files import masks, runlengths
from project.files.archives import unpacked
from project.files.inputs import Inputs
from project.files.pairs import class_of, run_length_columns
from project.files.rows import Row
from project.files.tables import FileIndex, Table, read_table

DECIMAL = r"-?\d*[.,]\d+(e-?\d+)?|\de-\d+"  # 0.0 too


class Submission:
    """Reads and checks the sample first, so that a mistake shows before the model runs."""

    def __init__(
        self, sample: Path, inputs: Inputs, spec: Any, probability_of: str | None, settings: dict
    ) -> None:
        self.spec, encoding = spec, settings.get("data.encoding")
        self.run_order = settings.get("data.run_order", "column")
        self.table, self.images = match(unpacked(sample, encoding), inputs, encoding)
        if unused := len(inputs.sources) - len(set(self.images)):
            say(f"Skipping {unused:,} image(s) with no row in {sample.name}")
        table = self.table
        self.columns = table.other_columns() or [max(table.id_columns) + 1]
        examples = {row[column] for row in table.rows for column in self.columns}
        self.has_decimals = any(re.search(r"\d[.,]\d|\de-\d", x) for x in examples)
        self.spelled = dict(zip(spec.classes, spec.labels, strict=True))
        if table.rows[0][self.columns[0]] in self.spelled.keys() - self.spelled.values():
            self.spelled = {}  # the sample itself uses the names
        self.named: dict[int, str] = {}  # the class or number that each column is for

        if spec.target == "mask":
            self._read_mask_columns()
        elif len(self.columns) > 1 or (spec.target == "number" and len(spec.classes) > 1):
            self._read_titles()
            self.has_decimals |= spec.target != "classes" or probability_of is not None
            if not self.has_decimals:
                say("The sample has whole numbers, so tags are 0 or 1. See --probability_of all.")
        elif probability_of is not None:
            name, self.has_decimals = self._class_called(probability_of), True
            if name not in spec.classes or spec.target == "number":
                raise UserError(f"--probability_of must be one of: {', '.join(spec.classes)}.")
            self.named = {self.columns[0]: name}
        elif spec.classes and spec.target not in ("number", "grade"):
            is_chance = any(re.fullmatch(DECIMAL, x) for x in examples - set(spec.labels))
            remedy = f"Add --probability_of with one of: {', '.join(spec.classes)}."
            remedy += " For numbers, train with --data.target grade or number."
            require(not is_chance, f"{sample} holds decimals. {remedy}")

    def _class_called(self, name: str) -> str:
        return dict(zip(self.spec.labels, self.spec.classes, strict=True)).get(name, name)

    def _read_titles(self) -> None:
        table, classes = self.table, self.spec.classes
        self.named = {column: self._class_called(table.title(column)) for column in self.columns}
        used = [
            name for name in self.named.values() if name not in self.spec.form.get("unused", [])
        ]
        require(
            sorted(used) == sorted(classes) and (table.header or self.spec.target == "number"),
            f"There are several columns to fill, so the header of {table.path} must name each of "
            f"these once: {', '.join(classes)}. It has: {', '.join(self.named.values())}.",
        )

    def _read_mask_columns(self) -> None:
        table, spec = self.table, self.spec
        runs, self.class_column = (
            run_length_columns(table, set()) if table.other_columns() else (self.columns[0], None)
        )
        self.columns = [runs]
        pairs = (pair for names in (spec.labels, spec.classes) for pair in enumerate(names))
        self.numbers = {name: number for number, name in pairs if number}  # never the background
        own_names = spec.form.get("run_classes") or spec.labels[1:]
        self.numbers |= {name: number for number, name in enumerate(own_names, 1)}
        self.numbers |= {"mask": 1} if len(spec.classes) == 2 else {}
        asked = {class_of(table, row, self.class_column) for row in table.rows}
        column, is_placeholder = self.class_column, len(asked) == 1 and asked - set(self.numbers)
        if column is not None and is_placeholder:  # which stands for every class
            ends = [(row.raw[:column], row.raw[column + 1 :]) for row in table.rows]
            table.rows = [Row(0, [*a, name, *b]) for a, b in ends for name in own_names]
            self.images = [image for image in self.images for _ in own_names]
            return
        message = f"Each row of {table.path} must name one of the classes {', '.join(own_names)}."
        require(asked <= set(self.numbers), message)

    def filled(self, predictions: Iterable[Any]) -> Iterator[list[str]]:
        """One prediction for each image, in the order in which the sample first names them."""
        width, results = max(self.columns) + 1, iter(predictions)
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
        for column in self.columns:
            cells[column] = self._cell(row, result, self.named.get(column))
        return cells

    def _cell(self, row: Row, result: Any, name: str | None) -> str:
        target, form = self.spec.target, self.spec.form
        if target == "mask":
            numbers = masks.class_numbers(result, list(map(masks.colour_of, self.spec.labels)))
            wanted = self.numbers[class_of(self.table, row, self.class_column)]
            return runlengths.encode(numbers == wanted, self.run_order)
        if name is not None:
            figures = result.values if target == "number" else result.probabilities
            return (
                f"{figures.get(name, 0):.8g}"
                if self.has_decimals
                else str(int(name in result.label))
            )
        if target == "number" or (target == "grade" and self.has_decimals):
            return f"{next(iter(result.values.values())):.8g}"
        if target != "classes":
            return self.spelled.get(str(result.label), str(result.label))
        tags, separator = [self.spelled.get(tag, tag) for tag in result.label], form["separator"]
        return json.dumps(tags, ensure_ascii=False) if separator == "[" else separator.join(tags)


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
