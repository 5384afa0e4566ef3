"""A convolution and its 2x2 max-pooling, for layers with too few filters to keep a CPU busy.

AVX-512 works on 16 channels at once, so 6 filters leave most of it idle. Here each filter is
copied to the 2x4 positions that two pooling windows cover, and all copies run as one wide layer.
"""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # with AVX2 nothing is gained
PLAIN_POOL = repr(nn.MaxPool2d(2))


def conv_pool(conv: nn.Conv2d, pool: nn.Module, images: Tensor) -> Tensor:
    """The same as pool(conv(images))."""
    if not (is_worth_widening(conv, images) and can_widen(conv, pool, images)):
        return pool(conv(images))
    positions = copy_positions(conv.weight.shape)
    filters = F.pad(conv.weight.flatten(), (1, 0)).index_select(0, positions.flatten())
    filters = filters.view(positions.shape).permute(0, 3, 1, 2)
    bias = None if conv.bias is None else conv.bias.repeat(8)
    maps = F.conv2d(images, filters, bias, stride=(2, 4))
    count, _, height, width = maps.shape
    # With channels last, none of the reshaping below copies anything.
    windows = maps.permute(0, 2, 3, 1).reshape(count, height * width, 4, -1).permute(0, 3, 1, 2)
    pooled = F.max_pool2d(windows, (1, 4))  # [N, 2 windows x filters, height x width, 1]
    return pooled.permute(0, 2, 3, 1).reshape(count, height, 2 * width, -1).permute(0, 3, 1, 2)


def is_worth_widening(conv: nn.Conv2d, images: Tensor) -> bool:
    """With fewer images, copying the filters costs more than it saves."""
    is_training = conv.training and torch.is_grad_enabled() and not torch.compiler.is_compiling()
    return HAS_AVX512 and images.is_cpu and is_training and len(images) >= 32


def can_widen(conv: nn.Conv2d, pool: nn.Module, images: Tensor) -> bool:
    return (
        type(conv) is nn.Conv2d
        and conv.out_channels <= 6
        and (conv.stride, conv.padding, conv.dilation, conv.groups) == ((1, 1), (0, 0), (1, 1), 1)
        and (images.shape[3] - conv.kernel_size[1] + 1) % 4 == 0
        and repr(pool) == PLAIN_POOL
        and not any(layer._forward_hooks or layer._forward_pre_hooks for layer in (conv, pool))
    )


@cache
def copy_positions(shape: torch.Size) -> Tensor:
    """Which weight, counted from 1, goes where in the wide filters. 0 stands for none."""
    numbers = torch.arange(1, shape.numel() + 1).view(shape)
    offsets = [(y, x + window) for y in (0, 1) for x in (0, 1) for window in (0, 2)]
    copies = [F.pad(numbers, (x, 3 - x, y, 1 - y)) for y, x in offsets]
    return torch.cat(copies).permute(0, 2, 3, 1).contiguous()
