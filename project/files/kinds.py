"""What label cells plainly are: a class, tags, numbers or a grade. If they could be two, ask."""

import re
from collections import Counter

from project.errors import UserError
from project.files.cells import MISSING, NO, YES, Entry, unlisted

NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)([.,]\d+)?|\.\d+)([eE][+-]?\d+)?")  # 007 is a name
MEASURED = r"sever|grade|rating|score|pularity|price|weight|height|length|width|amount|angle"
MEASURED += r"|(?<![a-z])(age|count|year|size|level|stage|area|mass)s?(?![a-z])"
FEW = 20  # whole numbers that are still classes or grades


def kind_of(entries: list[Entry], titles: list[str], has_names: bool, is_named: bool) -> str:
    """`is_named`: the user has named the one column that there is, so it may stand as it is."""
    if len(titles) > 1:
        return kind_of_columns(entries)
    column, title = [entry.cells[0] for entry in entries], titles[0]
    as_numbers = None if has_names else kind_if_numbers(column, title)
    return as_numbers or kind_of_words(set(column) - MISSING - {""}, title, is_named)


def kind_of_columns(entries: list[Entry]) -> str:
    if not {cell for entry in entries for cell in entry.cells} <= YES | NO:
        return "number"
    is_several = any(sum(cell in YES for cell in entry.cells) > 1 for entry in entries)
    return "classes" if is_several else "class"


def kind_if_numbers(column: list[str], title: str) -> str | None:
    """None, if the cells are words, or lists such as "3 17"."""
    cells, is_measured = set(column) - MISSING - {""}, re.search(MEASURED, title.lower())
    numbers = {cell for cell in cells if NUMBER.fullmatch(cell)}
    numbers |= {cell for cell in cells if is_measured and re.fullmatch("[0-9]+", cell)}
    if sum(cell in numbers for cell in column) <= 0.7 * len(column):
        return None
    pairs = [cell.split(",") for cell in numbers if "," in cell]
    may_be_tags = pairs and all(set(pair) <= numbers for pair in pairs)
    if numbers == cells and may_be_tags and not is_measured:
        raise either(title, f"{','.join(pairs[0])} be two tags or one number", "classes")
    has_text = any(not re.fullmatch(r"[\d\s|;,]+", cell) for cell in cells - numbers)
    return kind_of_numbers(numbers, title, has_text) if numbers == cells or has_text else None


def kind_of_words(cells: set[str], title: str, is_named: bool) -> str:
    if any(len(unlisted(cell)) > 1 for cell in cells):
        return "classes"
    are_tags, doubtful = combinations(cells)
    doubtful = doubtful or with_shared_parts(cells, bool(re.search("(?i)tags|labels", title)))
    if doubtful and not (are_tags or is_named):
        raise either(title, f"{min(doubtful)!r} be several labels or one", "classes", "class")
    return "classes" if are_tags else "class"


def kind_of_numbers(cells: set[str], title: str, has_text: bool) -> str:
    numbers = [float(cell.replace(",", ".")) for cell in cells]
    is_whole = all(number.is_integer() for number in numbers)
    if re.search(r"(?i:class|categ|species|breed|(?<![a-z])id$)|I[dD]$", title) and is_whole:
        return "class"
    if re.search(MEASURED, title.lower()) and len(numbers) > 2:
        return "grade" if is_whole and len(numbers) <= FEW else "number"
    if not is_whole:
        return "number" if len(numbers) > FEW / 2 else "class"
    is_gapless = max(numbers) - min(numbers) < len(numbers)
    if len(numbers) <= FEW or has_text or (is_gapless and "label" in title.lower()):
        return "class"
    raise either(title, f"these {len(numbers)} numbers be classes or measurements", "class")


def either(title: str, question: str, one: str, other: str = "number") -> UserError:
    return UserError(
        f"In column {title}, could {question}? Add --data.target {one} or --data.target {other}."
    )


def combinations(cells: set[str]) -> tuple[bool, set[str]]:
    """Whether cells plainly list tags, and those that may: "cat dog", not "golden retriever"."""
    words = {cell: set(re.split(r"[\s|;]+|,(?!\d{3}\b)\s*", cell)) for cell in cells}
    several = {cell: parts for cell, parts in words.items() if len(parts) > 1}
    tags = set().union(*words.values())
    sure = {c for c, parts in several.items() if parts <= cells or all(map(str.isdigit, parts))}
    is_plain = len(sure) > 1 or any("|" in cell for cell in several)
    if len(tags) < len(words) and len(set(map(len, words.values()))) > 2:
        return is_plain or 2 * len(tags) < len(words), set(several)  # few words, many lengths
    return is_plain, sure


def with_shared_parts(cells: set[str], is_plural: bool) -> set[str]:
    """Such as "cat;indoor" beside "dog;indoor" and "cat;outdoor", of which none stands alone."""
    separator = r"[;,\s]+" if is_plural else r"\s*[;,]\s*"
    parts = {cell: set(re.split(separator, cell)) for cell in cells}
    times = Counter(part for each in parts.values() for part in each)
    shared = {part for part in times if times[part] > 1}
    is_common = len(shared) > max(1, len(times) / 2)
    return {cell for cell in cells if len(parts[cell]) > 1 and is_common}
