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


def as_maps(output: Tensor) -> Tensor:
    """[N, channels, height, width]. A transformer's patch tokens go back on their grid."""
    if output.ndim != 3:
        return output
    side = math.isqrt(output.shape[1])  # any class tokens come first
    return output[:, output.shape[1] - side * side :].transpose(1, 2).unflatten(2, (side, side))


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


def spatial(seen: list[tuple[str, Tensor]]) -> list[tuple[str, Tensor]]:
    return [(n, out) for n, out in seen if out.ndim in (3, 4) and min(as_maps(out).shape[2:]) > 1]


def feature_maps(forward: Callable, net: nn.Module, image: Tensor) -> list[tuple[str, Tensor]]:
    """Each stage's name and maps [channels, height, width]. With no stages, the linear layers'."""
    with torch.no_grad(), watching(net, is_stage) as seen:
        forward(image)
    if stages := spatial(seen):
        return [(name, as_maps(output)[0]) for name, output in stages]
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
