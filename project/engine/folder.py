"""The folder that a Trainer writes to, and its TensorBoard logger."""

import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from project.console import is_first_process, short
from project.engine import runs
from project.errors import UserError
from project.files.disk import write, writing


class RunFolder(Callback):
    """Makes the folder late: by then the first process is known, and the settings are checked."""

    def __init__(
        self, parent: Path, existing: Path | None, config: str = "", hparams: dict | None = None
    ) -> None:
        self.parent, self.existing, self.config, self.hparams = parent, existing, config, hparams
        self.path = existing or parent
        self.is_made = self.is_new = False
        self.lock: FileLock | None = None

    def make(self) -> Path:
        if is_first_process() and not self.is_made:
            self.path = self.existing or runs.new_folder(self.parent)
            self.is_made, self.is_new = True, not self.existing
            with writing(self.path):
                self.path.mkdir(exist_ok=True)
                tempfile.TemporaryFile(dir=self.path).close()  # find out now if it is read-only
            if self.config:  # a fit; testing a run that is still training does no harm
                self._claim()
            if not (self.path / "config.yaml").exists():  # a resume waits until it has saved
                self.write_config()
        return self.path

    def _claim(self) -> None:
        """Two fits in one folder would overwrite each other's checkpoints."""
        # A soft lock would outlive a kill, and then stand in the way of the resume.
        self.lock = FileLock(self.path / ".lock", blocking=False, fallback_to_soft=False)
        try:
            self.lock.acquire()
        except Timeout:
            complaint = f"Another fit is still training in {short(self.path)}. Stop it first."
            raise UserError(complaint) from None
        except OSError:
            self.lock = None  # some cluster file systems have no locks

    def close(self) -> None:
        if self.lock:
            self.lock.release()

    def write_config(self) -> None:
        if self.config and is_first_process():
            write(self.path / "config.yaml", self.config)
            self.config = ""

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        self.path = trainer.strategy.broadcast(self.make())

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        for logger in trainer.loggers:
            logger.log_hyperparams(self.hparams or {})


class RunLogger(TensorBoardLogger):
    def __init__(
        self, folder: RunFolder, purge_step: int | None = None, draws_curves: bool = True
    ) -> None:
        # purge_step hides what a killed run logged after its last checkpoint.
        super().__init__("", name="", version="", purge_step=purge_step)
        self.folder, self.draws_curves = folder, draws_curves

    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        if self.draws_curves:  # by the steps that are done, as checkpoints count
            super().log_metrics(metrics, None if step is None else step + 1)

    @property
    def log_dir(self) -> str:
        return str(self.folder.make())

    @property
    def save_dir(self) -> str:
        return self.log_dir

    @rank_zero_only
    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        # With no list of metrics, HPARAMS shows every real one, even those logged later.
        if params:
            self.experiment._get_file_writer().add_summary(hparams_pb(params, self.log_dir))

    @rank_zero_only
    def save(self) -> None:
        self.experiment.flush()


def tensorboard_writers(trainer: Trainer) -> list[Any]:
    return [each.experiment for each in trainer.loggers if isinstance(each, TensorBoardLogger)]
