"""The kinds of target. Each says here, and nowhere else, how it differs from the others."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from project.files.folders import natural


@dataclass
class Kind:
    """Any numbers. Its children are the kinds that labels are read as."""

    names: list[str] = field(default_factory=list)  # one for each output of the net
    form: dict[str, Any] = field(default_factory=dict)  # how the user's files spell them
    target: ClassVar = ""  # as --data.target names it
    moves_with_image: ClassVar = False

    def encode(self, values: Sequence[Any]) -> Tensor:
        """The cells' values as a tensor. This also sets the names."""
        raise NotImplementedError

    def renamed(self, targets: Tensor, names: list[str]) -> Tensor:
        """The same targets, for a model whose outputs are in the order of these names."""
        columns = dict(zip(self.names, targets.T, strict=True))
        return torch.stack([columns.get(name, 0 * targets[:, 0]) for name in names], dim=1)

    def lacking(self, targets: Tensor, names: list[str]) -> list[str]:
        """What such a model cannot be scored on."""
        used = zip(self.names, targets.any(0), strict=True)
        return [name for name, is_used in used if is_used and name not in names]

    def strata(self, targets: Tensor) -> Tensor:
        """A split gives each of its parts a fair share of each of these numbers."""
        return torch.zeros(len(targets), dtype=torch.long)

    def summary(self, targets: Tensor) -> list[Any]:
        """For each name, its number of images."""
        return (targets > 0).sum(0).tolist()

    def cell(self, target: Tensor) -> Any:
        return target.squeeze().tolist()


class Maps(Kind):
    """A value for each pixel, so it is mirrored and moved together with its image."""

    moves_with_image = True


class Classes(Kind):
    """One class for each image, as its position in `names`."""

    target = "class"

    def encode(self, values: Sequence[str]) -> Tensor:
        self.names = self.names or sorted(set(values) - {""}, key=natural)
        number = {name: position for position, name in enumerate(self.names)}
        return torch.tensor([number.get(value, 0) for value in values])

    def renamed(self, targets: Tensor, names: list[str]) -> Tensor:
        number = {name: position for position, name in enumerate(names)}
        return torch.tensor([number.get(name, -1) for name in self.names])[targets]

    def lacking(self, targets: Tensor, names: list[str]) -> list[str]:
        return sorted({self.names[target] for target in targets.unique()} - set(names))

    def strata(self, targets: Tensor) -> Tensor:
        return targets

    def summary(self, targets: Tensor) -> list[Any]:
        return targets.bincount(minlength=len(self.names)).tolist()

    def cell(self, target: Tensor) -> str:
        return self.names[target.argmax() if target.ndim else target]  # mixup gives shares


class Grades(Classes):
    """Classes that are whole numbers, and so have an order."""

    target = "grade"

    def encode(self, values: Sequence[str]) -> Tensor:
        self.names = sorted(set(values), key=int)
        return super().encode(values)


class Tags(Kind):
    """Any number of classes for each image, as a row of 0 and 1."""

    target = "classes"

    def encode(self, values: Sequence[list[str]]) -> Tensor:
        self.names = sorted({tag for tags in values for tag in tags}, key=natural)
        self.form["may_be_empty"] = not all(values)
        number = {name: position for position, name in enumerate(self.names)}
        places = [(row, number[tag]) for row, tags in enumerate(values) for tag in tags]
        targets = torch.zeros(len(values), len(self.names), dtype=torch.uint8)
        targets[torch.tensor(places, dtype=torch.long).view(-1, 2).unbind(1)] = 1
        return targets

    def strata(self, targets: Tensor) -> Tensor:
        """Each image's rarest tag. Images with none are a stratum too."""
        has = targets > 0
        rarest_first = has.sum(0).argsort(stable=True)
        return torch.where(has.any(1), has[:, rarest_first].byte().argmax(1) + 1, 0)

    def cell(self, target: Tensor) -> list[str]:
        return [self.names[number] for number in target.nonzero()[:, 0]]


class Numbers(Kind):
    """One measurement for each image, or several."""

    target = "number"

    def encode(self, values: Sequence[dict[str, float]]) -> Tensor:
        self.names = list(values[0])
        return torch.tensor([list(row.values()) for row in values], dtype=torch.float32)

    def lacking(self, targets: Tensor, names: list[str]) -> list[str]:
        return sorted(set(self.names) ^ set(names))

    def strata(self, targets: Tensor) -> Tensor:
        """Up to ten bands of the first column."""
        bands = max(1, min(10, len(targets) // 10))
        return targets[:, 0].argsort(stable=True).argsort() * bands // len(targets)

    def summary(self, targets: Tensor) -> list[Any]:
        return [f"{column.min():.6g} to {column.max():.6g}" for column in targets.T]


class Masks(Tags):
    """A class for each pixel. `Images.maps` holds those, and `targets` how many there are."""

    target = "mask"
    moves_with_image = True


KINDS = {kind.target: kind for kind in (Classes, Tags, Numbers, Grades, Masks)}
