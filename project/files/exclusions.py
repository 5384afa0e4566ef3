"""A list of files to leave out: an audit.csv, or a name on each line."""

import glob
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from project.console import say
from project.errors import require_none
from project.files.cells import Labels
from project.files.disk import read_text
from project.files.folders import is_image, relative_names
from project.files.rows import readings
from project.files.tables import FileIndex


def listed(path: Path, encoding: str | None) -> list[str]:
    tables = [rows for _, rows in readings(path, encoding) if rows]
    for rows in tables:
        for start, header in enumerate(rows[:10], 1):  # a spreadsheet may have put a title above
            if "path" in (titles := [cell.lower() for cell in header.cells]) and len(titles) > 1:
                return [row[titles.index("path")].removeprefix("'") for row in rows[start:]]
    if path.suffix.lower() == ".txt" and tables:  # whose names may hold commas and spaces
        return [line.strip() for line in read_text(path, encoding).splitlines() if line.strip()]
    return [row[0] for rows in tables[:1] for row in rows if row[0] != "path"]


def excluded(
    path: Path, images: list[Path], root: Path, given: Path, encoding: str | None
) -> set[Path]:
    """`given` is the root as the user named it, which differs for an archive."""
    index, found, problems = FileIndex(images, root), set(), []
    by_path = {
        os.path.normpath(given / image.relative_to(root)): image
        for image in images
        if root in image.parents
    }
    by_path |= {os.path.normpath(image): image for image in images}
    for name in listed(path, encoding):
        if image := by_path.get(os.path.abspath(name)):
            found.add(image)
        elif not is_elsewhere(Path(name)):
            # Not by the name alone, or test/3.png would take train/3.png with it.
            matches = index.files.get(name.replace("\\", "/").removeprefix("./"), [])
            if len(matches) > 1 or not (matches or was_deleted(Path(name))):
                problems.append(f"{name} fits {len(matches)} images")
            found.update(matches)
    require_none(problems, f"Each line of {path} must name one file:")
    say(f"Leaving out {len(found):,} image(s) that {path.name} names")
    return found


def kept_rows(names: list[str], path: Path | None, encoding: str | None) -> list[int]:
    """Of a table of pixels. An audit puts another table's name, and a colon, before its rows."""
    unwanted = {name for name in listed(path, encoding) if ": " not in name} if path else set()
    require_none(
        sorted(unwanted - set(names)), f"Each line of {path} must name a row, as in row 7:"
    )
    if path:
        say(f"Leaving out {len(unwanted):,} row(s) that {path.name} names")
    return [number for number, name in enumerate(names) if name not in unwanted]


def without_excluded(labels: Labels, data: Any) -> Labels:
    """A run keeps the names that it left out, since the list may well be edited later."""
    stored = data.spec.form.get("excluded", {}) if data.spec else {}
    if data.exclude is None:
        return labels
    if (names := stored.get(data.exclude.name)) is None:
        found = excluded(data.exclude, labels.keys(), data.folder, data.root, data.encoding)
        names = relative_names(sorted(found), data.folder)
    pairs = zip(labels.keys(), relative_names(labels.keys(), data.folder), strict=True)
    unwanted = set(names)
    gone = {image for image, name in pairs if name in unwanted}
    if count := sum(labels.splits.get(image) == "test" for image in gone):
        say(f"{count:,} test image(s) are left out, which may raise the test scores")
    labels = labels.without(gone)
    return replace(labels, form=labels.form | {"excluded": {data.exclude.name: names}})


def is_elsewhere(path: Path) -> bool:
    """A real file that is no part of this data, such as a test image."""
    return path.exists() or any(above.is_file() for above in path.parents)


def was_deleted(path: Path) -> bool:
    """From a folder that is still there, as one does with the broken files that an audit names."""
    is_in_a_folder = is_image(path) and len(path.parts) > 1 and path.parent.is_dir()
    return is_in_a_folder and not any(path.parent.glob(f"{glob.escape(path.stem)}.*"))
