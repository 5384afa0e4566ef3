"""Find duplicates, wrong labels, outliers and unusable images."""

import filecmp
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import torch

from project.commands import _checks as checks
from project.commands._checks import Finding, Found
from project.commands._collection import Collection
from project.commands._inference import paths_of
from project.console import say, say_table, short
from project.data.module import ImageData
from project.engine import findings, runs
from project.engine.experiment import Experiment
from project.errors import require
from project.files.disk import require_outside, require_writable, write
from project.files.splits import join_groups
from project.reports import sheets, style
from project.reports.tables import inert, write_csv

DEFAULT_RECIPE = "photos"
KINDS = ("unusable", "wrong_label", "duplicate", "outlier")  # the worst first
ORIGINAL = ".as-written.csv"  # tells whether the user has worked on audit.csv


@dataclass
class Audit:
    findings: list[Finding]  # the worst first
    dir: Path
    test_auroc: float | None = None  # how well test and training images can be told apart
    test_differs: bool = False


def audit(experiment: Experiment, input: Path | None = None, output: Path | None = None) -> Audit:
    """Find duplicates, wrong labels, outliers and unusable images. It needs no run.

    Args:
        input: Test images without labels, to check against the training images too.
        output: The folder for audit.csv and the contact sheets. Left out, runs/audit/version_N.
    """
    data, settings = experiment.build("data"), experiment.config.get("net.init_args")
    root = Path(experiment.config["trainer.default_root_dir"] or "runs")
    return audit_of(data, vars(settings) if settings else {}, input, output, root)


def audit_of(
    data: ImageData, net: dict, input: Path | None, output: Path | None, root: Path
) -> Audit:
    require(isinstance(data, ImageData), "The audit needs the template's data, such as Photos.")
    if output:
        check_output(output, [*paths_of(data), *filter(None, [input])])
    images = Collection(data, input)
    task, features = images.features(net)
    own = features[:, : task.net.own_width]
    likeness, neighbours = findings.neighbours_of(own)
    pairs, is_blank = checks.pairs_of_copies(images, neighbours[:, :2]), checks.blank_ones(images)
    groups = join_groups(range(len(own)), links=[pair[:2] for pair in pairs])
    likeness = findings.likeness_to_others(likeness, neighbours, groups)
    loneliness = findings.loneliness(likeness) * ~is_blank

    is_odd = is_blank | (loneliness > 1)
    found = checks.wrong_labels(images, task, features, groups, is_odd) if images.has_labels else []
    doubted = {each.shown[0] for each in found}
    found += checks.duplicates(images, [pair for pair in pairs if not is_blank[pair[0]]], doubted)
    found += checks.unusable(images, is_blank) + checks.outliers(images, loneliness, likeness)
    found.sort(key=lambda each: (KINDS.index(each.finding.finding), -each.gravity))
    result = Audit([each.finding for each in found], output or runs.new_folder(root / "audit"))

    is_test, least_alike = torch.tensor([split == "test" for split in images.splits]), []
    if min(is_test.sum(), (~is_test).sum()) >= 10:
        auroc, differs, scores = findings.separability(own[~is_test], own[is_test])
        result.test_auroc, result.test_differs = auroc, differs
        least_alike = is_test.nonzero()[scores.argsort(descending=True)].tolist() * differs
    write_report(result, found, images, least_alike)
    say_summary(result, images)
    return result


def check_output(output: Path, read: list[Path]) -> None:
    require(not output.is_file(), "--output is a folder.")
    require_writable([output / "audit.csv", *(output / f"{x}.png" for x in sheets.TITLES)], read)
    require_outside(output, read)
    table, original = output / "audit.csv", output / ORIGINAL
    is_intact = not table.exists() or (original.exists() and filecmp.cmp(table, original, False))
    require(is_intact, f"{table} has been edited, and would be lost. Choose another --output.")


def write_report(result: Audit, found: list[Found], images: Collection, least_alike: list) -> None:
    rows = [[inert(cell) for cell in vars(each).values()] for each in result.findings]
    for name in ("audit.csv", ORIGINAL):
        write_csv(result.dir / name, [["path", "finding", "other", "detail"], *rows])
    entries: dict[str, list] = {name: [] for name in sheets.TITLES}
    entries["test_set"] = [("", shown) for shown in least_alike]
    for _, finding, shown in found:
        entries[finding.finding] += [(finding.other, shown)] if shown else []
    with style.applied():
        for name in entries:
            (result.dir / f"{name}.png").unlink(missing_ok=True)  # an earlier audit's
            if entries[name]:
                figure = sheets.draw(name, entries[name], images)
                write(result.dir / f"{name}.png", style.to_png(figure, marked=True))


def say_summary(result: Audit, images: Collection) -> None:
    counts = Counter(each.finding for each in result.findings)
    total = len(images.names) + len(images.broken)
    say_table([("images", total), *((kind, counts[kind]) for kind in KINDS)])
    if not images.has_labels:
        say("Labels were not checked: that takes classes, tags, grades or numbers.")
    if result.test_auroc is not None:
        verdict = "look different from" if result.test_differs else "look like"
        say(f"The test images {verdict} the others (AUROC {result.test_auroc:.2f}).")
    written = [path.name for path in sorted(result.dir.glob("*.png")) if path.stem in sheets.TITLES]
    say(f"\nWrote {', '.join(['audit.csv', *written])} to {short(result.dir)}")
    if result.findings:
        flag = f"--data.exclude {short(result.dir / 'audit.csv')}"
        say(f"Look at them, and delete the rows that are fine. To leave out the rest, add {flag}")
