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

    def move(self, layers: list[Tensor], ids: Tensor, epoch: int) -> list[Tensor]:
        """The images, then any targets that lie on them, each [N, channels, height, width]."""
        if self.flip:
            # Taking turns shows both sides of every image sooner than tossing a coin does.
            turn = (ids * 2654435761 >> 16) + epoch  # a hash of the id picks the first side
            mirrored = (turn % 2 == 1).view(-1, 1, 1, 1)
            layers = [torch.where(mirrored, layer.flip(3), layer) for layer in layers]
        if self.shift or self.zoom or self.rotate:
            grid = self._grid(layers[0])
            layers = [resample(layer, grid) for layer in layers]
        return layers

    def recolour(self, images: Tensor) -> Tensor:
        if self.saturation:
            images = images.lerp(images.mean(1, keepdim=True), noise(images, self.saturation))
        if self.contrast:
            images = images.lerp(images.mean((1, 2, 3), keepdim=True), noise(images, self.contrast))
        if self.brightness:
            images = images + noise(images, self.brightness)
        return images

    def _grid(self, images: Tensor) -> Tensor:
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
        steps = torch.stack([cos, sin, -sin, cos, x, y], dim=1).view(count, 1, 1, 3, 2)
        right, down, centre = steps.unbind(3)
        rows, columns = (
            torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images.device)[:, None]
            for side in (height, width)
        )
        return centre.addcmul(right, columns) + down * rows[:, None]  # as affine_grid, but faster


def resample(layer: Tensor, grid: Tensor) -> Tensor:
    mode = "bilinear" if layer.is_floating_point() else "nearest"  # class numbers do not blend
    return F.grid_sample(layer.float(), grid, mode, "reflection", False).to(layer.dtype)


def noise(images: Tensor, limit: float) -> Tensor:
    """One number per image, between -limit and limit."""
    return images.new_empty(len(images), 1, 1, 1).uniform_(-limit, limit)
