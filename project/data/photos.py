"""The user's own image files."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from project.console import say, say_table
from project.data.images import Images
from project.data.module import ImageData
from project.data.targets import Classes
from project.engine.protocols import Spec
from project.errors import UserError, require, require_none
from project.files.cache import cache_folder, cached_photos
from project.files.folders import (
    Labelled,
    find_images,
    nfc,
    read_classes,
    read_layout,
    subfolders,
)
from project.files.labels import Reading, read_labels, read_names
from project.files.splits import join_groups


class Photos(ImageData):
    """Images in one folder per class, or in any folders with a table of labels.

    Args:
        root: The folder of images.
        val_root: Validation images in class folders of their own, if they are not under root.
        labels: A table with a row for each image: its file name and its label.
        label_column: Which column is the label, by header or by number from 1.
        label_names: A second table that gives each label a name, for reports.
        group_column: Images that agree in this column, such as a patient's, are never split up.
        image_size: Each image is squeezed to a square of this many pixels.
        id_column: Which column names the images, if two could.
        target: class takes each cell as one class, even NA, a score or what looks like a list.
        keep_split: Use a split that the table gives, by a column or by its train/ and val/ paths.
    """

    def __init__(
        self,
        root: Path | None = None,
        val_root: Path | None = None,
        labels: Path | None = None,
        label_column: str | None = None,
        label_names: Path | None = None,
        group_column: str | None = None,
        image_size: int = 224,
        id_column: str | None = None,
        target: Literal["class"] | None = None,
        keep_split: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(image_size > 0, f"--data.image_size must be 1 or more, not {image_size}.")
        require(labels or not (label_column or group_column), "A column needs --data.labels.")
        self.root, self.val_root, self.labels, self.label_names = (
            Path(path).absolute() if path else None
            for path in (root, val_root, labels, label_names)
        )
        columns = label_column, group_column, id_column
        self.reading = Reading(*columns, self.encoding, bool(target), bool(label_names), keep_split)
        self.image_size = image_size

    def find(self, root: Path) -> tuple[dict[str, Labelled], dict[Path, str]]:
        """The labelled files of each split, and the groups."""
        return (
            read_labels(self.labels, root, self.reading) if self.labels else (read_layout(root), {})
        )

    @cached_property
    def found(self) -> dict[str, Images]:
        if not self.root or not self.root.is_dir():
            missing = f"There is no folder {self.root}. " if self.root else ""
            raise UserError(f"{missing}Name the folder of your images with --data.root.")
        splits, groups = self.find(self.root)
        if self.val_root:
            splits["val"] = read_classes(self.val_root, subfolders(self.val_root))
        files = {path: label for labelled in splits.values() for path, label in labelled.items()}
        require(len(files) == sum(map(len, splits.values())), "val_root overlaps the other images.")
        require(files, f"There are no images in {self.root}.")
        strangers = set(splits.get("val", {}).values()) - set(splits["train"].values())
        require_none(sorted(strangers), "These validation classes have no training images:")
        kind, targets = Classes.from_cells(list(files.values()))
        cache = cache_folder(self.root, self.image_size)
        white = self.spec.white if self.spec else slice(len(splits["train"]))
        photos = cached_photos(list(files), self.image_size, cache, white)
        everything = Images(
            photos,
            targets,
            kind.names,
            names=[nfc(os.path.relpath(path, self.root)) for path in files],
            groups=join_groups(photos.digests, [groups.get(path, path) for path in files]),
            digests=photos.digests,
            white=photos.white,
            cache=cache,
        )
        rows = everything.ids.split([len(labelled) for labelled in splits.values()])
        return {s: everything.only(ids) for s, ids in zip(splits, rows, strict=True) if len(ids)}

    def read(self, split: str) -> Images | None:
        return self.found.get(split)

    def restore(self, spec: Spec, seed: int) -> None:
        size = self.image_size  # a flag may ask for another size than that of training
        shape = spec.shape if self.transform else [3, size, size]
        super().restore(replace(spec, file_size=size, shape=shape), seed)

    def class_names(self, labels: list[str]) -> list[str]:
        return read_names(self.label_names, labels, self.encoding) if self.label_names else labels

    def file_format(self) -> tuple[int | None, int, bool]:
        return self.image_size, 3, False

    def describe(self) -> None:
        splits = {name: images for name in ("train", "val", "test") if (images := self.split(name))}
        counts = [Counter(images.targets[images.ids].tolist()) for images in splits.values()]
        classes = self.get_spec().classes
        by_class = [[name, *(c[n] for c in counts)] for n, name in enumerate(classes)]
        by_class[30:] = [[f"{len(classes) - 30:,} more", *[""] * len(splits)]] * (len(classes) > 30)
        say_table([["images", *splits], *by_class, ["all", *map(len, splits.values())]])

        copies: dict[str, dict[tuple, str]] = defaultdict(dict)
        for split, images in self.found.items():
            for row, target in zip(images.ids.tolist(), images.targets[images.ids], strict=True):
                copies[images.digests[row]][split, int(target)] = images.names[row]
        if odd := [list(names.values()) for names in copies.values() if len(names) > 1]:
            example = " and ".join(odd[0][:2])
            say(f"{len(odd)} file(s) have a copy with another label or split, such as {example}")


class UnlabelledPhotos(Photos):
    """Every image under a folder, for tasks that need no labels."""

    def find(self, root: Path) -> tuple[dict[str, Labelled], dict[Path, str]]:
        return {"train": dict.fromkeys(find_images(root), "")}, {}
