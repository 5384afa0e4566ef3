"""One fit: the checks, the callbacks, and the call to the Trainer."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from lightning import Callback
from lightning.pytorch.callbacks import EMAWeightAveraging
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import nn

from project import PACKAGE
from project.engine import hardware, runs, seen
from project.engine.checkpoints import Checkpoints, require_same_basis
from project.engine.folder import RunFolder, RunLogger
from project.engine.history import History
from project.engine.job import Job
from project.engine.pictures import FitPictures
from project.engine.position import Position
from project.engine.progress import Progress
from project.engine.protocols import ImageSource
from project.engine.ranking import Ranking
from project.engine.stopping import EarlyStop, Interruptions
from project.engine.trainer import make_trainer
from project.errors import require


def fit(
    job: Job,
    resume_hint: Callable[[Path], str],
    place: Path | None = None,
    hparams: dict | None = None,
) -> History:
    """Train in `place`, else in the folder of the run that is resumed, else in a new one."""
    task, options, flags, saved = job.task, job.options, job.flags, job.saved
    save = "none" if flags.get("enable_checkpointing") is False else options.save
    if flags.get("fast_dev_run"):  # a rehearsal must not pass for the newest run
        place, save = Path(tempfile.mkdtemp()), "none"
    elif saved:
        place = place or runs.folder_to_continue(saved)
    check_settings(job)
    if isinstance(job.data, ImageSource):
        job.data.describe()

    folder = RunFolder(job.parent, place, job.config_text, hyperparameters(job, hparams or {}))
    history = History(folder, Ranking(task, options), flags.get("log_every_n_steps"))
    checkpoints = Checkpoints(history, save, description(job), job)
    callbacks: list[Callback] = [
        folder,
        *([EMAWeightAveraging(decay=options.ema)] if options.ema else []),
        history.means,
        history,
        Position(),
        Progress(history, flags),
        *([EarlyStop(history, options.patience)] if options.patience else []),
        *([FitPictures(history)] if options.pictures else []),
        checkpoints,
        Interruptions(checkpoints, lambda: resume_hint(folder.path)),
    ]
    logger = RunLogger(folder, purge_step=saved.step + 1 if saved else None)
    changes = {} if has(job, "val") else {"limit_val_batches": 0}
    trainer = make_trainer(job, callbacks, logger, checkpoints.files, **changes)
    for part in task.children() if options.compile else []:
        if any(True for _ in part.parameters()):
            part.compile()  # in place, so that the checkpoint's keys stay the same
    try:
        with closing(folder):
            trainer.fit(task, datamodule=job.data, ckpt_path=saved.path if saved else None)
    except BaseException:
        if folder.is_new and not trainer.global_step:
            shutil.rmtree(folder.path)
        raise
    return history


def has(job: Job, split: str) -> bool:
    """Whether there is a loader for "val" or "test", and a step that takes its batches."""
    if not is_overridden("test_step" if split == "test" else "validation_step", job.task):
        return False
    if isinstance(job.data, ImageSource):
        return job.data.has(split)
    return is_overridden(f"{split}_dataloader", job.data or job.task)


def check_settings(job: Job) -> None:
    for name in ("max_epochs", "max_steps", "limit_train_batches"):
        require(job.flags.get(name) != 0, f"With --trainer.{name} 0 there is nothing to train.")
    accumulation = job.flags.get("accumulate_grad_batches", 1)
    require(accumulation > 0, "--trainer.accumulate_grad_batches must be 1 or more.")
    norms = [type(m) for m in job.task.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    own = [kind.__name__ for kind in norms if kind.forward is not nn.BatchNorm2d.forward]
    own = [name for name in own if name != "SyncBatchNorm"] if job.flags["sync_batchnorm"] else []
    require(not own, f"--trainer.sync_batchnorm would change what {own and own[0]} computes.")
    if not job.saved:
        return seen.require_unseen_validation(job)
    epochs, done = job.flags.get("max_epochs") or 0, len(job.saved.history["rows"])
    require(not 0 < epochs < done, f"This run has done {done} epochs already. Ask for more.")
    for part in ("optimizer", "lr_scheduler"):
        both = [config.get(part) or {} for config in (job.config, job.saved.content["config"])]
        kinds = {each.get("class_path", "").rpartition(".")[2] for each in both}
        require(len(kinds) == 1, f"A resume cannot change the {part}.")
    require_same_basis(job, job.fingerprint())


def description(job: Job) -> dict[str, Any]:
    """What a checkpoint needs beyond Lightning's own content."""
    seed = job.data.seed if isinstance(job.data, ImageSource) else 0
    here = {"package": PACKAGE.name, "cwd": str(Path.cwd()), "machine": hardware.describe_machine()}
    return {
        "config": job.config,
        "spec": job.spec and vars(job.spec),  # not a copy: a task may yet number its classes
        "own_criterion": job.own_criterion,
        "data": {"seed": seed, "fingerprint": job.fingerprint()} | seen.record(job),
        "origin": here,
    }


def hyperparameters(job: Job, extra: dict[str, Any]) -> dict[str, Any]:
    """The columns of TensorBoard's HPARAMS tab."""
    columns: dict[str, Any] = {"recipe": job.options.name, "epochs": job.flags.get("max_epochs")}
    columns |= {f"model.{name}": value for name, value in job.task.hparams.items()}
    for part in ("net", "optimizer", "model", "data"):
        chosen = job.config.get(part) or {}
        columns[part] = chosen.get("class_path", "own").rpartition(".")[2]
        columns |= {f"{part}.{name}": v for name, v in chosen.get("init_args", {}).items()}
    if isinstance(augment := columns.pop("data.augment", None), dict):
        columns |= {f"data.augment.{name}": value for name, value in augment.items() if value}
    return {
        name: value if isinstance(value, int | float) else str(value)[:200]
        for name, value in (columns | extra).items()
        if value is not None and not name.endswith(("root", "labels", "label_names"))
    }
