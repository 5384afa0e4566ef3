"""The feature maps inside any net."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional as F

from project.reports import grids
from project.reports.style import clipped


def is_stage(module: nn.Module) -> bool:
    """A convolution, a pooling, or a transformer block: a module that holds an attention."""
    kinds = [type(child).__name__ for child in module.children()]
    is_pool = "Pool" in type(module).__name__ and not kinds
    return isinstance(module, nn.Conv2d) or is_pool or any("Attention" in kind for kind in kinds)


def as_maps(output: Tensor, images: Tensor) -> Tensor:
    """[N, channels, height, width]. A transformer's patch tokens go back on their grid."""
    if output.ndim != 3:
        is_channels_last = output.shape[1] == output.shape[2] != output.shape[3]  # as in Swin
        return output.permute(0, 3, 1, 2) if is_channels_last else output
    tokens, (high, wide) = output.shape[1], images.shape[2:]
    shapes = [(math.isqrt(tokens),) * 2] if high == wide else [(1, 1)]
    shapes += [(math.ceil(high / patch), math.ceil(wide / patch)) for patch in range(1, 65)]
    grid = max((each for each in shapes if math.prod(each) <= tokens), key=math.prod)
    patches = output[:, tokens - math.prod(grid) :]  # any class tokens come first
    return patches.transpose(1, 2).unflatten(2, grid)


@contextmanager
def watching(
    net: nn.Module, wanted: Callable[[nn.Module], bool]
) -> Iterator[list[tuple[str, Tensor]]]:
    """Collects the output of each wanted module, in the order in which they run."""
    seen: list[tuple[str, Tensor]] = []

    def watch(name: str) -> Callable:
        def keep(module: nn.Module, inputs: Any, output: Any) -> Any:
            if isinstance(output, Tensor):
                seen.append((f"{name}\n{type(module).__name__}", output))
                return output.clone()  # an in-place activation would overwrite what is kept

        return keep

    with ExitStack() as hooks:
        for name, module in net.named_modules():
            if wanted(module):
                hooks.enter_context(module.register_forward_hook(watch(name)))
        yield seen


def spatial(seen: list[tuple[str, Tensor]], images: Tensor) -> list[tuple[str, Tensor]]:
    """The outputs that lie on the images' grid, and not in windows or groups of their own."""

    def lies_on_grid(output: Tensor) -> bool:
        if output.ndim not in (3, 4) or len(output) != len(images):
            return False
        height, width = as_maps(output, images).shape[2:]
        other_tokens = output.shape[1] - height * width if output.ndim == 3 else 0
        is_alike = height == width or images.shape[2] != images.shape[3]
        return is_alike and min(height, width) > 1 and other_tokens <= 9

    return [(name, output) for name, output in seen if lies_on_grid(output)]


def feature_maps(forward: Callable, net: nn.Module, image: Tensor) -> list[tuple[str, Tensor]]:
    """Each stage's name and maps [channels, height, width]. With no stages, the linear layers'."""
    with torch.no_grad(), watching(net, is_stage) as seen:
        forward(image)
    if stages := spatial(seen, image):
        return [(name, as_maps(output, image)[0]) for name, output in stages]
    with torch.no_grad(), watching(net, lambda module: isinstance(module, nn.Linear)) as seen:
        forward(image)
    sides = [math.isqrt(output.numel() - 1) + 1 for _, output in seen]
    return [
        (name, F.pad(output.flatten(), (0, side * side - output.numel())).view(1, side, side))
        for (name, output), side in zip(seen, sides, strict=True)
    ]


def draw_features(image: Tensor, stages: list[tuple[str, Tensor]]) -> Figure:
    rows = {"input": image}
    for number, (name, maps) in enumerate(stages, 1):
        liveliest = maps[maps.flatten(1).var(1, correction=0).argsort(descending=True)[:8]].float()
        low, high = liveliest.amin((1, 2), keepdim=True), liveliest.amax((1, 2), keepdim=True)
        path, kind = name.split("\n")
        label = f"{number}. {clipped(path, 24)}\n{kind}\n{' x '.join(map(str, maps.shape))}"
        rows[label] = ((liveliest - low) / (high - low + 1e-12))[:, None]
    return grids.labelled_rows(rows, "The most varied maps after each stage", cmap="viridis")
