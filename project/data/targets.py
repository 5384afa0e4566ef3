"""The kinds of target. Each says here, and nowhere else, how it differs from the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from project.engine.protocols import Prediction
from project.files.folders import natural


@dataclass
class Classes:
    """One class for each image, as its position in `names`."""

    names: list[str]
    moves_with_image = False

    @classmethod
    def from_cells(cls, cells: Sequence[str]) -> tuple["Classes", Tensor]:
        names = sorted(set(cells) - {""}, key=natural)
        number = {name: position for position, name in enumerate(names)}
        return cls(names), torch.tensor([number.get(cell, 0) for cell in cells])

    def outputs(self, targets: Tensor) -> int:
        return len(self.names)

    def strata(self, targets: Tensor) -> Tensor:
        """A split gives each of its parts a fair share of each of these numbers."""
        return targets

    def cell(self, target: Tensor) -> str:
        return self.names[target]

    def prediction(self, output: Tensor) -> Prediction:
        chances = dict(zip(self.names, output.tolist(), strict=True))
        return Prediction(self.cell(output.argmax()), chances)


class Numbers:
    """One number for each image, or several."""

    moves_with_image = False

    def outputs(self, targets: Tensor) -> int:
        return targets[0].numel()

    def strata(self, targets: Tensor) -> Tensor:
        return torch.zeros(len(targets), dtype=torch.long)

    def cell(self, target: Tensor) -> object:
        return target.tolist()

    def prediction(self, output: Tensor) -> Prediction:
        return Prediction(output.squeeze().tolist())


class Maps(Numbers):
    """A value for each pixel, so it is mirrored and moved together with its image."""

    moves_with_image = True


Kind = Classes | Numbers
