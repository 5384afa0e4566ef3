"""What a sample submission's columns ask for, and one image's result as such a cell."""

import json
import re
from typing import Any

from project.console import say
from project.errors import require
from project.files import masks, runlengths
from project.files.pairs import class_of, run_length_columns
from project.files.rows import Row
from project.files.tables import Table

DECIMAL = r"-?\d*[.,]\d+(e-?\d+)?|\de-\d+"  # 0.0 too


def columns_to_fill(table: Table) -> list[int]:
    """A sample of ids alone gains one."""
    return table.other_columns() or [max(table.id_columns) + 1]


class Answers:
    """Labels, tags, probabilities or numbers."""

    def __init__(self, table: Table, spec: Any, probability_of: str | None) -> None:
        self.spec, self.columns = spec, columns_to_fill(table)
        examples = {row[column] for row in table.rows for column in self.columns}
        self.has_decimals = any(re.search(r"\d[.,]\d|\de-\d", each) for each in examples)
        self.spelled = spelling(spec)
        self.class_called = {label: name for name, label in self.spelled.items()}
        if table.rows[0][self.columns[0]] in self.spelled.keys() - self.class_called:
            self.spelled = {}  # the sample itself uses the names
        self.named: dict[int, str] = {}  # the class or number that each column is for
        choices = ", ".join(spec.classes)

        if len(self.columns) > 1 or (spec.target == "number" and len(spec.classes) > 1):
            self._read_titles(table)
            self.has_decimals |= spec.target != "classes" or probability_of is not None
            if not self.has_decimals:
                say("The sample has whole numbers, so tags are 0 or 1. See --probability_of all.")
        elif probability_of is not None:
            name = self.class_called.get(probability_of, probability_of)
            is_class = name in spec.classes and spec.target != "number"
            require(is_class, f"--probability_of must be one of: {choices}.")
            self.named, self.has_decimals = {self.columns[0]: name}, True
        elif spec.classes and spec.target not in ("number", "grade"):
            is_chance = any(re.fullmatch(DECIMAL, each) for each in examples - set(spec.labels))
            remedy = f"Add --probability_of with one of: {choices}."
            remedy += " For numbers, train with --data.target grade or number."
            require(not is_chance, f"{table.path} holds decimals. {remedy}")

    def _read_titles(self, table: Table) -> None:
        classes, unused = self.spec.classes, self.spec.form.get("unused", [])
        titles = {column: table.title(column) for column in self.columns}
        self.named = {column: self.class_called.get(x, x) for column, x in titles.items()}
        used = [name for name in self.named.values() if name not in unused]
        require(
            sorted(used) == sorted(classes) and (table.header or self.spec.target == "number"),
            f"There are several columns to fill, so the header of {table.path} must name each of "
            f"these once: {', '.join(classes)}. It has: {', '.join(self.named.values())}.",
        )

    def cell(self, row: Row, column: int, result: Any) -> str:
        target, name = self.spec.target, self.named.get(column)
        if name is not None and not self.has_decimals:
            return str(int(name in result.label))
        if name is not None:
            figures = result.values if target == "number" else result.probabilities
            return f"{figures.get(name, 0):.8g}"
        if target == "number" or (target == "grade" and self.has_decimals):
            return f"{next(iter(result.values.values())):.8g}"
        if target != "classes":
            return self.spelled.get(str(result.label), str(result.label))
        tags = [self.spelled.get(tag, tag) for tag in result.label]
        separator = self.spec.form["separator"]
        return json.dumps(tags, ensure_ascii=False) if separator == "[" else separator.join(tags)


def spelling(spec: Any) -> dict[str, str]:
    """Each class's name, to its label as the training data had it."""
    numbers = {name: str(number) for number, name in enumerate(spec.form.get("numbered", []))}
    return {name: numbers.get(x, x) for name, x in zip(spec.classes, spec.labels, strict=True)}


class RunLengths:
    """A row for each class of a mask. A placeholder's rows are repeated, once for each class."""

    def __init__(self, table: Table, spec: Any, order: runlengths.Order) -> None:
        self.table, self.order, self.repeats = table, order, 1
        self.colours = list(map(masks.colour_of, spec.labels))
        self.columns, self.class_column = columns_to_fill(table), None
        if table.other_columns():
            runs, self.class_column = run_length_columns(table, set())
            self.columns = [runs]

        own_names = spec.form.get("run_classes") or spec.labels[1:]  # never the background
        spellings = spec.labels[1:], spec.classes[1:], own_names, ["mask"] * (len(own_names) == 1)
        self.numbers = {name: n for names in spellings for n, name in enumerate(names, 1)}
        asked = {class_of(table, row, self.class_column) for row in table.rows}
        is_known, column = asked <= set(self.numbers), self.class_column
        if column is not None and len(asked) == 1 and not is_known:
            ends = [(row.raw[:column], row.raw[column + 1 :]) for row in table.rows]
            table.rows = [Row(0, [*a, name, *b]) for a, b in ends for name in own_names]
            self.repeats = len(own_names)
        else:
            choices = ", ".join(own_names)
            require(is_known, f"Each row of {table.path} must name one of the classes {choices}.")

    def cell(self, row: Row, column: int, result: Any) -> str:
        wanted = self.numbers[class_of(self.table, row, self.class_column)]
        return runlengths.encode(masks.class_numbers(result, self.colours) == wanted, self.order)
