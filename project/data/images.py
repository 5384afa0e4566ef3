from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from project.data.targets import KINDS, Kind, Maps
from project.errors import require_none
from project.files.cells import Labels
from project.files.masks import StoredMasks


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
    target: str = "class"  # the kind, if there are labels
    form: dict[str, Any] = field(default_factory=dict)  # the kind's
    maps: StoredMasks | None = None
    folds: Tensor | None = None  # [N], if the user has dealt them; -1 always trains

    def __post_init__(self) -> None:
        if not len(self.ids):
            self.ids = torch.arange(len(self.targets))

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def labelled(cls, source: Any, labels: Labels) -> "Images":
        kind = KINDS[labels.target](form=labels.form)
        targets = kind.encode(list(labels.values.values()))
        return cls(source, targets, kind.names, target=kind.target, form=kind.form)

    @property
    def kind(self) -> Kind:
        if self.labels:
            return KINDS[self.target](self.labels, self.form)
        return Maps() if self.targets.ndim > 2 else Kind()

    def strata(self) -> Tensor:
        return self.kind.strata(self.targets[self.ids])

    def groups_of(self, ids: Tensor) -> Tensor:
        return ids if self.groups is None else self.groups[ids]

    def only(self, ids: Tensor) -> "Images":
        return replace(self, ids=ids)

    def numbered_as(self, labels: list[str]) -> "Images":
        """The same images, with the outputs in the order that a trained model has them."""
        if labels == self.labels:
            return self
        lacking = self.kind.lacking(self.targets[self.ids], labels)
        require_none(lacking, "The model was not trained on these classes:")
        return replace(self, targets=self.kind.renamed(self.targets, labels), labels=labels)
