"""When checkpoints are saved, and what they carry."""

import time
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint

from project.files import write
from project.training.history import History
from project.training.saved import FORMAT, SafeFiles, Saved


class Checkpoints(Checkpoint):
    """last.ckpt after each epoch, best.ckpt after each better one, and epoch_N.ckpt on request."""

    HOLD_SECONDS = 30

    def __init__(
        self, history: History, save: str | int, description: dict[str, Any], start: Saved | None
    ) -> None:
        self.history, self.description, self.start = history, description, start
        self.enabled = save != "none"
        self.every = save if isinstance(save, int) else int(save == "every")
        self.files = SafeFiles()

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        self.folder = self.history.folder.path / "checkpoints"
        if self.start and self.enabled and self.history.folder.is_new:
            has_score = self.start.rows and not self.start.content["history"]["epoch_sums"]
            for name in ["best", "last"] if has_score else ["last"]:
                write(self.folder / f"{name}.ckpt", self.start.path.read_bytes())
        # The score to beat is that of the file itself, wherever the folder has been moved.
        if trainer.is_global_zero and (self.folder / "best.ckpt").exists():
            self.history.best = Saved.read(self.folder / "best.ckpt").rows[-1]
        self.history.best = trainer.strategy.broadcast(self.history.best)

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.written_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        # A large frozen backbone takes longer to write than its head takes to train for an epoch.
        frozen = [weight for weight in task.parameters() if not weight.requires_grad]
        mostly_frozen = 2 * sum(w.numel() for w in frozen) > sum(
            w.numel() for w in task.parameters()
        )
        wait = mostly_frozen and time.monotonic() - self.written_at < self.HOLD_SECONDS
        options = {"hold": frozen} if wait else None

        row = self.history.rows[-1]
        if row is self.history.best:
            self.save(trainer, "best", options)
        if self.every and row["epoch"] % self.every == 0:
            self.save(trainer, f"epoch_{row['epoch']}")
        self.save(trainer, "last", options)

    def save(self, trainer: Trainer, name: str, options: dict | None = None) -> None:
        if self.enabled:
            for logger in trainer.loggers:  # the curves must reach as far as the checkpoint
                logger.save()
            trainer.save_checkpoint(self.folder / f"{name}.ckpt", False, options)
            self.history.folder.write_config()
            self.written_at = self.written_at if options else time.monotonic()

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        self.files.flush()

    def on_exception(self, trainer: Trainer, task: Any, exception: BaseException) -> None:
        self.files.flush()

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict) -> None:
        checkpoint |= {"format_version": FORMAT, **self.description}
