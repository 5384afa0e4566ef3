"""How the gradient's size changes from layer to layer."""

from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from project.reports.style import BLUE, GREY, ORANGE, RED, clipped, new_figure

DEAD, EXPLODING = 1e-9, 10


def sizes(net: nn.Module, loss: Callable[[], Tensor]) -> dict[str, float]:
    """The root mean square gradient of each weight matrix or filter bank, frozen ones too."""
    weights = {name: w for name, w in net.named_parameters() if w.ndim in (2, 4)}
    weights = weights or dict(net.named_parameters())
    frozen = [weight.requires_grad_() for weight in weights.values() if not weight.requires_grad]
    gradients = torch.autograd.grad(loss(), list(weights.values()), allow_unused=True)
    for weight in frozen:
        weight.requires_grad_(False)
    return {
        name: 0 if gradient is None else float(gradient.double().square().mean().sqrt())
        for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
        if gradient is not None or weight.requires_grad  # else it is not meant to take part
    }


def draw(sizes: dict[str, float], frozen: set[str]) -> Figure:
    figure = new_figure(8, 1.6 + 0.22 * len(sizes))
    axes = figure.add_subplot(title="Size of the gradient, from input to output", xscale="log")
    beside = axes.get_yaxis_transform()
    for row, (name, size) in enumerate(sizes.items()):
        verdict, colour = ("frozen", GREY) if name in frozen else ("", BLUE)
        if not DEAD <= size <= EXPLODING:
            verdict, colour = ("dead", RED) if size < DEAD else ("exploding", ORANGE)
        axes.barh(row, max(DEAD / 10, min(1e4, size)), color=colour)
        axes.text(1.01, row, f"{size:.1e} {verdict}", transform=beside, va="center", size=9)
    names = [clipped(name.removesuffix(".weight"), 34) for name in sizes]
    axes.set_yticks(range(len(sizes)), names, size=9)
    axes.set(xlabel="root mean square", ylim=(len(sizes) - 0.4, -0.6))
    axes.set_xlim(left=max(DEAD / 100, min(1, *sizes.values()) / 10))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.grid(axis="x")
    return figure
