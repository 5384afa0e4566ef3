import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from project.data.targets import Classes, Kind, Maps, Numbers
from project.errors import require_none
from project.files.transforms import digest_of


@dataclass
class Images:
    """One split of a data set. Training and validation share `source`, and differ in `ids`."""

    source: Any  # uint8 [N, height, width, channels], or a sequence of single images
    targets: Tensor  # [N], positions in `labels`; or any numbers, when there are no labels
    labels: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # file names, for reports
    groups: Tensor | None = None  # [N], images with the same number are never split up
    digests: list[str] = field(default_factory=list)  # of each file's content
    cache: Path | None = None  # where values computed from these images may be kept
    white: int = 65535  # in files of 16 bits
    random: bool = False  # the source itself augments
    ids: Tensor = field(default_factory=lambda: torch.arange(0))  # the rows in use; default all

    def __post_init__(self) -> None:
        if not len(self.ids):
            self.ids = torch.arange(len(self.targets))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def kind(self) -> Kind:
        if self.labels:
            return Classes(self.labels)
        return Maps() if self.targets.ndim > 2 else Numbers()

    def only(self, ids: Tensor) -> "Images":
        return replace(self, ids=ids)

    def numbered_as(self, labels: list[str]) -> "Images":
        """The same images, with the class numbers that a trained model uses."""
        number = {label: position for position, label in enumerate(labels)}
        present = [self.labels[target] for target in self.targets[self.ids].unique()]
        unknown = [label for label in present if label not in number]
        require_none(unknown, "The model was not trained on these classes:")
        new_numbers = torch.tensor([number.get(label, -1) for label in self.labels])
        return replace(self, targets=new_numbers[self.targets], labels=labels)

    def listing(self) -> str:
        """A digest of the files, their places and their targets."""
        files = "".join(self.digests[row] for row in self.ids.tolist() if self.digests)
        numbers = self.ids.numpy().tobytes() + self.targets[self.ids].numpy().tobytes()
        return hashlib.sha256(files.encode() + numbers).hexdigest()

    def content(self) -> str:
        """A digest of the pixels, for images that are not files."""
        return "" if self.digests else digest_of(self.source, self.ids.tolist())
