"""Find duplicates, wrong labels, outliers and unusable images."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from project.commands._collection import Collection
from project.console import say, say_table, short
from project.data.module import ImageData
from project.data.photos import Photos
from project.engine import findings, runs
from project.engine.experiment import Experiment
from project.engine.protocols import Batch
from project.errors import require
from project.files.copies import find_copies
from project.files.disk import require_writable, write
from project.files.folders import unlabelled_test
from project.files.splits import join_groups
from project.files.transforms import to_float
from project.reports import grids, sheets, style
from project.reports.tables import as_cell, inert, write_csv

DEFAULT_RECIPE = "photos"
KINDS = ("unusable", "wrong_label", "duplicate", "outlier")
SHEETS = (*KINDS, "test_set")


@dataclass
class Finding:
    path: str
    finding: str  # one of KINDS
    other: str  # the second file, or the suggested label
    detail: str


@dataclass
class Audit:
    findings: list[Finding]  # the worst first
    dir: Path
    test_auroc: float | None = None  # how well test and training images can be told apart
    test_differs: bool = False


Found = list[tuple[float, Finding, list[int]]]  # with its gravity, and the images to show


def audit(experiment: Experiment, input: Path | None = None, output: Path | None = None) -> Audit:
    """Find duplicates, wrong labels, outliers and unusable images. It needs no run.

    Args:
        input: Test images without labels, to check against the training images too.
        output: The folder for audit.csv and the contact sheets. Left out, runs/audit/version_N.
    """
    data, settings = experiment.data(), experiment.config.get("net.init_args")
    root = Path(experiment.config["trainer.default_root_dir"] or "runs")
    return audit_of(data, vars(settings) if settings else {}, input, output, root)


def audit_of(
    data: ImageData, net: dict, input: Path | None, output: Path | None, root: Path
) -> Audit:
    require(isinstance(data, ImageData), "The audit needs the template's data, such as Photos.")
    files = [f"{name}.png" for name in SHEETS] + ["audit.csv"]
    if output:
        require(not output.is_file(), "--output is a folder.")
        read = [each for each in (*vars(data).values(), input) if isinstance(each, Path)]
        require_writable([output / name for name in files], read)
        inside = [each for each in read if output.resolve().is_relative_to(each.resolve())]
        require(
            not inside, f"In {inside and inside[0]}, the sheets would be taken for your images."
        )
    if isinstance(data, Photos) and not input:
        input = unlabelled_test(data.folder)
    images = Collection(data, input)
    task, features = images.features(net)
    count, own = len(features), features[:, : task.net.own_width]
    likeness, neighbours = findings.neighbours_of(own)
    pairs = find_copies(images.pixels, count, neighbours[:, :2])
    digests = [
        x.images.digests[row] if x.images.digests else (x.split, id(x), row)
        for x in images.parts
        for row in x.images.ids.tolist()
    ]
    first: dict = {}
    pairs = [
        (first[d], n, 1.0) for n, d in enumerate(digests) if first.setdefault(d, n) != n
    ] + pairs
    groups = join_groups(range(count), links=[pair[:2] for pair in pairs])

    labels = [grids.caption_of(each) for each in cells_of(images)] + [""] * count
    found, is_blank = unusable(images)
    found += duplicates(images, [p for p in pairs if not is_blank[p[0]]], labels)
    lonely = findings.loneliness(likeness, neighbours, groups) * ~is_blank
    for n in (lonely > 1).nonzero()[:, 0].tolist():
        detail = f"its likeness to the closest image is {likeness[n, 0]:.2f}"
        found.append((float(lonely[n]), Finding(images.names[n], "outlier", "", detail), [n]))
    if images.has_labels:
        found += wrong_labels(images, task, features, groups, is_blank | (lonely > 1), labels)
    found.sort(key=lambda each: (KINDS.index(each[1].finding), -each[0]))

    result = Audit([each for _, each, _ in found], output or runs.new_folder(root / "audit"))
    is_test = torch.tensor([split == "test" for split in images.splits])
    typical = torch.empty(0, dtype=torch.long)
    if min(is_test.sum(), (~is_test).sum()) >= 10:
        result.test_auroc, result.test_differs, scores = findings.separability(
            own[~is_test], own[is_test]
        )
        typical = (
            is_test.nonzero()[:, 0][scores.argsort(descending=True)]
            if result.test_differs
            else typical
        )
    report(result, found, images, labels, typical)
    return result


def cells_of(images: Collection) -> list:
    kinds = [
        replace(each.kind, names=images.spec.classes)
        for each in images.labelled
        if images.has_labels
    ]
    return [
        k.cell(target)
        for k, each in zip(kinds, images.labelled, strict=False)
        for target in each.targets[each.ids]
    ]


def unusable(images: Collection) -> tuple[Found, Tensor]:
    parts = torch.arange(len(images.names)).split(64)
    planes = (to_float(images.pixels(part).contiguous()).flatten(2) for part in parts)
    spreads = torch.cat([(x - x.mean(2, keepdim=True)).abs_().mean(2).amax(1) for x in planes])
    is_blank = spreads < 0.5 / 255
    found: Found = [(2, Finding(name, "unusable", "", x), []) for name, x in images.broken.items()]
    for n in is_blank.nonzero()[:, 0].tolist():
        found.append((1, Finding(images.names[n], "unusable", "", "blank: all of one colour"), [n]))
    return found, is_blank


def duplicates(images: Collection, pairs: list, labels: list[str]) -> Found:
    """Leaving out each `path` keeps one of every set of copies, and that one in the test set."""
    best: dict[int, tuple[float, Finding, list[int]]] = {}
    for *pair, agreement in pairs:
        drop, keep = sorted(pair, key=lambda n: (images.splits[n] == "test", images.splits[n], -n))
        splits, said = ({each[drop], each[keep]} - {""} for each in (images.splits, labels))
        notes = [f"across {images.splits[drop]} and {images.splits[keep]}"] * (len(splits) > 1)
        notes += [f"labelled {labels[drop]} and {labels[keep]}"] * (len(said) > 1)
        detail = "; ".join([*notes, f"agreement {agreement:.2f}"])
        finding = Finding(images.names[drop], "duplicate", images.names[keep], detail)
        if (gravity := agreement + len(splits) + 2 * len(said | {labels[drop]})) > best.get(
            drop, [0]
        )[0]:
            best[drop] = gravity, finding, [drop, keep]
    return list(best.values())


def wrong_labels(
    images: Collection, task: Any, features: Tensor, groups: Tensor, odd: Tensor, labels: list[str]
) -> Found:
    targets = torch.cat([each.targets[each.ids] for each in images.labelled])
    count, kind = len(targets), replace(images.labelled[0].kind, names=images.spec.classes)
    task.calibrate(lambda: targets)
    task.net.calibrate_head(features[:: count // 5000 + 1].to(task.device))
    standard = task.net.standardize.cpu()(features[:count])
    task.net.standardize = torch.nn.Identity()  # or each step of the solver would repeat it
    batch, doubt = Batch(standard, targets), torch.zeros(count)
    for _ in range(2):  # the second round does not learn from what the first one doubts
        ignored = odd[:count] | (doubt > 1)
        outputs = findings.out_of_fold(task, batch, kind.strata(targets), groups[:count], ignored)
        doubt, others = findings.doubts(outputs, targets, kind.target)
    found = []
    for n in ((doubt > 1) & ~odd[:count]).nonzero()[:, 0].tolist():
        other, detail = str(as_cell(kind.cell(others[n]))), f"labelled {labels[n]}"
        if targets.ndim == 1:
            detail += (
                f", which gets {outputs[n, targets[n]]:.1%} against {outputs[n, others[n]]:.1%}"
            )
        found.append((float(doubt[n]), Finding(images.names[n], "wrong_label", other, detail), [n]))
    return found


def report(
    result: Audit, found: Found, images: Collection, labels: list[str], typical: Tensor
) -> None:
    rows = (map(inert, vars(each).values()) for each in result.findings)
    write_csv(result.dir / "audit.csv", [("path", "finding", "other", "detail"), *map(list, rows)])
    shown = {
        kind: [(x, rows) for _, x, rows in found if x.finding == kind and rows] for kind in KINDS
    }
    shown["test_set"] = [(Finding("", "", "", ""), [n]) for n in typical.tolist()]
    with style.applied():
        for name, entries in shown.items():
            (result.dir / f"{name}.png").unlink(missing_ok=True)  # an earlier audit's
            if entries:
                figure = sheets.draw(name, entries, images, labels)
                write(result.dir / f"{name}.png", style.to_png(figure, marked=True))
    counts = Counter(each.finding for each in result.findings)
    say_table(
        [("images", len(images.names) + len(images.broken)), *((k, counts[k]) for k in KINDS)]
    )
    if not images.has_labels:
        say("Labels were not checked: that takes classes, tags, grades or numbers.")
    if result.test_auroc is not None:
        verdict = "look different from" if result.test_differs else "look like"
        say(f"The test images {verdict} the others (AUROC {result.test_auroc:.2f}).")
    say(f"\nWrote audit.csv and the sheets to {short(result.dir)}")
    if result.findings:
        flag = f"--data.exclude {short(result.dir / 'audit.csv')}"
        say(f"Look at them, and delete the rows that are fine. To leave out the rest, add {flag}")
