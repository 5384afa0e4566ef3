"""What features say about a data set: doubtful labels, lone images, and a test set that differs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics.functional.classification import binary_auroc

from project.engine import solving
from project.engine.nets import loss_of
from project.engine.protocols import Batch
from project.files.neighbours import nearest
from project.files.splits import deal

FOLDS = 4
MOST_BELIEF, LEAST_ODDS = 0.08, 5  # in the given class; for another class against it
MOST_ERRORS = 5  # times the usual error of a number
MOST_DISTANCE = 5  # from the usual distance to the neighbours, in units of its spread
LEAST_SPREAD = 0.05  # or, among very similar images, a torn leaf would be a stranger
LEAST_AUROC = 0.7


def out_of_fold(task: Any, batch: Batch, strata: Tensor, groups: Tensor, ignored: Tensor) -> Tensor:
    """Each image's output, from a head that has seen neither it nor its copies."""
    folds = torch.from_numpy(deal(strata.numpy(), groups.numpy(), [1 / FOLDS] * FOLDS, 0))
    outputs, penalty = torch.zeros(len(folds), task.net.head.out_features), 0.0
    everything = solving.Part(batch, groups)
    for fold in folds.unique():
        for weight in task.net.head.parameters():
            torch.nn.init.zeros_(weight)
        rows = ((folds != fold) & ~ignored).nonzero()[:, 0]
        if parts := [everything.only(each) for each in solving.dealt(rows)]:
            # Twice the usual penalty, since some labels may be wrong.
            penalty = penalty or 2 * solving.best_penalty(task, parts, loss_of)
            solving.descend(task, parts, penalty, loss_of)
        with torch.no_grad():
            outputs[folds == fold] = task.infer(batch.images[folds == fold].to(task.device)).cpu()
    return outputs


def doubts(task: Any, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """How doubtful each label is, where above 1 is worth a look; and what it might be instead."""
    if (target := task.spec.target) == "number":
        errors = (outputs - targets).abs()
        return (errors / (MOST_ERRORS * 1.48 * errors.median(0).values + 1e-30)).amax(1), outputs
    if target == "classes":
        beliefs, given = outputs.where(targets > 0, 1 - outputs), task.given(outputs)
        return MOST_BELIEF / beliefs.amin(1).clamp(min=1e-9) * (given != targets).any(1), given
    belief = outputs.gather(1, targets[:, None])[:, 0].clamp(min=1e-9)
    rival, other = outputs.max(1)
    # Among many classes any belief is small, so the rival must also be as sure as its class is.
    usual = torch.zeros_like(outputs[0])
    usual.scatter_reduce_(0, targets, belief, "mean", include_self=False)
    doubt = torch.minimum(MOST_BELIEF / belief, rival / belief / LEAST_ODDS)
    is_clear = (rival > 0.5 * usual[other]) & (targets.bincount()[targets] >= FOLDS)
    is_clear &= (other - targets).abs() > (target == "grade")  # the next grade is a matter of taste
    return doubt * is_clear, other


def likeness_to_others(likeness: Tensor, neighbours: Tensor, groups: Tensor) -> Tensor:
    """The median over each image's neighbours, apart from its own copies."""
    is_other = (groups[neighbours] != groups[:, None]) & (neighbours >= 0)
    return likeness.where(is_other, torch.nan).nanquantile(0.5, 1, interpolation="higher")


def loneliness(likeness: Tensor) -> Tensor:
    """Above 1 for an image that is unlike all others."""
    distance = (1 - likeness).clamp(min=0).sqrt()
    usual = distance.nanmedian()
    spread = (distance - usual).abs().nanmedian().clamp(min=LEAST_SPREAD)
    return ((distance - usual) / spread / MOST_DISTANCE).nan_to_num(0)


def neighbours_of(features: Tensor) -> tuple[Tensor, Tensor]:
    return nearest(F.normalize(features)[:, None], 5)


def separability(first: Tensor, second: Tensor) -> tuple[float, bool, Tensor]:
    """How well a linear model tells two sets apart: its AUROC, whether that is more than chance
    would give, and how typical of the second set each of that set's images is."""
    sets = [each[:: len(each) // 2000 + 1] for each in (first, second)]
    x, y = torch.cat(sets), torch.cat([torch.full([len(each)], n) for n, each in enumerate(sets)])
    mean, std = x.mean(0), x.std(0) + 1e-6
    x, centred, scores = (x - mean) / std, y - y.float().mean(), torch.zeros(len(y))
    for half in (torch.arange(len(y)) % 2 == number for number in (0, 1)):
        ridge = x[~half].T @ x[~half] + x.shape[1] * torch.eye(x.shape[1])
        weights = torch.linalg.solve(ridge, x[~half].T @ centred[~half])
        scores[half] = x[half] @ weights
    auroc = float(binary_auroc(scores, y))
    noise = ((len(y) + 1) / (12 * len(sets[0]) * len(sets[1]))) ** 0.5
    return auroc, auroc > max(LEAST_AUROC, 0.5 + 4 * noise), (second - mean) / std @ weights
