"""Results as text."""

import codecs
import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from project.console import say, say_table
from project.files.disk import replacing

TAKEN_FOR = {"classes": "tags", "number": "numbers", "grade": "ordered grades", "mask": "masks"}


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
    """Each row ends with a Prediction, which becomes the label, any values and any chances."""
    for number, (*given, each) in enumerate(rows):
        label = [each.label] if each.probabilities or not each.values else []
        if not number:
            titles = (*names, *["label"] * len(label), *each.values, *each.probabilities)
            yield [inert(title) for title in titles]
        values = (float(f"{value:.8g}") for value in each.values.values())
        chances = (float(f"{p:.6g}") for p in each.probabilities.values())
        yield [*(inert(as_cell(cell)) for cell in (*given, *label)), *values, *chances]


def as_cell(label: Any) -> Any:
    """Tags are set apart by bars, since their names may hold spaces."""
    is_tags = isinstance(label, list) and all(isinstance(tag, str) for tag in label)
    return "|".join(label) if is_tags else label


def confusion_rows(scores: dict[str, Any], classes: list[str]) -> Iterator[list]:
    """A row for each true class, and a column for each answer. Of very many, only the pairs."""
    pairs = Counter(zip(scores["target"].tolist(), scores["predicted"].tolist(), strict=True))
    names = [inert(name) for name in classes]
    if len(classes) > 1000:
        yield ["true", "predicted", "images"]
        yield from ([names[true], names[said], n] for (true, said), n in sorted(pairs.items()))
        return
    yield ["true \\ predicted", *names]
    for true, name in enumerate(names):
        yield [name, *(pairs[true, said] for said in range(len(names)))]


def say_classes(splits: dict[str, Any], spec: Any) -> None:
    """What the labels were taken for, and how many images of each split have each."""
    if spec.target in TAKEN_FOR:
        say(f"The labels are {TAKEN_FOR[spec.target]} (--data.target {spec.target})")
    columns: list = [
        each.kind.summary(each.targets[each.ids]) if spec.classes else []
        for each in splits.values()
    ]
    rows = [list(row) for row in zip(spec.classes, *columns, strict=True)]
    rows[30:] = [[f"{len(rows) - 30:,} more", *[""] * len(splits)]] * (len(rows) > 30)
    say_table([["images", *splits], *rows, ["all", *map(len, splits.values())]])


def say_copies(train: Any, copies: list[list[str]], val: Any) -> None:
    splits = filter(None, (train, val))
    times = Counter(each.digests[row] for each in splits for row in each.ids.tolist())
    near = {digest for pair in copies for digest in pair}
    if near and (count := sum(n for digest, n in times.items() if digest in near or n > 1)):
        say(f"{count:,} images have a near-duplicate, and stay on its side of the split")


def say_shared_groups(train: Any, val: Any) -> None:
    """Only a split or folds that the user gave can have any."""
    known = set(train.groups_of(train.ids).tolist())
    if count := val and sum(group in known for group in val.groups_of(val.ids).tolist()):
        say(f"In your split, {count:,} validation image(s) share a group or a file with training")


def say_odd_copies(splits: dict[str, Any]) -> None:
    copies: dict[str, dict[tuple, str]] = defaultdict(dict)
    for split, images in splits.items():
        targets = images.targets.numpy()
        for row in images.ids.tolist():
            copies[images.digests[row]][split, targets[row].tobytes()] = images.names[row]
    if odd := [list(names.values()) for names in copies.values() if len(names) > 1]:
        example = " and ".join(odd[0][:2])
        say(f"{len(odd)} file(s) have a copy with another label or split, such as {example}")
