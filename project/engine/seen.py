"""Which images a run has met, so that no later score passes them off as unseen."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from project.console import say
from project.engine import fingerprints
from project.engine.features import has_frozen_body
from project.engine.job import Job
from project.engine.protocols import ImageSource
from project.engine.recipes import flattened
from project.engine.saved import is_run_checkpoint, read_file
from project.errors import require


def learnt_before(job: Job) -> Tensor:
    """The images that shaped the weights which this job starts from."""
    content: Any = job.saved.content if job.saved else {}
    if not content and (named := flattened(job.config).get("net.weights")):
        path = Path(named) / "checkpoints" / "best.ckpt" if Path(named).is_dir() else Path(named)
        content = read_file(path) if path.suffix == ".ckpt" else {}
    known = content["data"].get("learnt") if is_run_checkpoint(content) else None
    return torch.empty(0, dtype=torch.long) if known is None else known


def record(job: Job) -> dict[str, Tensor]:
    """For a checkpoint: what its backbone has "learnt" from, and all that the run has "met"."""
    is_ours = isinstance(job.data, ImageSource)
    splits = (job.data.images(x) if is_ours and job.data.has(x) else None for x in ("train", "val"))
    train, val = map(fingerprints.briefly, splits)
    before = learnt_before(job)
    learnt = before if has_frozen_body(job.task) else torch.cat([before, train])
    return {"learnt": learnt.unique(), "met": torch.cat([before, train, val]).unique()}


def require_unseen_validation(job: Job) -> None:
    if isinstance(job.data, ImageSource) and job.data.has("val"):
        held = [job.data.images("val"), job.data.loaded.get("fold")]  # type: ignore[attr-defined]
        numbers = torch.cat([fingerprints.briefly(each) for each in held])
        seen = int(torch.isin(numbers, learnt_before(job)).sum())
        require(
            not seen,
            f"The run in --net.weights has trained on {seen} of these validation images. Keep its "
            "split, give a validation set that it has not seen, or set --data.val_fraction 0.",
        )


def say_if_tested_on_known(job: Job, run: str = "The run") -> None:
    known = job.saved.content["data"].get("met") if job.saved else None
    if known is None or not isinstance(job.data, ImageSource):
        return
    if count := int(torch.isin(fingerprints.briefly(job.data.images("test")), known).sum()):
        say(f"{run} trained or validated on {count:,} of these images, so its scores flatter.")
