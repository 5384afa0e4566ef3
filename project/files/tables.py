"""Tables whose rows name images: label tables and sample submissions, however they were saved."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from project.errors import require, require_none
from project.files.decode import EXTENSIONS
from project.files.folders import nfc
from project.files.rows import SPREADSHEETS, Row, readings

Lookup = Callable[[str], Sequence[Hashable]]  # everything that a cell could name
SAMPLED = 5000  # rows that show what a column is
# What Label Studio puts before a name, and the class that a table of masks puts after it.
ADDITIONS = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)|(?<=\.[a-z]{3})_[^/]+$")


@dataclass
class Table:
    path: Path
    delimiter: str
    header: Row | None
    rows: list[Row]
    id_columns: list[int]  # several, if the table names each image twice
    unmatched: list[str] = field(default_factory=list)  # what is wrong with rows that name none

    def title(self, column: int) -> str:
        """The column's header, or else its number, counting from 1."""
        return (self.header and self.header[column]) or str(column + 1)

    def other_columns(self) -> list[int]:
        """Without the blank ones, and the unnamed row numbers that pandas adds."""
        width = max(len(row.cells) for row in self.rows)
        used = {column for column in range(width) if any(row[column] for row in self.rows)}
        named = set(self.header.filled()) if self.header else used
        index = {0} if self.title(0) == "Unnamed: 0" else set()
        return sorted((named | used - {0}) - index - set(self.id_columns))


class FileIndex:
    """Finds the files that an id could mean, with or without its folders and extension."""

    def __init__(self, paths: Sequence[Path], root: Path) -> None:
        self.files: dict[str, list[Path]] = defaultdict(list)
        self.folders: set[str] = set()
        for path in paths:
            parts = nfc("/".join((root.name, *path.parts[len(root.parts) :]))).split("/")
            self.folders.update(parts[:-1])
            for start in range(len(parts)):
                name = "/".join(parts[start:])
                self.files[name].append(path)
                self.files[name.removesuffix(path.suffix)].append(path)

    def __call__(self, cell: str) -> list[Path]:
        return self._find(cell) or self._find(ADDITIONS.sub("", cell))

    def _find(self, cell: str) -> list[Path]:
        parts = cell.replace("\\", "/").split("/")
        for start in range(len(parts)):
            name = "/".join(parts[start:])
            if found := self.files.get(name) or self.files.get(without_extension(name)):
                return found
            if parts[start] in self.folders:  # train/3.png is never test/3.png
                break
        return []

    def match(self, table: Table) -> list[tuple[Row, Any]]:
        """Each row with its image. The other rows are noted in the table."""
        matched = []
        for row in table.rows:
            name = row[table.id_columns[0]]
            if len(found := self(name)) == 1:
                matched.append((row, found[0]))
            else:
                cause = f"could be {' or '.join(map(str, found))}" if found else "has no image"
                table.unmatched.append(f"row {row.number}: {name or 'the empty id'} {cause}")
        return matched


def without_extension(name: str) -> str:
    stem, dot, extension = name.rpartition(".")
    return stem if dot + extension.lower() in EXTENSIONS else name


