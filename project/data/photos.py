"""The user's own image files."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from project.data.images import Images
from project.data.module import ImageData
from project.engine.protocols import Spec
from project.errors import require
from project.files.archives import root_folder
from project.files.cache import cache_folder, cached_photos
from project.files.cells import Labels
from project.files.columns import Reading, require_filled_columns
from project.files.copies import among_photos
from project.files.decode import Size, parse_size, sides
from project.files.exclusions import without_excluded
from project.files.folders import find_images, relative_names
from project.files.labels import find_labels, read_names, with_val_folder
from project.files.masks import working_size
from project.files.splits import as_given
from project.reports.tables import (
    say_classes,
    say_copies,
    say_odd_copies,
    say_shared_groups,
)


class Labelled(ImageData):
    """What the data sets that read the user's labels share.

    Args:
        root: The images: a folder, or a zip or Parquet file.
        label_column: Which columns hold the label, by header or by number from 1: a or a,b,c.
        label_names: A second table that gives each label a name, for reports.
        group_column: Images that agree in this column, such as a patient's, are never split up.
        fold_column: Each image's fold for crossval. fit validates on the first.
        id_column: Which column names the images, if two could.
        target: Left out, what the labels plainly are. class takes each cell as it stands.
        keep_split: Use a split that the table gives, by a column or by its train/ and val/ paths.
        exclude: A list of images to leave out: an audit.csv, or a name on each line.
    """

    def __init__(
        self,
        root: Path | None = None,
        label_column: str | None = None,
        label_names: Path | None = None,
        group_column: str | None = None,
        fold_column: str | None = None,
        id_column: str | None = None,
        target: Literal["class", "classes", "number", "grade", "mask"] | None = None,
        keep_split: bool = True,
        exclude: Path | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.root, self.label_names, self.exclude = map(absolute, (root, label_names, exclude))
        columns = label_column, group_column, id_column, fold_column
        self.reading = Reading(*columns, self.encoding, target, bool(label_names), keep_split)

    def everything(self) -> tuple[Images, Labels]:
        raise NotImplementedError

    @cached_property
    def found(self) -> dict[str, Images]:
        self.reading.trained_on = self.spec.target if self.spec else ""
        images, labels = self.everything()
        require_filled_columns(labels, self.reading)
        return as_given(images, labels)

    def read(self, split: str) -> Images | None:
        return self.found.get(split)

    def class_names(self, labels: list[str]) -> list[str]:
        return read_names(self.label_names, labels, self.encoding) if self.label_names else labels

    def describe(self) -> None:
        splits = {name: images for name in ("train", "val", "test") if (images := self.split(name))}
        say_classes(splits, self.get_spec())
        say_shared_groups(splits["train"], self.loaded.get("fold") or self.split("val"))


class Photos(Labelled):
    """Images in one folder per class, or with their labels in a table or in their names.

    Args:
        val_root: Validation images in class folders of their own, if they are not under root.
        labels: A table with a row for each image: its file name and its label.
        label_pattern: A regular expression that finds the label in a file's name.
        image_size: Each image is squeezed to a square of this many pixels, or to HEIGHTxWIDTH.
        group_copies: Keep near-duplicates on one side of each split that is made for you.
    """

    def __init__(
        self,
        root: Path | None = None,
        val_root: Path | None = None,
        labels: Path | None = None,
        label_column: str | None = None,
        label_names: Path | None = None,
        group_column: str | None = None,
        image_size: int | str | None = 224,
        label_pattern: str | None = None,
        group_copies: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, label_column, label_names, group_column, **kwargs)
        require(not (labels and label_pattern), "Give --data.labels or a label_pattern, not both.")
        self.val_root, self.labels = absolute(val_root), absolute(labels)
        self.label_pattern, self.group_copies = label_pattern, group_copies
        self.unreadable: set[Path] = set()  # which an audit passes over
        self.image_size: Any = None if image_size is None else parse_size(image_size)

    @cached_property
    def folder(self) -> Path:
        return root_folder(self.root, self.encoding)

    def find(self, root: Path) -> Labels:
        require(self.reading.target != "mask", "For masks, use --config segment.")
        labels = find_labels(root, self.labels, self.label_pattern, self.reading)
        return with_val_folder(labels, self.val_root, self.reading) if self.val_root else labels

    def everything(self) -> tuple[Images, Labels]:
        root = self.folder
        labels = without_excluded(self.find(root).in_order_of_splits(), self)
        labels = labels.without(self.unreadable)
        files = self.files = list(labels.values)
        require(files, f"There are no images in {self.root}.")
        self.image_size = self.image_size or working_size(files)
        cache = cache_folder(root, self.image_size)
        white = self.spec.white if self.spec else slice(labels.count("train"))
        photos = cached_photos(files, self.image_size, cache, white)
        images = replace(self.with_targets(photos, labels, cache), cache=cache, white=photos.white)
        return replace(images, names=relative_names(files, root), digests=photos.digests), labels

    def copies_in(self, images: Images) -> list[list[str]]:
        if self.spec or not (self.group_copies and images.cache):  # a stored run keeps its split
            return self.spec.copies if self.spec else []
        return among_photos(images.source, images.ids.tolist(), images.cache)

    def with_targets(self, photos: Any, labels: Labels, cache: Path) -> Images:
        return Images.labelled(photos, labels)

    def restore(self, spec: Spec, seed: int) -> None:
        self.image_size = self.image_size or spec.file_size  # a flag may ask for another size
        shape = spec.shape if self.transform else [3, *sides(self.image_size)]
        super().restore(replace(spec, file_size=self.image_size, shape=shape), seed)

    def file_format(self) -> tuple[Size | None, int, bool]:
        return self.image_size, 3, False

    def describe(self) -> None:
        super().describe()
        say_odd_copies(self.found)
        say_copies(self.images("train"), self.get_spec().copies, self.split("val"))


class UnlabelledPhotos(Photos):
    """Every image under a folder, for tasks that need no labels."""

    def find(self, root: Path) -> Labels:
        return Labels(dict.fromkeys(find_images(root), ""))


def absolute(path: Path | str | None) -> Path | None:
    return Path(path).absolute() if path else None
