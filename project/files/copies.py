"""Photos that were saved again, resized, cropped a little, brightened or mirrored.

A rough sketch of each photo names a few suspects. Each is then laid over the photo, and is a copy
only if their fine detail agrees. That tells a copy from another photo of the same thing.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.functional import rgb_to_grayscale

from project.console import say
from project.errors import UserError
from project.files.cache import Cached, scratch_array
from project.files.disk import write
from project.files.neighbours import nearest
from project.files.splits import join_groups

SIDE, SUSPECTS = 64, 5
# How much the images are shrunk, the steps taken, and how alike they must then be.
LEVELS = [(8, 4, 0.75), (4, 3, 0.85), (2, 2, 0.9), (1, 1, 0.9)]
WINDOWS = [(0, 1), (0, 0.88), (0.06, 0.94), (0.12, 1)]  # where a crop may begin and end
LEAST_SKETCH, LEAST_DETAIL = 0.6, 0.85
Pair = tuple[int, int, float]  # two positions, and the correlation of their detail


def among_photos(photos: Cached, rows: list[int], folder: Path) -> list[list[str]]:
    """The digests of each pair of copies. The answer is kept for the next run."""
    unique = {photos.digests[row]: row for row in rows}  # identical files are known already
    digests, ids = list(unique), torch.tensor(list(unique.values()))
    kept = folder / f"pairs-{hashlib.sha256(''.join(digests).encode()).hexdigest()[:16]}.json"
    try:
        pairs = json.loads(kept.read_bytes())
    except (OSError, ValueError):
        pairs = find_copies(lambda part: photos.batch(ids[part], 0), len(ids))
        with suppress(UserError):
            write(kept, json.dumps(pairs))
    return [[digests[a], digests[b]] for a, b, _ in without_crowds(pairs, len(ids))]


def without_crowds(pairs: list[Pair], count: int) -> list[Pair]:
    """A fixed camera's pictures are all nearly alike. As one group they could not be split."""
    groups = join_groups(range(count), links=[pair[:2] for pair in pairs]).tolist()
    crowds = {group for group, size in Counter(groups).items() if size > max(20, count / 10)}
    if crowds:
        size = sum(group in crowds for group in groups)
        say(f"{size:,} images show one scene. They are split freely, so validation may flatter.")
    return [pair for pair in pairs if groups[pair[0]] not in crowds]


@torch.no_grad()
def find_copies(
    load: Callable[[Tensor], Tensor], count: int, more: Tensor | None = None
) -> list[Pair]:
    """`load` gives images [N, channels, height, width]. `more` [count, any] are suspects too."""
    greys, sketches = torch.from_numpy(scratch_array((count, 1, SIDE, SIDE), "uint8")), []
    for ids in torch.arange(count).split(128):
        images = load(ids)
        images = images if images.dtype == torch.uint8 else (255 * images).clamp(0, 255).byte()
        small = F.interpolate(images, SIDE, mode="bilinear", antialias=True).float().contiguous()
        greys[ids] = rgb_to_grayscale(small).round().byte()  # JPEG spares this the most
        sketches.append(sketch(small).half())
    usual = sum(each.float().sum((0, 1)) for each in sketches) / (count * len(WINDOWS) ** 2 + 1000)
    for each in sketches:  # what sets each apart
        each.copy_(F.normalize(each - usual, dim=2))
    likeness, suspects = nearest(torch.cat(sketches), SUSPECTS)
    suspects = suspects.where(likeness > LEAST_SKETCH, -1)
    suspects = suspects if more is None else torch.cat([suspects, more], 1)
    pairs = torch.stack([torch.arange(count)[:, None].expand_as(suspects), suspects], 2)
    pairs = pairs[suspects >= 0].sort(1).values.unique(dim=0)
    found: list[Pair] = []
    for part in pairs.split(256) if len(pairs) else []:
        detail = agreement(greys[part[:, 0]].float(), greys[part[:, 1]].float())
        is_copy = detail > LEAST_DETAIL
        found += zip(*part[is_copy].T.tolist(), detail[is_copy].tolist(), strict=True)
    return found


