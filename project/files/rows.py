"""The cells of a file, as text: CSV and its relatives, spreadsheets, JSON and Parquet."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from project.console import import_extra
from project.errors import UserError, first_line, require
from project.files.disk import read_text
from project.files.folders import nfc

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
PATH_AND_LABEL = re.compile(r"\s*(.+?\.[a-zA-Z]{3,4}|\S+) +(.*)")
csv.field_size_limit(2**30)  # a run-length mask is one long cell


class Row:
    __slots__ = ("cells", "number", "raw")

    def __init__(self, number: int, raw: list[str]) -> None:
        self.number, self.raw = number, raw  # the line in the file, and its cells as they stand
        cells = [cell.strip().strip("\0") for cell in raw]
        self.cells = cells if "".join(cells).isascii() else list(map(nfc, cells))

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def filled(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell]


def readings(path: Path, encoding: str | None) -> Iterator[tuple[str, list[Row]]]:
    """Each way to read the file, with its delimiter. A workbook has one for each sheet."""
    suffix = path.suffix.lower()
    if suffix in SPREADSHEETS:
        try:
            book = CalamineWorkbook.from_path(path)
            sheets = [book.get_sheet_by_name(name).to_python(False) for name in book.sheet_names]
        except (CalamineError, OSError) as error:
            raise UserError(f"Cannot read {path}: {first_line(error)}") from error
        yield from ((",", as_rows(sheet)) for sheet in sheets)
    elif suffix in (".json", ".jsonl", ".parquet"):
        yield ",", as_rows(*records(path, encoding))
    else:
        text = read_text(path, encoding)
        has_pixels = re.search(r"[,\t;](?:\d{1,3}[,\t;]){255}(?:[2-9]|\d{2,3})\b", text[:20_000])
        require(not has_pixels, f"{path} holds pixels. Use --config pixels --data.root {path}")
        yield from ((each, parse(text, each)) for each in ",\t;" if each in text)
        if not re.search(r"[,\t;]", text.lstrip().partition("\n")[0]):  # "path label", or ids alone
            pairs = ((PATH_AND_LABEL.fullmatch(line), line) for line in text.splitlines())
            lines = (found.groups() if found else [line.strip('"')] for found, line in pairs)
            yield " " if " " in text.strip() else ",", as_rows(lines)


def parse(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = (Row(reader.line_num, cells) for cells in reader)
    return [row for row in rows if any(row.cells)]


def records(path: Path, encoding: str | None) -> tuple[Iterable, int]:
    """A list of objects, a list of names or a map; and the number of its first line."""
    try:
        if path.suffix.lower() == ".parquet":
            content = import_extra("pyarrow.parquet", "parquet").read_table(path).to_pylist()
        elif path.suffix.lower() == ".jsonl":
            lines = read_text(path, encoding).split("\n")
            content = json.loads("[" + ",\n".join(filter(str.strip, lines)) + "]")
        else:
            content = json.loads(read_text(path, encoding))
    except (ValueError, OSError) as error:
        raise UserError(f"Cannot read {path}: {first_line(error)}") from error
    if isinstance(content, dict):
        return content.items(), 1
    if not (isinstance(content, list) and all(isinstance(each, dict) for each in content)):
        return enumerate(content if isinstance(content, list) else []), 1
    titles = list(dict.fromkeys(title for each in content for title in each))
    return [titles, *(map(each.get, titles) for each in content)], 0


def is_id(title: str) -> bool:
    return bool(re.fullmatch(r"(?i)((image|img|row).?)?id|(file|image).?name|file", title))


def as_rows(lines: Iterable[Iterable], first: int = 1) -> list[Row]:
    rows = (Row(number, list(map(as_text, line))) for number, line in enumerate(lines, first))
    return [row for row in rows if any(row.cells)]


def as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    is_whole = isinstance(value, float) and value.is_integer()  # a spreadsheet has only floats
    return "" if value is None else str(int(value) if is_whole else value)
