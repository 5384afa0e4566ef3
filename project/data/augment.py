import math
from dataclasses import astuple, dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from project.errors import require


@dataclass(frozen=True)
class Augment:
    """Random changes to training images: drawn for each image, applied to the whole batch at once.

    Args:
        flip: Mirror each image in every other epoch.
        shift: Move by up to this many pixels.
        zoom: Enlarge by up to this share, around a random point.
        rotate: Turn by up to this many degrees.
        brightness: Add or take away up to this much, where white is 1.
        contrast: Change by up to this share.
        saturation: Change by up to this share.
    """

    flip: bool = False
    shift: int = 0
    zoom: float = 0.0
    rotate: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0

    def __post_init__(self) -> None:
        require(min(astuple(self)) >= 0, "--data.augment takes no negative values.")

    def __call__(self, images: Tensor, ids: Tensor, epoch: Tensor) -> Tensor:
        if self.flip:
            # Taking turns shows both sides of every image sooner than tossing a coin does.
            turn = (ids * 2654435761 >> 16) + epoch  # a hash of the id picks the first side
            images = torch.where((turn % 2 == 1).view(-1, 1, 1, 1), images.flip(3), images)
        if self.shift or self.zoom or self.rotate:
            images = self._move(images)
        if self.saturation:
            images = images.lerp(images.mean(1, keepdim=True), noise(images, self.saturation))
        if self.contrast:
            images = images.lerp(images.mean((1, 2, 3), keepdim=True), noise(images, self.contrast))
        if self.brightness:
            images = images + noise(images, self.brightness)
        return images

    def _move(self, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        scale = 1 / (1 + noise(images, self.zoom).abs().flatten())
        angle = noise(images, math.radians(self.rotate)).flatten()
        cos, sin = scale * angle.cos(), scale * angle.sin()
        # In grid_sample's units the image is 2 wide. Whole pixels keep a shifted image sharp.
        x, y = (
            noise(images, self.shift + 0.5).flatten().round() * 2 / side
            + noise(images, 1).flatten() * (1 - scale)
            for side in (width, height)
        )
        affine = torch.stack([cos, -sin, x, sin, cos, y], dim=1).view(count, 2, 3)
        grid = F.affine_grid(affine, list(images.shape), align_corners=False)
        return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def noise(images: Tensor, limit: float) -> Tensor:
    """One number per image, between -limit and limit."""
    return images.new_empty(len(images), 1, 1, 1).uniform_(-limit, limit)
