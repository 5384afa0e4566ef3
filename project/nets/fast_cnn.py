"""A CNN that learns small images in a few epochs, after Keller Jordan's CIFAR-10 speedrun."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from project.errors import require
from project.files.decode import Size, sides
from project.nets.normalize import Normalize


class FastCNN(nn.Module):
    """Whitened patches, then one block per width, each halving the image. Train it with Muon.

    Args:
        widths: Channels of each block.
        activation: relu is the quicker on a CPU, silu the more accurate.
    """

    def __init__(
        self,
        num_classes: int,
        channels: int,
        image_size: Size,
        widths: tuple[int, ...] = (16, 32, 64),
        activation: Literal["relu", "silu"] = "relu",
    ) -> None:
        super().__init__()
        require(widths and min(widths) > 0, f"--net.widths must be 1 or more, not {widths}.")
        smallest = 2 ** len(widths) + 1
        require(
            min(sides(image_size)) >= smallest, f"FastCNN needs images of {smallest} px or more."
        )
        self.normalize = Normalize([0.0] * channels, [1.0] * channels)
        self.whiten = nn.Conv2d(channels, 8 * channels, 2, bias=False).requires_grad_(False)
        self.activation = {"relu": nn.ReLU, "silu": nn.SiLU}[activation](inplace=True)
        inputs = [8 * channels, *widths[:-1]]
        self.blocks = nn.Sequential(*map(self._block, inputs, widths))
        self.head = nn.Linear(widths[-1], num_classes, bias=False)
        nn.init.normal_(self.head.weight, std=1 / widths[-1])

    def _block(self, inputs: int, width: int) -> nn.Sequential:
        return nn.Sequential(
            identity_conv(inputs, width),
            nn.MaxPool2d(2),
            ShiftedNorm(width),
            self.activation,
            identity_conv(width, width),
            ShiftedNorm(width),
            self.activation,
        )

    @torch.no_grad()
    def calibrate(self, images: Tensor) -> None:
        """Set the first layer to decorrelate the 2x2 patches of these training images."""
        self.normalize.calibrate(images)
        patches = F.unfold(self.normalize(images), 2).transpose(1, 2).flatten(0, 1)  # [many, 4C]
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = directions.T / (variances[:, None] + 5e-4).sqrt()
        # The activation would lose the negative half, so each filter comes with its opposite.
        self.whiten.weight.copy_(torch.cat([filters, -filters]).view(self.whiten.weight.shape))

    @torch.no_grad()
    def settle(self, images: Tensor) -> None:
        """Renew the BatchNorm statistics, which lag far behind Muon's large steps."""
        norms = [module for module in self.modules() if isinstance(module, ShiftedNorm)]
        for norm in norms:
            norm.settling = True
        self.forward(images)
        for norm in norms:
            norm.settling = False

    def forward(self, images: Tensor) -> Tensor:
        x = self.whiten(self.normalize(images))  # [N, 8C, H - 1, W - 1]
        x = self.activation(x.contiguous(memory_format=torch.channels_last))
        return self.head(self.blocks(x).amax((2, 3)))


def identity_conv(inputs: int, outputs: int) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(conv.weight[:inputs])
    return conv


class ShiftedNorm(nn.BatchNorm2d):
    """BatchNorm that learns only a shift, and learns it quickly."""

    GAIN = 16.0  # multiplies the shift, and so its effective learning rate by 256

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.settling = False
        self.weight.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        statistics, shift = (self.running_mean, self.running_var), self.bias * self.GAIN
        momentum = 1.0 if self.settling else 0.4
        return F.batch_norm(
            x, *statistics, self.weight, shift, self.training or self.settling, momentum
        )
