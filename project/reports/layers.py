"""Looking inside any net: its feature maps, where it looks, and how its gradients flow."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional as F

from project.reports import grids
from project.reports.style import BLUE, ORANGE, RED, clipped, new_figure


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


def gradcam(forward: Callable, net: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """Heat maps [N, 1, height, width] from 0 to 1 for each image's top output, and the outputs."""
    images = images.clone().requires_grad_()  # so that frozen layers have gradients too
    activations = (nn.ReLU, nn.SiLU, nn.GELU)
    with watching(net, lambda module: is_stage(module) or isinstance(module, activations)) as seen:
        outputs = forward(images)
    top = (
        outputs.flatten(1).amax(1)
        if outputs.ndim <= 2
        else (outputs - images.mean(1, True)).square()
    )
    # The last maps that matter: a ViT reads only the class token of its last block.
    stages = [out for name, out in spatial(seen) if out.ndim == 4 or "LU" not in name.split()[-1]]
    for output in reversed([images, *stages]):
        (gradient,) = torch.autograd.grad(top.sum(), output, retain_graph=True, allow_unused=True)
        maps = as_maps(output)
        if (
            gradient is not None
            and as_maps(gradient).any()
            and (output is images or min(maps.shape[2:]) > 3)
        ):
            break
    gradient = as_maps(gradient)
    weights = gradient if output is images else gradient.mean((2, 3), keepdim=True)
    heat = (weights * maps).sum(1, keepdim=True).relu().detach()
    heat = F.interpolate(heat, images.shape[2:], mode="bilinear")
    return heat / (heat.amax((2, 3), keepdim=True) + 1e-12), outputs.detach()


def draw_gradcam(images: Tensor, heat: Tensor, captions: list[str]) -> Figure:
    pictures = torch.from_numpy(grids.displayable(images)).permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
    colours = torch.from_numpy(colormaps["turbo"](heat[:, 0].numpy())).permute(0, 3, 1, 2)[:, :3]
    overlaid = 0.5 * pictures.mean(1, keepdim=True) + 0.5 * colours.float()
    pairs = torch.stack([pictures, overlaid], dim=1).flatten(0, 1)
    labels = [label for caption in captions for label in ("\n", caption)]
    return grids.captioned(pairs, labels, "Grad-CAM: red counts most for the answer")


def gradient_sizes(net: nn.Module, loss: Tensor) -> dict[str, float]:
    """The root mean square of the gradient of each weight matrix or filter bank."""
    weights = {n: w for n, w in net.named_parameters() if w.requires_grad and w.squeeze().ndim > 1}
    weights = weights or {n: w for n, w in net.named_parameters() if w.requires_grad}
    gradients = torch.autograd.grad(
        loss, list(weights.values()), retain_graph=True, materialize_grads=True
    )
    return {
        n: float(g.double().square().mean().sqrt()) for n, g in zip(weights, gradients, strict=True)
    }


def draw_gradients(sizes: dict[str, float]) -> Figure:
    figure = new_figure(8, 1.6 + 0.24 * len(sizes))
    axes = figure.add_subplot(title="Size of the gradient, from input to output", xscale="log")
    for row, size in enumerate(sizes.values()):
        verdict, colour = (
            ("dead", RED) if size < 1e-9 else ("", BLUE) if size < 10 else ("exploding", ORANGE)
        )
        axes.barh(row, max(1e-10, min(1e4, size)), color=colour)
        label = f"{size:.1e} {verdict}"
        axes.text(
            1.01,
            row,
            label,
            transform=axes.get_yaxis_transform(),
            va="center",
            size=9,
            color=colour,
        )
    axes.set_yticks(
        range(len(sizes)), [clipped(n.removesuffix(".weight"), 34) for n in sizes], size=9
    )
    axes.set(xlabel="root mean square", ylim=(len(sizes) - 0.4, -0.6))
    axes.set_xlim(left=max(1e-11, min(sizes.values()) / 10))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.grid(axis="x")
    return figure
