"""One fit: the checks, the callbacks, and the call to the Trainer."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning import Callback

from project.files import PACKAGE
from project.training import checks, hardware, runs
from project.training.checkpoints import Checkpoints
from project.training.folder import RunFolder, RunLogger
from project.training.history import History
from project.training.job import Job
from project.training.pictures import FitPictures
from project.training.position import Position
from project.training.progress import Progress
from project.training.stopping import EarlyStop, Interruptions
from project.training.trainer import make_trainer


def fit(
    job: Job,
    resume_hint: Callable[[Path], str],
    place: Path | None = None,
    hparams: dict | None = None,
) -> History:
    """Train in `place`, else in the folder of the run that is resumed, else in a new one."""
    task, data, options, flags, saved = job.task, job.data, job.options, dict(job.flags), job.saved
    save = "none" if flags.get("enable_checkpointing") is False else options.save
    if flags.get("fast_dev_run"):  # a rehearsal must not pass for the newest run
        place, save = Path(tempfile.mkdtemp()), "none"
    elif saved:
        place = place or runs.folder_to_continue(saved)

    checks.check_settings(job)
    data.describe()
    if not data.has("val"):
        flags["limit_val_batches"] = 0
    monitor = checks.rehearse(job, validating=flags.get("limit_val_batches") != 0)

    folder = RunFolder(job.parent, place, job.config_text, hyperparameters(job, hparams or {}))
    history = History(folder, monitor, task.minimises(monitor), flags.get("log_every_n_steps"))
    checkpoints = Checkpoints(history, save, description(job), saved)
    callbacks: list[Callback] = [
        folder,
        history,
        Position(history, data.resumes_mid_epoch),
        Progress(history, data.batch_size, flags),
        *([EarlyStop(history, options.patience)] if options.patience else []),
        *([FitPictures(history, data)] if options.pictures else []),
        checkpoints,
        Interruptions(checkpoints, lambda: resume_hint(folder.path)),
    ]
    logger = RunLogger(folder, purge_step=saved.step + 1 if saved else None)
    trainer = make_trainer(flags, callbacks, logger, checkpoints.files, options.cuda_graph)
    if options.compile:
        task.net.compile()  # in place, so that the checkpoint's keys stay the same
    try:
        with closing(folder):
            trainer.fit(task, datamodule=data, ckpt_path=saved.path if saved else None)
    except BaseException:
        if folder.is_new and not trainer.global_step:
            shutil.rmtree(folder.path)
        raise
    return history


def description(job: Job) -> dict[str, Any]:
    """What a checkpoint needs beyond Lightning's own content."""
    data = {"seed": job.data.seed, "fingerprint": job.data.fingerprint()}
    origin = {
        "package": PACKAGE.name,
        "cwd": str(Path.cwd()),
        "machine": hardware.describe_machine(),
    }
    model = {
        "config": job.config,
        "spec": asdict(job.data.spec),
        "own_criterion": job.own_criterion,
    }
    return model | {"data": data, "origin": origin}


def hyperparameters(job: Job, extra: dict[str, Any]) -> dict[str, Any]:
    """The columns of TensorBoard's HPARAMS tab."""
    columns: dict[str, Any] = {"recipe": job.options.name, "epochs": job.flags.get("max_epochs")}
    for part in ("net", "optimizer", "model", "data"):
        chosen = job.config.get(part) or {}
        columns[part] = chosen.get("class_path", "own").rpartition(".")[2]
        columns |= {f"{part}.{name}": v for name, v in chosen.get("init_args", {}).items()}
    columns |= {f"data.augment.{k}": v for k, v in columns.pop("data.augment", {}).items() if v}
    return {
        name: value if isinstance(value, int | float) else str(value)
        for name, value in (columns | extra).items()
        if value is not None and not name.endswith(("root", "labels", "label_names"))
    }
