"""The metrics that competitions are judged by. Each equals scikit-learn's of the same name."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torchmetrics import functional as tm

from project.reports.classes import counts

Figures = dict[str, Tensor]
MOST_RANKED = 100  # classes. With more, their chances are not kept, so there is no auroc or map.


def class_scores(logits: Tensor, predicted: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """All that the metrics and pictures of classes need to know of each image."""
    logs, rows = logits.log_softmax(1), torch.arange(len(logits), device=logits.device)
    chances, of_truth = logits.softmax(1), logs[rows, targets]
    scores = {"target": targets, "predicted": predicted, "confidence": chances[rows, predicted]}
    scores |= {"surprise": -of_truth, "rank": (logs > of_truth[:, None]).sum(1), "output": chances}
    return scores | ({"chances": chances} if logits.shape[1] <= MOST_RANKED else {})


def of_classes(scores: dict[str, Tensor], names: list[str], are_ordered: bool) -> Figures:
    predicted, targets = scores["predicted"], scores["target"]
    # From three counts, since torchmetrics would make a table of every class by every class.
    right, said, total = counts(predicted, targets, len(names)).double()
    present = total > 0
    figures = {
        "acc": right.sum() / total.sum(),
        "balanced_acc": (right / total)[present].mean(),
        "f1": (2 * right / (said + total)).nanmean(),
        "f1_micro": right.sum() / total.sum(),
        "log_loss": scores["surprise"].double().mean(),
    }
    if len(names) > 5:
        figures["top5_acc"] = (scores["rank"] < 5).double().mean()
    if "chances" in scores:
        true = targets[:, None] == torch.arange(len(names))
        judged = slice(1, 2) if len(names) == 2 else slice(None)  # of two, the second is positive
        figures |= of_rankings(scores["chances"][:, judged], true[:, judged])
    if are_ordered and len(names) <= MOST_RANKED:
        kappa = tm.classification.multiclass_cohen_kappa(
            predicted, targets, len(names), "quadratic"
        )
        figures["kappa"] = kappa.nan_to_num(0)
    return figures | {f"acc/{names[n]}": right[n] / total[n] for n in present.nonzero()[:, 0]}


def of_rankings(chances: Tensor, true: Tensor) -> Figures:
    """Means over the classes that some images have and some lack. With none, a half."""
    usable = (true.any(0) & ~true.all(0)).nonzero()[:, 0]

    def mean(measure: Callable) -> Tensor:
        each = [measure(chances[:, n], true[:, n].long(), validate_args=False) for n in usable]
        return torch.stack(each).mean() if each else torch.tensor(0.5)

    kinds = tm.classification
    return {"auroc": mean(kinds.binary_auroc), "map": mean(kinds.binary_average_precision)}


def tag_counts(given: Tensor, true: Tensor) -> Tensor:
    return torch.stack([(given & true).sum(0), given.sum(0), true.sum(0)]).double()


def tag_f1(given: Tensor, true: Tensor) -> float:
    right, said, total = tag_counts(given, true)
    return float((2 * right / (said + total)).nanmean().nan_to_num(0))


def best_threshold(chances: Tensor, true: Tensor, given: Callable) -> float:
    """For macro F1. Of equally good ones, the nearest to a half."""
    candidates = (0.5, 0.45, 0.55, 0.4, 0.6, 0.35, 0.65, 0.3, 0.7, 0.25, 0.2, 0.15, 0.1)
    return max(candidates, key=lambda each: tag_f1(given(chances, torch.tensor(each)), true))


def of_tags(chances: Tensor, given: Tensor, true: Tensor, names: list[str]) -> Figures:
    right, said, total = tag_counts(given, true)
    each = 2 * right / (said + total)
    likelihoods = chances.where(true, 1 - chances).clamp(min=1e-7)
    figures = {
        "f1": torch.tensor(tag_f1(given, true)),
        "f1_micro": 2 * right.sum() / (said + total).sum().clamp(min=1),
        "acc": (given == true).all(1).double().mean(),
        "log_loss": -likelihoods.double().log().mean(),
    }
    by_tag = {f"f1/{names[n]}": each[n] for n in (said + total).nonzero()[:, 0]}
    return figures | of_rankings(chances, true) | by_tag


def of_numbers(values: Tensor, true: Tensor, names: list[str]) -> Figures:
    """Each is a mean over the columns."""
    each: dict[str, list[Tensor]] = {"rmse": [], "mae": [], "r2": []}
    for mine, theirs in zip(values.T.double(), true.T.double(), strict=True):
        each["rmse"].append(tm.mean_squared_error(mine, theirs, squared=False))
        each["mae"].append(tm.mean_absolute_error(mine, theirs))
        centre, spread = theirs.mean(), theirs.std(correction=0)
        with warnings.catch_warnings(action="ignore"):  # torchmetrics takes tiny sums for zero
            standard = (mine - centre) / spread, (theirs - centre) / spread
            each["r2"].append(tm.r2_score(*standard) if spread > 0 else torch.zeros_like(centre))
    figures = {metric: torch.stack(columns).mean() for metric, columns in each.items()}
    named = names if len(names) > 1 else []
    return figures | {f"{m}/{name}": each[m][n] for m in each for n, name in enumerate(named)}


def of_masks(pixels: Tensor, names: list[str], labels: list[str]) -> Figures:
    """Over all pixels together. Dice leaves out black, the background."""
    right, said, total = pixels.double()
    iou, dice = right / (said + total - right), 2 * right / (said + total)
    figures = {
        "miou": iou.nanmean(),
        "dice": dice[int(labels[:1] in ([], ["0"], ["#000000"])) :].nanmean().nan_to_num(1),
    }
    figures["acc"] = right.sum() / total.sum()
    return figures | {f"iou/{names[n]}": iou[n] for n in (said + total).nonzero()[:, 0]}