def sketch(images: Tensor) -> Tensor:
    """The coarsest waves of light and colour [N, crops, width]. A mirror changes only signs."""
    start, end = torch.tensor(WINDOWS).T[..., None, None]
    along = ((places(SIDE) + 1) / 2 - start) / (end - start)
    waves = torch.cos(torch.pi * torch.arange(5)[:, None] * along) * (along > 0) * (along < 1)
    flat = waves[:, :1]
    waves[:, 1:] -= flat * waves[:, 1:].sum(2, keepdim=True) / flat.sum(2, keepdim=True)
    basis = waves.flatten(0, 1)
    every = (basis @ images @ basis.T).unflatten(3, (-1, 5)).unflatten(2, (-1, 5))
    spectrum = every.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)  # each window down with each across
    light = spectrum.mean(2, keepdim=True)  # [N, crops, 1, down, across]
    colour = 2 * (spectrum - light)[..., :3, :3]
    light[..., 0, 0] = 0
    colour[..., 0, 0] /= 4
    for each in (light, colour):
        each[..., 1::2].abs_()
    return F.normalize(torch.cat([light.flatten(2), colour.flatten(2)], 2), dim=2)


def agreement(first: Tensor, second: Tensor) -> Tensor:
    """The correlation of fine detail, once the second is mirrored, scaled and moved to fit."""
    result, rows = torch.zeros(len(first)), torch.arange(len(first)).repeat(2)
    first, second = first[rows], torch.cat([second, second.flip(3)])
    fit = torch.tensor([1.0, 1.0, 0.0, 0.0]).repeat(len(rows), 1)  # scales and shifts, x then y
    for shrink, steps, least in LEVELS:
        if not len(rows):
            return result
        target, source = (F.avg_pool2d(each, shrink) for each in (first, second))
        fit = aligned(target, source, fit, steps)
        moved, inside = warped(source, fit)
        keep = (correlation(target, moved, inside) > least) & (inside.mean((1, 2, 3)) > 0.5)
        rows, first, second, fit = rows[keep], first[keep], second[keep], fit[keep]
    moved, inside = warped(second, fit)
    detail = correlation(fine_detail(first), fine_detail(moved), -F.max_pool2d(-inside, 5, 1, 2))
    return result.scatter_reduce(0, rows, detail, "amax")


def aligned(target: Tensor, source: Tensor, fit: Tensor, steps: int) -> Tensor:
    """Gauss-Newton steps, after Lucas and Kanade. Brightness and contrast are fitted too."""
    side = target.shape[2]
    down, across = (each * side / 2 for each in torch.gradient(target, dim=(2, 3)))
    x, y = places(side), places(side)[:, None]
    terms = [across * x, down * y, across, down, target, torch.ones_like(target)]
    basis = torch.cat(terms, 1).flatten(2)  # [N, 6, pixels]
    for _ in range(steps):
        moved, inside = warped(source, fit)
        weighted = basis * inside.flatten(2)
        system = weighted @ basis.mT + torch.eye(6)
        solution = torch.linalg.solve_ex(system, weighted @ moved.flatten(2).mT)[0][..., 0]
        change = (solution[:, :4] / solution[:, 4:5].clamp(min=0.2)).nan_to_num().clamp(-0.15, 0.15)
        fit = fit - change * fit[:, :2].repeat(1, 2)
    return fit


def places(side: int) -> Tensor:
    return torch.linspace(1 / side - 1, 1 - 1 / side, side)


def warped(images: Tensor, fit: Tensor) -> tuple[Tensor, Tensor]:
    """And where the result lies inside the image."""
    x, y = (places(images.shape[2]) * fit[:, n, None] + fit[:, n + 2, None] for n in (0, 1))
    # Scaling and moving are separate for rows and columns, so each is a small matrix.
    across, down = (
        (1 - (z[..., None] - places(z.shape[1])).abs() * z.shape[1] / 2).relu() for z in (x, y)
    )
    inside = (down.sum(2) > 0.9)[:, :, None] & (across.sum(2) > 0.9)[:, None]
    across, down = (each / each.sum(2, keepdim=True).clamp(min=1e-3) for each in (across, down))
    return (down @ images[:, 0] @ across.mT)[:, None], inside[:, None].float()


def fine_detail(images: Tensor) -> Tensor:
    """Squashed, so that faint texture has as much say as a bold outline."""
    steps = torch.arange(SIDE)
    blurs = ((-((steps - steps[:, None]) / width).square() / 2).softmax(1) for width in (0.8, 1.6))
    narrow, wide = (blur @ images @ blur.T for blur in blurs)
    detail = narrow - wide
    return (detail / (detail.abs().mean((2, 3), keepdim=True) + 0.1)).tanh()


def correlation(first: Tensor, second: Tensor, weights: Tensor | None = None) -> Tensor:
    inside = torch.ones_like(first).flatten(1) if weights is None else weights.flatten(1)
    total = inside.sum(1, keepdim=True) + 1e-6
    a, b = (
        (x - (x * inside).sum(1, keepdim=True) / total) * inside
        for x in (first.flatten(1), second.flatten(1))
    )
    return (a * b).sum(1) / (a.norm(dim=1) * b.norm(dim=1) + 0.5)  # blank images agree with none
