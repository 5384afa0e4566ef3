"""Which parts of an image count for the answer."""

from collections.abc import Callable

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional as F

from project.reports import grids
from project.reports.layers import as_maps, is_stage, spatial, watching


def gradcam(forward: Callable, net: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """Heat maps [N, 1, height, width] from 0 to 1 for each image's top output, and the outputs.

    This is the element-wise form. Averaging the gradient over a map suits only average pooling.
    """
    images = images.clone().requires_grad_()  # so that frozen layers have gradients too
    with watching(net, lambda m: is_stage(m) or isinstance(m, nn.ReLU | nn.SiLU)) as seen:
        outputs = forward(images)
    top = outputs.amax(-1) if outputs.ndim <= 2 else outputs.square()
    stages = [out for _, out in spatial(seen, images) if min(as_maps(out, images).shape[2:]) > 3]
    if stages and stages[-1].numel() > as_maps(stages[-1], images).numel():
        stages.pop()  # a ViT's last block has moved the evidence from the patches to a class token
    for output in reversed([images, *stages]):  # the last maps that matter
        (gradient,) = torch.autograd.grad(
            top.sum(), output, retain_graph=True, materialize_grads=True
        )
        if as_maps(gradient, images).any():
            break
    heat = as_maps(gradient * output, images).relu().sum(1, keepdim=True).detach()
    if heat.shape[2] > 8:  # fine maps are speckled
        heat = F.avg_pool2d(heat, 3, 1, 1, count_include_pad=False)
    heat = F.interpolate(heat, images.shape[2:], mode="bilinear")
    return heat / (heat.amax((2, 3), keepdim=True) + 1e-12), outputs.detach()


def draw(images: Tensor, heat: Tensor, captions: list[str]) -> Figure:
    pictures = torch.from_numpy(grids.displayable(images)).permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
    colours = torch.from_numpy(colormaps["turbo"](heat[:, 0].numpy())).permute(0, 3, 1, 2)[:, :3]
    overlaid = 0.5 * pictures.mean(1, keepdim=True) + 0.5 * colours.float()
    pairs = torch.stack([pictures, overlaid], dim=1).flatten(0, 1)
    labels = [label for caption in captions for label in ("\n", caption)]
    return grids.captioned(pairs, labels, "Grad-CAM: red counts most for the answer")
