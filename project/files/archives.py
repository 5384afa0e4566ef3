"""Zip and Parquet files, unpacked once into the cache and then read as folders."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from filelock import FileLock

from project.console import import_extra, progress_bar, short
from project.errors import UserError, first_line, require, require_none
from project.files.cache import cache_root, stamp
from project.files.folders import entries, is_image, split_in
from project.files.rows import is_id
from project.files.store import caching

MOST_GROWTH, ANY_GROWTH_BELOW = 200, 10**9  # times the archive's size; bytes
CLASS_NAMES = ".class-names.json"  # of each numbered column in the Parquet files


def unpacked(path: Path, encoding: str | None = None) -> Path:
    """The same place, where any step on the way may be a zip file, as in data.zip/train."""
    if not path.exists() and path.parent != path:
        above = unpacked(path.parent, encoding)
        is_inside = above.is_relative_to(cache_root()) and not (above / path.name).exists()
        wrappers = (each for each in (above, *above.parents) if cache_root() in each.parents)
        same_name = (each for each in wrappers if each.name == path.name)
        path = next(same_name, above / path.name) if is_inside else above / path.name
    if not (path.suffix.lower() == ".zip" and path.is_file()):
        return path
    place = cached_folder([path], partial(from_zip, path, encoding))
    while place.is_dir() and len(inside := entries(place)) == 1:  # a wrapping folder, or one table
        place = Path(inside[0])
    return place


def image_folder(path: Path, encoding: str | None = None) -> Path:
    """As `unpacked`, and images inside Parquet files become files beside a metadata.jsonl."""
    path = unpacked(path, encoding)
    inside = [Path(entry) for entry in entries(path)] if path.is_dir() else [path]
    only_data = [each.name for each in inside if each.is_dir()] in ([], ["data"])
    if path.is_dir() and only_data and not any(map(is_image, inside)):
        inside += sorted(path.glob("data/*.parquet"))  # as Hugging Face lays them out
    elif path.is_dir():
        return path
    files = [each for each in inside if each.suffix == ".parquet" and each.is_file()]
    return cached_folder(files, partial(from_parquet, files)) if files else path


def root_folder(root: Path | None, encoding: str | None) -> Path:
    folder = root and image_folder(root, encoding)
    if folder and folder.is_dir():
        return folder
    missing = f"There is no folder {root}. " if root else ""
    missing += "A table of pixels needs --config pixels. " if folder and folder.is_file() else ""
    raise UserError(f"{missing}Name the folder of your images with --data.root.")


def as_named(path: Path, folder: Path, given: Path) -> str:
    """As the user knows it, and not by its place in the cache."""
    is_unpacked = cache_root() in folder.parents and folder in path.parents
    return short(given / path.relative_to(folder) if is_unpacked else path)


def cached_folder(sources: list[Path], fill: Callable[[Path], None]) -> Path:
    key = zlib.crc32("".join(stamp(path.absolute()) for path in sources).encode())
    home = cache_root() / "unpacked" / f"{stamp(sources[0].absolute())[:16]}{key:08x}"
    folder, draft = home / sources[0].name, home / "draft"
    with caching(home):
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(home / "lock"):
            if not folder.exists():
                shutil.rmtree(draft, ignore_errors=True)  # a kill may have left one
                draft.mkdir()
                try:
                    fill(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    return folder


def require_room(source: Path, size: int, folder: Path) -> None:
    limit = max(ANY_GROWTH_BELOW, MOST_GROWTH * source.stat().st_size)
    growth = f"{source} would unpack to {size / 1e9:,.1f} GB"
    require(size <= limit, f"{growth}, over {MOST_GROWTH} times its size. Unpack it yourself.")
    has_room = size < shutil.disk_usage(folder).free
    require(has_room, f"{growth}, more than is free in {cache_root()}. See XDG_CACHE_HOME.")


def from_zip(path: Path, encoding: str | None, folder: Path) -> None:
    try:
        archive = zipfile.ZipFile(path, metadata_encoding=encoding or "utf-8")
    except (zipfile.BadZipFile, OSError) as error:
        raise UserError(f"{path} is cut off, or not a zip file. Download it again.") from error
    except (UnicodeDecodeError, LookupError) as error:
        remedy = "Name their encoding, such as --data.encoding cp932 or cp437."
        raise UserError(f"The names in {path} are not Unicode. {remedy}") from error
    with archive:
        members, problems = archive.infolist(), []
        names = {member.filename: PureWindowsPath(member.filename) for member in members}
        leaving = [text for text, name in names.items() if name.anchor or ".." in name.parts]
        require_none(leaving, f"{path} is refused, since these paths lead out of it:")
        require_room(path, sum(member.file_size for member in members), folder)
        with progress_bar("Unpacking", len(members), "file") as bar:
            for member in members:
                member.filename = member.filename.replace("\\", "/")
                try:
                    archive.extract(member, folder)
                except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
                    cause = "has a password" if member.flag_bits & 1 else first_line(error)
                    problems.append(f"{member.filename}: {cause}")
                bar.update()
    require_none(problems, f"These files in {path} cannot be unpacked:")


def from_parquet(files: list[Path], folder: Path) -> None:
    is_divided = len({split_in(path.stem) for path in files}) > 1
    counts: dict[Path, int] = {}
    for path in files:
        place = folder / (split_in(path.stem) or "train") if is_divided else folder
        place.mkdir(exist_ok=True)
        with (place / "metadata.jsonl").open("a", encoding="utf-8") as table:
            for content, name, row in parquet_rows(path, folder):
                counts[place] = counts.get(place, 0) + 1
                name = PureWindowsPath(str(counts[place] if name is None else name)).name
                name = name.lstrip(".")
                name += "" if is_image(Path(name)) else ".jpg" if content[:1] == b"\xff" else ".png"
                name = f"{counts[place]}-{name}" if (place / name).exists() else name
                (place / name).write_bytes(content)
                table.write(json.dumps({"file_name": name} | row, default=str) + "\n")


def parquet_rows(path: Path, folder: Path) -> Iterator[tuple[bytes, Any, dict[str, Any]]]:
    """Each image's content, its name if it has one, and its other cells."""
    parquet, arrow = import_extra("pyarrow.parquet", "parquet"), import_extra("pyarrow", "parquet")
    try:
        file = parquet.ParquetFile(path)
        schema, groups = file.schema_arrow, map(file.metadata.row_group, range(file.num_row_groups))
        require_room(path, sum(group.total_byte_size for group in groups), folder)
        columns = [field.name for field in schema if "binary" in str(field.type)]
        remedy = "A table of labels goes to --data.labels."
        require(len(columns) == 1, f"{path} needs one column of images, not {columns}. {remedy}")
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        names = {n: f["names"] for n, f in features.items() if isinstance(f, dict) and "names" in f}
        (folder / CLASS_NAMES).write_text(json.dumps(names))
        ids = list(filter(is_id, schema.names))
        for batch in file.iter_batches(64):
            for row in batch.to_pylist():
                image = row.pop(columns[0])
                image = image if isinstance(image, dict) else {"bytes": image}
                row |= {n: dict(enumerate(known)).get(row[n]) for n, known in names.items()}
                yield image["bytes"] or b"", row.pop(ids[0]) if ids else image.get("path"), row
    except arrow.ArrowException as error:
        raise UserError(f"{path} is cut off, or not Parquet: {first_line(error)}") from error


def numbered_classes(folder: Path, labels: set[str]) -> list[str]:
    """The names in the order of their numbers, if these labels were numbers in Parquet files."""
    path = folder / CLASS_NAMES
    columns = json.loads(path.read_bytes()).values() if path.is_file() else []
    found: list[str] = next((names for names in columns if labels <= set(names)), [])
    return [] if any(map(str.isdigit, found)) else found  # or a number could mean two classes
