import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms import v2

from project.errors import require
from project.files.transforms import to_float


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
        crop: Train on a random square of this many pixels. It is meant for masks.
        vertical_flip: Turn half of the images upside down, as suits leaves, cells and maps.
        quarter_turns: Turn square images by 0, 90, 180 or 270 degrees.
        mixup: Blend pairs of images, and their targets. 0.2 is gentle, and 1 strong.
        cutmix: Paste a box of one image into another. 1 is usual.
        grow: Shares of the images' size, each for an equal part of training, as in [0.5, 1].
    """

    flip: bool = False
    shift: int = 0
    zoom: float = 0.0
    rotate: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    crop: int = 0
    vertical_flip: bool = False
    quarter_turns: bool = False
    mixup: float = 0.0
    cutmix: float = 0.0
    grow: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require(min(astuple(self)[:-1]) >= 0, "--data.augment takes no negative values.")
        require(all(0 < x <= 1 for x in self.grow), "--data.augment.grow takes shares, up to 1.")

    def __call__(
        self, images: Tensor, targets: Tensor, kind: Any, ids: Tensor, epoch: int, progress: float
    ) -> tuple[Tensor, Tensor]:
        maps = [targets.reshape(len(ids), -1, *targets.shape[-2:])] if kind.moves_with_image else []
        images, *maps = self.cut([images, *maps])
        layers = self.resize([to_float(images.contiguous()), *maps], progress)
        images, *maps = self.move(layers, ids, epoch)
        if maps:
            require(not (self.mixup or self.cutmix), "Masks take no mixup or cutmix.")
            targets = maps[0].reshape(*targets.shape[:-2], *images.shape[2:])
        return self.mix(self.recolour(images), targets, len(kind.names))

    def cut(self, layers: list[Tensor]) -> list[Tensor]:
        if not self.crop:
            return layers
        count, _, height, width = layers[0].shape
        high, wide = min(self.crop, height), min(self.crop, width)
        # Drawn beyond the ends and moved back in, or the edges would hardly ever be seen.
        tops, lefts = (
            torch.randint(-part // 8, side - part + part // 8 + 1, (count,)).clamp(0, side - part)
            for side, part in ((height, high), (width, wide))
        )
        corners = list(enumerate(zip(tops.tolist(), lefts.tolist(), strict=True)))
        return [
            torch.stack([layer[n, :, y : y + high, x : x + wide] for n, (y, x) in corners])
            for layer in layers
        ]

    def resize(self, layers: list[Tensor], progress: float) -> list[Tensor]:
        if (share := [*self.grow, 1][int(len(self.grow) * min(1, progress))]) == 1:
            return layers
        size = [round(share * side) for side in layers[0].shape[2:]]
        return [F.interpolate(x.float(), size, mode=blending(x)).to(x.dtype) for x in layers]

    def move(self, layers: list[Tensor], ids: Tensor, epoch: int) -> list[Tensor]:
        """The images, then any targets that lie on them, each [N, channels, height, width]."""
        if self.flip:
            # Taking turns shows both sides of every image sooner than tossing a coin does.
            turn = (ids * 2654435761 >> 16) + epoch  # a hash of the id picks the first side
            layers = changed(layers, turn % 2 == 1, lambda layer: layer.flip(3))
        if self.vertical_flip:
            layers = changed(layers, noise(layers[0], 1) > 0, lambda layer: layer.flip(2))
        if self.quarter_turns:
            is_square = layers[0].shape[2] == layers[0].shape[3]
            require(is_square, "quarter_turns needs square images. vertical_flip takes any.")
            for count in (1, 2):
                turned = partial(torch.rot90, k=count, dims=(2, 3))
                layers = changed(layers, noise(layers[0], 1) > 0, turned)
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

    def mix(self, images: Tensor, targets: Tensor, classes: int) -> tuple[Tensor, Tensor]:
        """Class numbers become rows of shares, which cross-entropy takes as they are."""
        both = (v2.MixUp, self.mixup), (v2.CutMix, self.cutmix)
        ways = [(way, alpha) for way, alpha in both if alpha]
        if not ways:
            return images, targets
        way, alpha = ways[torch.randint(len(ways), ())]
        is_classes = classes and targets.ndim == 1
        rows = F.one_hot(targets, classes) if is_classes else targets.view(len(targets), -1)
        return way(alpha=float(alpha))(images, rows.float())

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


def changed(layers: list[Tensor], which: Tensor, change: Callable) -> list[Tensor]:
    return [torch.where(which.view(-1, 1, 1, 1), change(layer), layer) for layer in layers]


def resample(layer: Tensor, grid: Tensor) -> Tensor:
    mode = blending(layer).removesuffix("-exact")
    return F.grid_sample(layer.float(), grid, mode, "reflection", False).to(layer.dtype)


def blending(layer: Tensor) -> str:
    return "bilinear" if layer.is_floating_point() else "nearest-exact"  # classes do not blend


def noise(images: Tensor, limit: float) -> Tensor:
    """One number per image, between -limit and limit."""
    return images.new_empty(len(images), 1, 1, 1).uniform_(-limit, limit)
