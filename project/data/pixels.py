from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from project.data.images import Images
from project.data.photos import Labelled
from project.errors import require
from project.files.archives import unpacked
from project.files.cells import Labels
from project.files.decode import parse_size
from project.files.exclusions import kept_rows
from project.files.labels import from_rows
from project.files.pixels import digests_of, read_pixels


class Pixels(Labelled):
    """A table, named by root, with each image's label and its pixels from 0 to 255.

    Args:
        image_size: The images' HEIGHTxWIDTH, if they are not square.
    """

    def __init__(
        self, root: Path | None = None, image_size: int | str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(root, **kwargs)
        self.image_size = None if image_size is None else parse_size(image_size)

    def everything(self) -> tuple[Images, Labels]:
        path = self.root and unpacked(self.root, self.encoding)
        require(path and path.is_file(), "Name the table of pixels with --data.root, as train.csv.")
        assert path
        found = read_pixels(path, self.image_size, self.encoding)
        rows = found.table.rows
        names = found.ids or [f"row {row.number}" for row in rows]
        kept = kept_rows(names, self.exclude, self.encoding)
        labels = from_rows([(found.table, [(rows[n], n) for n in kept])], self.reading)
        images = Images.labelled(torch.from_numpy(pixels := found.pixels[kept]), labels)
        return replace(images, names=[names[n] for n in kept], digests=digests_of(pixels)), labels