def read_table(
    path: Path, lookup: Lookup, what: str, encoding: str | None = None, id_column: str | None = None
) -> Table:
    """The right delimiter is the one that yields a column which names the most of `what`."""
    is_for_files, lookup, found = isinstance(lookup, FileIndex), cache(lookup), []
    for delimiter, rows in readings(path, encoding):
        width = max((len(row.cells) for row in rows), default=0)
        named = [[lookup(row[column]) for row in rows] for column in range(width)]
        counts = [len(set(map(tuple, filter(None, column)))) for column in named]
        found.append((max(counts, default=0), width, delimiter, rows, named, counts))
    most, _, delimiter, rows, named, counts = max(found, key=lambda reading: reading[:2])
    require(most, f"No column of {path} names {what}.")
    sheets = sum(reading[0] > most / 2 for reading in found) if path.suffix in SPREADSHEETS else 1
    require(sheets == 1, f"{sheets} sheets of {path} name {what}. Save the right one alone.")

    best = choose_ids(rows, counts, id_column) if is_for_files else [counts.index(most)]
    require(best, f"{path} has no column {id_column} that names {what}.")
    require(
        counts[best[0]],
        f"In {path}, no file in column {best[0] + 1} is {what}: {rows[-1][best[0]]}",
    )
    header, body = find_header(rows, best[0], lookup)
    alike = [
        c for c in range(len(counts)) if named[c][-len(body) :] == named[best[0]][-len(body) :]
    ]
    table, rows = Table(path, delimiter, header, body, list(dict.fromkeys([best[0], *alike]))), body
    rivals = [column for column in best if column not in alike]
    require(
        not rivals,
        f"In {path}, both column {' and column '.join(map(table.title, [best[0], *rivals]))} "
        "could name the images. Choose with --data.id_column, or add the extension to the ids.",
    )
    width = header.filled()[-1] + 1 if header else 0
    wide = [f"row {row.number}" for row in rows if header and any(row.cells[width:])]
    require_none(wide, f"In {path}, these have more cells than the header. Is a quote missing?")
    return table


def choose_ids(rows: list[Row], counts: list[int], name: str | None) -> list[int]:
    """The columns that could name the images. `counts` says how many each would find."""
    columns = sorted(range(len(counts)), key=lambda column: -counts[column])
    rows = rows[:SAMPLED]
    if name:
        return [c for c in columns if name in (str(c + 1), *(row[c] for row in rows[:10]))][:1]

    def share(column: int, test: Callable[[str], bool]) -> float:
        return sum(test(row[column]) for row in rows) / len(rows)

    # A running number finds images by chance. File names do not, even if some are missing.
    files = [c for c in columns if share(c, lambda cell: cell != without_extension(cell)) >= 0.5]
    words = [c for c in columns if 2 * counts[c] > max(counts) and share(c, str.isdigit) < 0.5]
    titled = [c for c in columns if 2 * counts[c] > max(counts) and not is_row_index(rows, c)]
    candidates = files or words or titled or columns
    return [c for c in candidates if counts[c] >= 0.75 * counts[candidates[0]]]


def is_row_index(rows: list[Row], column: int) -> bool:
    """As pandas writes it: the first column, under no title or "Unnamed: 0"."""
    return column == 0 and rows[0][0] in ("", "Unnamed: 0")


def find_header(rows: list[Row], column: int, lookup: Lookup) -> tuple[Row | None, list[Row]]:
    """The header and the rows below it. A first row whose image is missing is not a header."""
    known = [row for row in rows if lookup(row[column])][:SAMPLED]
    patterns = {re.sub(r"\d+", "0", row[column]) for row in known}
    lengths = {len(row[column]) for row in known}
    values = {(other, row[other]) for row in known for other in row.filled()}

    def is_data(row: Row) -> bool:
        name, others = row[column], [c for c in row.filled() if c != column]
        like_an_id = name != without_extension(name) or re.sub(r"\d+", "0", name) in patterns
        like_a_hash = len(name) in lengths and len(lengths) == 1 and re.search(r"\d", name)
        # Classes called 0 and 1 can head their own columns, so one match must be the only cell.
        like_a_label = any(
            (c, row[c]) in values and (len(others) == 1 or not row[c].isdigit()) for c in others
        )
        return bool(lookup(name) or (others and (like_an_id or like_a_hash or like_a_label)))

    first = next(position for position, row in enumerate(rows) if is_data(row))
    # The header is the fullest row above the data. A title has one cell, a row of units some gaps.
    top = max(reversed(range(first)), key=lambda n: len(rows[n].filled()), default=None)
    if top is None or (rows[top].filled() == [0] and len(known[0].filled()) > 1):
        return None, rows[first:]
    return rows[top], rows[top + 1 :]
