"""A frozen vision transformer in 8-bit integers, which an x86 CPU multiplies twice as fast.

The ranges come from made-up pictures, so an image's features do not depend on any other image.
"""

import copy
import platform
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MARGIN = 1.4  # real photos reach further than the made-up ones
LEAST_LIKENESS = 0.97  # the mean cosine between these features and the exact ones


class Grid(NamedTuple):
    """Each input channel is stored as value / step + zero, from 0 to 255."""

    step: Tensor
    zero: Tensor
    mean: Tensor

    @classmethod
    def around(cls, values: Tensor) -> "Grid":
        mean = values.mean(0)
        reach = (values - mean).abs().amax(0) * MARGIN + 1e-6
        step = (reach * reach.max()).sqrt() / 127  # inputs and weights share a channel's extremes
        return cls(step, 128 - mean / step, mean)


class Linear:
    def __init__(self, weight: Tensor, bias: Any, grid: Grid, gain: Tensor) -> None:
        """It gives the layer's output times `gain`."""
        # Without VNNI, sums of two products overflow 16 bits unless weights have only 7.
        is_held_back = torch.backends.cpu.get_cpu_capability() == "AVX2"
        has_vnni = torch.cpu._is_vnni_supported() and not is_held_back
        weight = weight * gain[:, None] * grid.step
        self.scales = weight.abs().amax(1) / (127 if has_vnni else 63) + 1e-12
        whole = (weight / self.scales[:, None]).round()
        self.packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), None)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        mean = grid.mean / grid.step  # the bias makes up for rounding, on the mean input
        self.bias = weight @ mean - self.scales * (whole @ (mean + grid.zero))
        self.bias += 0 if bias is None else bias * gain

    def __call__(self, inputs: Tensor, dtype: Any, gelu_onto: tuple | None = None) -> Tensor:
        after: tuple = ("gelu", [], "none") if gelu_onto else ("none", [], "")
        weights = self.packed, self.scales, self.zeros, self.bias
        return torch.ops.onednn.qlinear_pointwise(
            inputs, 1.0, 0, *weights, *(gelu_onto or (1.0, 0)), dtype, *after
        )


