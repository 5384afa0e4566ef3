"""Tables that hold the pixels themselves: a column for each, or all in one cell."""

import csv
import hashlib
import io
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from project.errors import UserError, first_line, require
from project.files.decode import Size, sides
from project.files.disk import read_text
from project.files.rows import Row, is_id
from project.files.tables import Table

FEWEST = 64  # pixels in an image
LEVEL = r"\d+(\.\d*)?(e-\d+)?"
IN_ONE_CELL = re.compile(rf"\[?\s*({LEVEL}[\s,]+){{{FEWEST - 1}}}")
PADDED_TITLE = re.compile(rf"[^,;\t]+[,;\t]{{{FEWEST - 1},}}")  # as a spreadsheet saves one


@dataclass
class PixelTable:
    pixels: np.ndarray  # uint8 [images, height, width, channels]
    table: Table  # the other columns
    ids: list[str]  # none, if the rows are known by their numbers alone


def digests_of(pixels: np.ndarray) -> list[str]:
    return [hashlib.sha256(image.data).hexdigest()[:32] for image in pixels]


def read_pixels(path: Path, size: Size | None, encoding: str | None) -> PixelTable:
    lines = read_text(path, encoding).splitlines()
    lines = [line for line in lines if line.lstrip(',;\t "')]
    lines = lines[1:] if lines and PADDED_TITLE.fullmatch(lines[0]) else lines
    delimiter = max(",\t;", key="".join(lines[:3]).count)
    top = list(csv.reader(lines[:5], delimiter=delimiter, skipinitialspace=True))
    top = [cells if len(cells) == max(map(len, top)) else [] for cells in top]  # or it is a title
    example = next(filter(None, reversed(top)), [])
    require(pixel_columns(None, example, size), f"{path} is not a table of pixels.")
    start = next(number for number, cells in enumerate(top) if cells)
    header = top[start] if is_header(top[start]) else None
    columns, start = pixel_columns(header, example, size), start + bool(header)
    require(lines[start:], f"{path} has no rows.")

    is_whole = "." not in "".join(example[column] for column in columns)
    dtype = np.int16 if is_whole else np.float32
    before, after = columns[0], len(example) - columns[-1] - 1
    middle = (object if len(columns) == 1 else dtype, (len(columns),))
    fields = [("before", object, (before,)), ("pixels", *middle), ("after", object, (after,))]
    try:
        rows = np.loadtxt(lines[start:], fields, None, delimiter, quotechar='"', ndmin=1)
        values = rows["pixels"]
        if len(columns) == 1:
            text = "\n".join(values[:, 0]).translate(str.maketrans("[],", "   "))
            values = np.loadtxt(io.StringIO(text), dtype, ndmin=2)
    except ValueError as error:
        cause = first_line(error).partition("; use")[0]
        raise UserError(
            f"{path} is cut off or has a bad cell. Below its header, {cause}"
        ) from error
    require(len(values) == len(rows), f"{path} has a row without pixels.")
    values = in_order(values, [header[column] for column in columns] if header else [])
    others = np.hstack([rows["before"], rows["after"]]).tolist()
    titles = header and Row(start, header[:before] + header[columns[-1] + 1 :])
    body = [Row(number, cells) for number, cells in enumerate(others, start + 1)]
    id_columns = [c for c, title in enumerate(titles.cells if titles else []) if is_id(title)][:1]
    ids = [row[column] for column in id_columns for row in body]
    table = Table(path, delimiter, titles or None, body, id_columns)
    return PixelTable(as_images(values, size, path), table, ids)


def in_order(values: np.ndarray, titles: list[str]) -> np.ndarray:
    """By the one number in each title. Sorted as text, pixel10 would come before pixel2."""
    found = [re.findall("[0-9]+", title) for title in titles]
    numbers = [int(each[0]) for each in found if len(each) == 1]
    is_shuffled = len(set(numbers)) == len(titles) and numbers != sorted(numbers)
    return values[:, np.argsort(numbers)] if is_shuffled else values


def is_header(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if re.fullmatch(LEVEL, cell.strip())]
    as_pandas_numbers_them = [str(n) for n in range(len(numbers))]
    counts_up = numbers[-FEWEST:] == as_pandas_numbers_them[-FEWEST:]
    is_words = 2 * len(numbers) < len(cells) and not any(map(IN_ONE_CELL.match, cells))
    return is_words or (len(numbers) >= FEWEST and counts_up)


def pixel_columns(header: list[str] | None, cells: list[str], size: Size | None) -> list[int]:
    if single := [column for column, cell in enumerate(cells) if IN_ONE_CELL.match(cell)]:
        return single[:1]
    if len(cells) < FEWEST:
        return []
    if header:  # pixel0, pixel1 and so on
        shapes = [re.sub(r"\d+", "0", title) for title in header]
        return [column for column, shape in enumerate(shapes) if shape == shapes[len(shapes) // 2]]
    return list(range(0 if shape_for(len(cells), size) else 1, len(cells)))  # a label comes first


def shape_for(count: int, size: Size | None) -> tuple[int, int, int] | None:
    for channels in (1, 3):
        height, width = sides(size or math.isqrt(count // channels))
        if height * width * channels == count:
            return height, width, channels
    return None


def as_images(values: np.ndarray, size: Size | None, path: Path) -> np.ndarray:
    if (shape := shape_for(values.shape[1], size)) is None:
        remedy = "Give the images' own size as --data.image_size HEIGHTxWIDTH."
        raise UserError(f"{path} has {values.shape[1]} pixels in a row, which do not fit. {remedy}")
    low, high = values.min(), values.max()
    require(0 <= low <= high <= 255, f"{path} has pixels from {low} to {high}, not 0 to 255.")
    if values.dtype.kind == "f":
        values = (values * (255 if high <= 1 else 1)).round()
    pixels = values.astype(np.uint8)
    # Colours come pixel by pixel or plane by plane. The right reading is the smoother one.
    both = [pixels.reshape(-1, *shape), np.moveaxis(pixels.reshape(-1, shape[2], *shape[:2]), 1, 3)]
    roughness = [sum(abs(np.diff(x[:99].astype(int), 1, a)).sum() for a in (1, 2)) for x in both]
    return np.ascontiguousarray(both[int(np.argmin(roughness))])
