"""The audit's checks. Each gives its findings, with their gravity and the images to show."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from project.commands._collection import Collection
from project.engine import findings
from project.engine.protocols import Batch
from project.files.copies import Pair, find_copies
from project.files.transforms import to_float
from project.reports.tables import as_cell


@dataclass
class Finding:
    path: str
    finding: str  # unusable, wrong_label, duplicate or outlier
    other: str  # the second file, or the suggested label
    detail: str


class Found(NamedTuple):
    gravity: float
    finding: Finding
    shown: list[int]


def blank_ones(images: Collection) -> Tensor:
    parts = torch.arange(len(images.names)).split(64)
    planes = (to_float(images.pixels(part).contiguous()).flatten(2) for part in parts)
    spreads = [(each - each.mean(2, keepdim=True)).abs_().mean(2).amax(1) for each in planes]
    return torch.cat(spreads) < 0.5 / 255


def unusable(images: Collection, is_blank: Tensor) -> list[Found]:
    found = [Found(2, Finding(x, "unusable", "", cause), []) for x, cause in images.broken.items()]
    for n in is_blank.nonzero()[:, 0].tolist():
        found.append(Found(1, Finding(images.names[n], "unusable", "", "all of one colour"), [n]))
    return found


def pairs_of_copies(images: Collection, suspects: Tensor) -> list[Pair]:
    first: dict[str, int] = {}
    same = [(first.setdefault(x, n), n, 1.0) for n, x in enumerate(images.digests) if x]
    near = find_copies(images.pixels, len(suspects), suspects)
    return [pair for pair in same if pair[0] != pair[1]] + near


def duplicates(images: Collection, pairs: list[Pair], doubted: set[int]) -> list[Found]:
    """Leaving out each `path` keeps the worthiest of every set of copies."""
    worst: dict[int, Found] = {}
    names, splits, labels = images.names, images.splits, images.captions

    @cache
    def worth(n: int) -> tuple:
        return ("train", "val", "test").index(splits[n]), n not in doubted, images.bulk(n), -n

    for *pair, agreement in pairs:
        drop, keep = sorted(pair, key=worth)
        notes, gravity = [], agreement
        if splits[drop] != splits[keep]:
            notes, gravity = [f"across {splits[drop]} and {splits[keep]}"], gravity + 1
        if labels[drop] and labels[keep] and labels[drop] != labels[keep]:
            notes, gravity = [*notes, f"labelled {labels[drop]} and {labels[keep]}"], gravity + 2
        detail = "; ".join([*notes, f"agreement {agreement:.2f}"])
        if drop not in worst or gravity > worst[drop].gravity:
            finding = Finding(names[drop], "duplicate", names[keep], detail)
            worst[drop] = Found(gravity, finding, [drop, keep])
    return list(worst.values())


def outliers(images: Collection, loneliness: Tensor, likeness: Tensor) -> list[Found]:
    found, usual = [], likeness.nanmedian()
    for n in (loneliness > 1).nonzero()[:, 0].tolist():
        detail = f"likeness to its neighbours {likeness[n]:.2f}; usually {usual:.2f}"
        finding = Finding(images.names[n], "outlier", "", detail)
        found.append(Found(float(loneliness[n]), finding, [n]))
    return found


def wrong_labels(
    images: Collection, task: Any, features: Tensor, groups: Tensor, is_odd: Tensor
) -> list[Found]:
    targets, kind, count = images.targets, images.kind, len(images.targets)
    task.calibrate(lambda: targets)
    task.net.calibrate_head(features[:: count // 5000 + 1].to(task.device))
    batch = Batch(task.net.standardize.cpu()(features[:count]), targets)
    task.net.standardize = torch.nn.Identity()  # or each step of the solver would repeat it
    doubt, is_odd = torch.zeros(count), is_odd[:count]
    for _ in range(2):  # the second round does not learn from what the first one doubts
        ignored = is_odd | (doubt > 1)
        outputs = findings.out_of_fold(task, batch, kind.strata(targets), groups[:count], ignored)
        doubt, others = findings.doubts(task, outputs, targets)
    found = []
    for n in ((doubt > 1) & ~is_odd).nonzero()[:, 0].tolist():
        other, detail = str(as_cell(kind.cell(others[n]))), f"labelled {images.captions[n]}"
        if targets.ndim == 1:
            given, rival = outputs[n, targets[n]], outputs[n, others[n]]
            detail += f", which gets {given:.1%} against {rival:.1%}"
        elif kind.target == "classes":
            tag = (outputs[n] - targets[n]).abs().argmax()
            detail += f", but {kind.names[tag]} gets {outputs[n, tag]:.1%}"
        finding = Finding(images.names[n], "wrong_label", other, detail)
        found.append(Found(float(doubt[n]), finding, [n]))
    return found
