from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Normalize(nn.Module):
    """Shift and scale each channel. As buffers, the figures travel with the weights."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("std", torch.tensor(std))

    def calibrate(self, inputs: Tensor) -> None:
        """Take the figures from images [N, C, H, W] or features [N, C]."""
        variance, mean = torch.var_mean(inputs.transpose(0, 1).flatten(1), dim=1, correction=0)
        self.mean.copy_(mean)
        self.std.copy_((variance + 0.01 * variance.mean() + 1e-12).sqrt())  # some never vary

    def forward(self, inputs: Tensor) -> Tensor:
        per_channel = (-1,) + (1,) * (inputs.ndim - 2)
        # Spread over one whole image first: a CPU is slow to repeat three numbers.
        blank = torch.zeros_like(inputs[:1])
        mean, std = blank + self.mean.view(per_channel), blank + self.std.view(per_channel)
        return (inputs - mean).div_(std)
