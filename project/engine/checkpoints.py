"""When checkpoints are saved, and what they carry."""

import time
from typing import Any

from lightning import Trainer
from lightning.pytorch import callbacks as stock

from project.engine.history import History, Late
from project.engine.job import Job
from project.engine.loaders import fingerprint_of
from project.engine.protocols import ImageSource, ImageTask
from project.engine.saved import FORMAT, SafeFiles, Saved
from project.errors import require
from project.files.disk import write

# Their results would be missing from the checkpoints, or could not be resumed.
REFUSED = {
    stock.StochasticWeightAveraging: "WeightAveraging and EMAWeightAveraging can.",
    stock.LearningRateFinder: "Use the command lr_find.",
    stock.BatchSizeFinder: "Set --data.batch_size.",
    stock.ModelPruning: "Prune the trained net instead.",
    stock.OnExceptionCheckpoint: "last.ckpt is kept up to date without it.",
}


class Checkpoints(Late):
    """last.ckpt after each epoch, best.ckpt after each better score, epoch_N.ckpt on request."""

    HOLD_SECONDS = 30

    def __init__(
        self, history: History, save: str | int, description: dict[str, Any], job: Job
    ) -> None:
        self.history, self.description, self.job, self.start = history, description, job, job.saved
        self.enabled = save != "none"
        self.every = save if isinstance(save, int) else int(save == "every")
        self.files = SafeFiles(job.saved)

    def setup(self, trainer: Any, task: Any, stage: str) -> None:
        for kind, instead in REFUSED.items():
            is_there = any(isinstance(callback, kind) for callback in trainer.callbacks)
            require(not is_there, f"{kind.__name__} cannot run here. {instead}")

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        self.folder = self.history.folder.path / "checkpoints"
        if self.start and self.enabled and self.history.folder.is_new:
            has_score = self.start.history["scored_step"] == self.start.content["global_step"]
            for name in ["best", "last"] if has_score else ["last"]:
                write(self.folder / f"{name}.ckpt", self.start.path.read_bytes())
        # The score to beat is that of the file itself, wherever the folder has been moved.
        if trainer.is_global_zero and (self.folder / "best.ckpt").exists():
            self.history.best = Saved.read(self.folder / "best.ckpt").history["scores"][-1]
        self.history.best = trainer.strategy.broadcast(self.history.best)

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.written_at, self.best = time.monotonic(), self.history.best
        if trainer.enable_validation and not isinstance(self.job.data, ImageSource):
            theirs = fingerprint_of(trainer.fit_loop.epoch_loop.val_loop._data_source)
            require_same_basis(self.job, theirs)  # only now is the user's data set up
            self.description["data"]["fingerprint"] |= theirs

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if not trainer.sanity_checking:
            self._save_if_best(trainer)

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        history, row = self.history, self.history.rows[-1]
        self._save_if_best(trainer)
        if self.every and row["epoch"] % self.every == 0:
            self.save(trainer, f"epoch_{row['epoch']}")
        self.save(trainer, "last", may_wait=True)
        if trainer.fit_loop.epoch_loop.val_loop._has_run or not trainer.enable_validation:
            history.ranking.require_among({name: 0 for each in history.rows for name in each})

    def _save_if_best(self, trainer: Trainer) -> None:
        if self.history.best is not self.best:
            self.best = self.history.best
            self.save(trainer, "best", may_wait=True)

    def save(self, trainer: Trainer, name: str, may_wait: bool = False) -> None:
        if not self.enabled:
            return
        # A large frozen backbone takes longer to write than its head takes to train for an epoch.
        weights = list(trainer.lightning_module.parameters())
        frozen = [weight for weight in weights if not weight.requires_grad]
        mostly_frozen = 2 * sum(w.numel() for w in frozen) > sum(w.numel() for w in weights)
        is_recent = time.monotonic() - self.written_at < self.HOLD_SECONDS
        waits = may_wait and mostly_frozen and is_recent
        for logger in trainer.loggers:  # the curves must reach as far as the checkpoint
            logger.save()
        trainer.save_checkpoint(self.folder / f"{name}.ckpt", False, waits and {"hold": frozen})
        self.history.folder.write_config()
        self.written_at = self.written_at if waits else time.monotonic()

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        self.files.flush()

    def on_exception(self, trainer: Trainer, task: Any, exception: BaseException) -> None:
        self.files.flush()

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict) -> None:
        checkpoint |= {"format_version": FORMAT, **self.description}
        arguments = (self.job.config["model"] or {}).get("init_args", {})
        classes = {k: v for k, v in arguments.items() if isinstance(v, dict) and "class_path" in v}
        if classes and not isinstance(task, ImageTask):  # as LightningCLI, for load_from_checkpoint
            again = {"_instantiator": "lightning.pytorch.cli.instantiate_module"}
            checkpoint["hyper_parameters"] = arguments | dict(task.hparams) | classes | again


def require_same_basis(job: Job, fingerprint: dict[str, str]) -> None:
    changes = job.changes(fingerprint)
    what = "settings of validation" if changes == ["scoring"] else "images, labels or split"
    remedy = "so its scores would no longer be honest. Start a new run."
    require(not changes, f"The {what} have changed since this checkpoint, {remedy}")
