from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from project.errors import require
from project.nets.normalize import Normalize


class UNet(nn.Module):
    """Maps an image of any size to another of the same size.

    Args:
        inputs: Channels in.
        outputs: Channels out.
        widths: Channels at each scale, from full size down.
    """

    def __init__(
        self, inputs: int = 1, outputs: int = 3, widths: tuple[int, ...] = (16, 32, 64, 128)
    ) -> None:
        super().__init__()
        require(widths and min(widths) > 0, f"--net.widths must be 1 or more, not {widths}.")
        self.normalize = Normalize([0.5] * inputs, [0.25] * inputs)
        self.down = nn.ModuleList([conv(inputs, widths[0])])
        self.up = nn.ModuleList()
        for fine, coarse in pairwise(widths):
            self.down.append(nn.Sequential(conv(fine, coarse, stride=2), conv(coarse, coarse)))
            self.up.insert(0, conv(coarse + fine, fine))
        self.head = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, images: Tensor) -> Tensor:
        x, skips = self.normalize(images), []
        for stage in self.down:
            x = stage(x).contiguous(memory_format=torch.channels_last)
            skips.append(x)
        for stage, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            x = stage(torch.cat([F.interpolate(x, skip.shape[2:]), skip], dim=1))
        return self.head(x)


def conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