class Block(nn.Module):
    """timm's Block, with each change of scale folded into the layer before it."""

    def __init__(self, block: Any, seen: dict[nn.Module, Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        attention, mlp, ones = block.attn, block.mlp, torch.ones_like(block.norm1.weight)
        layers = attention.qkv, attention.proj, mlp.fc1
        first, mixed, second = (Grid.around(seen[layer]) for layer in layers)
        half = 0.5 if dtype == torch.float32 else 0.1  # a cast rounds down, but bf16 to the nearest
        self.norms = [
            (ones.shape, norm.weight / to.step, norm.bias / to.step + to.zero + half, norm.eps)
            for norm, to in ((block.norm1, first), (block.norm2, second))
        ]
        self.heads, self.dtype = attention.num_heads, dtype
        self.zero = (mixed.zero + half).to(dtype).view(self.heads, 1, -1)
        mixed = mixed._replace(zero=self.zero.float().flatten() - half)
        gains = [dict(x.named_parameters()).get("gamma", ones) for x in (block.ls1, block.ls2)]
        gain = torch.cat([ones * attention.scale, ones, 1 / mixed.step])
        self.qkv = Linear(attention.qkv.weight, attention.qkv.bias, first, gain)
        self.proj = Linear(attention.proj.weight, attention.proj.bias, mixed, gains[0])
        # The hidden units must share a grid, so the few with extreme values get one of their own.
        peaks, order = seen[mlp.fc2].amax(0).sort(descending=True)
        few, self.mlps = len(order) // 24, []
        for units, peak, bias in (
            (order[:few], peaks[0], None),
            (order[few:], peaks[few], mlp.fc2.bias),
        ):
            step, each = float(peak * MARGIN + 0.17) / 254, torch.ones(len(units))  # GELU > -0.17
            onto = step, int(0.17 / step) + 1
            grid = Grid(each * step, each * onto[1], seen[mlp.fc2].mean(0)[units])
            inner = Linear(mlp.fc1.weight[units], mlp.fc1.bias[units], second, each)
            self.mlps.append((inner, onto, Linear(mlp.fc2.weight[:, units], bias, grid, gains[1])))

    def forward(self, x: Tensor, **masks: Any) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            x = x.to(self.dtype)  # [N, tokens, width]
            qkv = self.qkv(as_bytes(F.layer_norm(x, *self.norms[0])), self.dtype)
            q, k, v = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            if self.dtype == torch.float32:
                mixed = F.scaled_dot_product_attention(q, k, v, scale=1.0)
            else:  # that kernel is slow in bf16
                mixed = (q @ k.mT).softmax(-1) @ v
            mixed = as_bytes(mixed.add_(self.zero)).transpose(1, 2).flatten(2)
            x = self.proj(mixed, self.dtype).add_(x)
            normed = as_bytes(F.layer_norm(x, *self.norms[1]))
            for inner, onto, outer in self.mlps:
                x = outer(inner(normed, None, onto), self.dtype).add_(x)
            return x


def as_bytes(values: Tensor) -> Tensor:
    return values.clamp_(0, 255).to(torch.uint8)


def is_plain(block: Any) -> bool:
    """Attention, an MLP with GELU, and nothing that this file does not know."""
    parts = (block.attn.q_norm, block.attn.k_norm, block.attn.norm, block.mlp.norm)
    has_gelu = type(block.mlp).__name__ == "Mlp" and type(block.mlp.act).__name__ == "GELU"
    has_layer_norm = isinstance(block.norm1, nn.LayerNorm)
    return has_gelu and has_layer_norm and all(type(part) is nn.Identity for part in parts)


def suits(body: Any) -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    is_timms = type(body).__name__ == "VisionTransformer"
    if not (is_x86 and is_timms and torch.backends.mkldnn.is_available()):
        return False
    return all(type(block).__name__ == "Block" and is_plain(block) for block in body.blocks)


@torch.no_grad()
def quantized(body: Any, normalize: Callable, size: list[int], dtype: torch.dtype) -> Any:
    """A quicker twin of the body, or the body itself if that would not be close to it."""
    images, seen = normalize(made_up_pictures(6, size)), {}

    def keep(layer: nn.Module, inputs: tuple) -> None:
        seen[layer] = inputs[0].flatten(0, 1).float()

    layers = [layer for layer in body.blocks.modules() if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_pre_hook(keep) for layer in layers]
    with torch.autocast("cpu", enabled=dtype != torch.float32):
        exact = body(images)
    for hook in hooks:
        hook.remove()
    twin = copy.copy(body)
    blocks = nn.Sequential(*(Block(block, seen, dtype) for block in body.blocks))
    twin._modules = body._modules | {"blocks": blocks}
    with torch.autocast("cpu", enabled=dtype != torch.float32):
        likeness = F.cosine_similarity(twin(images).float(), exact.float()).mean()
    return twin if likeness > LEAST_LIKENESS else body


def made_up_pictures(count: int, size: list[int]) -> Tensor:
    """Coloured patches, from coarse to fine."""
    generator = torch.Generator().manual_seed(0)

    def smooth(channels: int, cells: int) -> Tensor:
        values = torch.rand(count, channels, cells, cells, generator=generator)
        return F.interpolate(values, size, mode="bicubic").clamp(0, 1)

    pictures = smooth(3, 1)
    for number, cells in enumerate((3, 7, 18, 60)):
        has_them = (torch.arange(count) % 3 + 2 > number).view(-1, 1, 1, 1)
        colours = smooth(3, cells)
        pictures = colours.where(has_them & (smooth(1, cells) > 0.55 + cells / 200), pictures)
    return pictures
