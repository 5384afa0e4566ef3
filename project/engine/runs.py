"""Run folders: making a new one, and finding the checkpoints of an old one."""

import itertools
import json
from pathlib import Path
from typing import Any

import yaml

from project.console import say, shell_line, short
from project.engine.recipes import flattened
from project.engine.saved import Saved
from project.errors import require
from project.files.disk import write, writing

OUT_OF_FOLD = "oof.csv"  # a crossval writes it last, so it marks a whole one
# Settings that older folders lack.
NEWER = ("_fingerprint", ".encoding", ".target", ".keep_split", ".group_copies")


def new_folder(parent: Path, kind: str = "version") -> Path:
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        endings = [path.name.removeprefix(f"{kind}_") for path in parent.glob(f"{kind}_*")]
        numbers = itertools.count(max((int(n) for n in endings if n.isdecimal()), default=-1) + 1)
        while True:
            try:  # mkdir is atomic, so of two runs that start together only one gets the number
                (folder := parent / f"{kind}_{next(numbers)}").mkdir()
                return folder
            except FileExistsError:
                continue


def folder_for(parent: Path, kind: str, settings: str, fingerprint: dict[str, str]) -> Path:
    """The folder that was started with these very settings and data, or else a new one."""
    keys = {"train": "data_fingerprint"}
    settings += yaml.safe_dump({keys.get(k, f"{k}_fingerprint"): v for k, v in fingerprint.items()})
    now = flattened(yaml.safe_load(settings))
    for path in sorted(parent.glob(f"{kind}_*/settings.txt")):
        before = flattened(yaml.safe_load(path.read_bytes()))
        added = [now[key] for key in now.keys() - before if not key.endswith(NEWER)]
        if before.items() <= now.items() and not any(added):  # a newer release has more settings
            say(f"Continuing {short(path.parent)}")
            return path.parent
    folder = new_folder(parent, kind)
    write(folder / "settings.txt", settings)
    return folder


def finished_runs(root: Path) -> list[Path]:
    """Those with a checkpoint, the newest last."""
    marks = [*root.glob("*/version_*/config.yaml"), *root.glob(f"*/crossval_*/{OUT_OF_FOLD}")]
    marks = [m for m in marks if m.name == OUT_OF_FOLD or any(m.parent.glob("checkpoints/*.ckpt"))]
    return [mark.parent for mark in sorted(marks, key=lambda path: path.stat().st_mtime_ns)]


def newest_run(root: Path) -> Path:
    remedy = f"Name one with --ckpt_path, or train one: {shell_line('fit')}"
    found = finished_runs(root)
    require(found, f"There is no run in {root} that has a checkpoint. {remedy}")
    run = found[-1]
    say(f"Using the newest run, {short(run)}")
    return run


def open_run(run: Path, to_resume: bool = False) -> list[Saved]:
    """The checkpoint that a file or a folder stands for; for a crossval, one for each fold."""
    require(run.exists(), f"There is no checkpoint or run folder {run}.")
    if run.is_file():
        return [Saved.read(run)]
    if folds := sorted(run.glob("fold_*"), key=lambda path: (len(path.name), path.name)):
        is_whole = (run / OUT_OF_FOLD).exists() and not to_resume
        require(
            is_whole, f"{run} is a crossval. To finish it, run the same crossval command again."
        )
        return [saved for fold in folds for saved in open_run(fold)]
    folder = run if run.name == "checkpoints" else run / "checkpoints"
    best, last = folder / "best.ckpt", folder / "last.ckpt"
    require(best.exists() or last.exists(), f"{run} has no checkpoint: its run saved none.")
    if best.exists() and not (to_resume and last.exists()):
        saved = Saved.read(best)
        if saved.history["validated"] or not last.exists():
            return [saved]
    return [Saved.read(last)]


def folder_to_continue(saved: Saved) -> Path | None:
    """The checkpoint's own run, unless going on from it would overwrite later work."""
    last = saved.run and saved.run / "checkpoints" / "last.ckpt"
    if last and last != saved.path and last.exists():
        return saved.run if Saved.read(last).step <= saved.step else None
    return saved.run


def stands_for_its_run(saved: Saved) -> bool:
    names = {path.name for path in saved.path.parent.iterdir()} if saved.run else set()
    if not (saved.run and names & {"best.ckpt", "last.ckpt"}):
        return True
    return open_run(saved.run)[0].step == saved.step


def add_results(folder: Path, results: dict[str, Any], split: str, name: str) -> None:
    """They take the place of all earlier figures of the same split."""
    kept = {k: v for k, v in read_results(folder, name).items() if not k.startswith(f"{split}/")}
    write_results(folder, kept | results, name)


def read_results(folder: Path, name: str = "results") -> dict[str, float]:
    path = folder / f"{name}.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def write_results(folder: Path, results: dict[str, float], name: str = "results") -> None:
    write(folder / f"{name}.json", json.dumps(results, indent=2, ensure_ascii=False) + "\n")
