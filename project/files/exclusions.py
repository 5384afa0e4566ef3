"""A list of files to leave out: an audit.csv, or a name on each line."""

import os
from pathlib import Path

from project.console import say
from project.errors import require_none
from project.files.disk import read_text
from project.files.rows import readings
from project.files.tables import FileIndex


def listed(path: Path, encoding: str | None) -> list[str]:
    tables = [rows for _, rows in readings(path, encoding) if rows]
    for header, *rows in tables:
        if "path" in header.cells and len(header.cells) > 1:
            return [row[header.cells.index("path")].removeprefix("'") for row in rows]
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
            problems += [] if len(matches) == 1 else [f"{name} fits {len(matches)} images"]
            found.update(matches)
    require_none(problems, f"Each line of {path} must name one file:")
    say(f"Leaving out {len(found):,} image(s) that {path.name} names")
    return found


def is_elsewhere(path: Path) -> bool:
    """A real file that is no part of this data, such as a test image."""
    return path.exists() or any(above.is_file() for above in path.parents)
