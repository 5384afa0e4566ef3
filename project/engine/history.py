"""The record of a run: a row for each epoch in metrics.csv, from whatever the module logs."""

import copy
import re
import time
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint

from project.engine import runs
from project.engine.folder import RunFolder
from project.engine.means import Means, Row, logged
from project.engine.ranking import Ranking
from project.errors import UserError
from project.files.disk import suppress_if_in_use
from project.reports.tables import inert, write_csv

Late = Checkpoint  # Lightning calls these callbacks after the module's hooks, when all is logged


class StrictMeans(Means):
    def on_not_finite(self, name: str, value: float, step: int) -> None:
        if "loss" in name:
            raise diverged(f"The loss is {value} at step {step}")


def ends_epoch(trainer: Trainer) -> bool:
    is_stopping = trainer.should_stop and trainer.fit_loop._can_stop_early
    return trainer.is_last_batch or is_stopping or 0 <= trainer.max_steps <= trainer.global_step


class History(Late):
    SAVED = ("rows", "scores", "scored_step", "validated", "elapsed")
    SAVED_MEANS = ("curve", "epoch_sums", "curve_sums")

    def __init__(self, folder: RunFolder, ranking: Ranking, interval: int | None) -> None:
        self.folder, self.ranking, self.interval = folder, ranking, interval
        self.means = StrictMeans()
        self.rows: list[Row] = []
        self.scores: list[Row] = []  # of each state of the weights: also within epochs
        self.scored_step = -1  # when the last of them was taken
        self.best: Row | None = None  # the score of best.ckpt
        self.validated: list[str] = []  # the names that validation logs
        self.at_epoch_end: Row = {}
        self.elapsed, self.started = 0.0, time.monotonic()

    @property
    def best_model_path(self) -> str:
        """A module may ask trainer.checkpoint_callback for it, which is this callback."""
        return str(self.folder.path / "checkpoints" / "best.ckpt") if self.best else ""

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.started = time.monotonic() - self.elapsed
        if not trainer.enable_validation:
            self.ranking.choose([])
        if self.interval is None:  # about a hundred points, however long the run
            total = trainer.estimated_stepping_batches
            trainer.log_every_n_steps = max(1, round(total / 100)) if 0 < total < 1e12 else 50  # type: ignore[attr-defined]

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        in_training = {*self.means.epoch_sums, *self.means.unread}
        figures = {
            f"val/{n}" if n in in_training else n: float(v) for n, v in logged(trainer).items()
        }
        if trainer.sanity_checking:
            # Not for the metric of one class, such as val/iou/leaf, which one batch may lack.
            if self.ranking.declared and re.fullmatch("val[^/]*/?[^/]*", str(self.ranking.monitor)):
                self.ranking.require_among(figures)
            return
        self.validated = list(dict.fromkeys([*self.validated, *figures]))
        self.ranking.choose(self.validated)
        if ends_epoch(trainer):
            self.at_epoch_end = figures
        else:
            done = (trainer.fit_loop.batch_idx + 1) / min(trainer.num_training_batches, 1e9)
            self._add_score(trainer, {"epoch": trainer.current_epoch + done, **figures})

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        require_finite_weights(trainer)
        self.elapsed = time.monotonic() - self.started
        row = {"epoch": trainer.current_epoch + 1, **self.means.of_epoch}
        row |= {name: float(value) for name, value in logged(trainer).items() if name != "epoch"}
        row |= self.at_epoch_end | {"elapsed": round(self.elapsed, 2)}
        self._add_score(trainer, row)
        # Of several validations in one epoch, the row shows the best.
        within = [
            s for s in self.scores if s["epoch"] > row["epoch"] - 1 and s.keys() & self.validated
        ]
        shown = max(reversed(within), key=self.ranking.merit, default={})
        self.rows.append(row | {name: shown[name] for name in self.validated if name in shown})
        self.at_epoch_end = {}
        self.write(trainer)

    def _add_score(self, trainer: Trainer, score: Row) -> None:
        self.scores.append(score := trainer.strategy.broadcast(score))  # all must agree on the best
        self.scored_step = trainer.global_step
        if self.ranking.merit(score) > self.ranking.merit(self.best or {}):
            self.best = score

    def main_names(self, row: Row) -> list[str]:
        """Those worth a column or a curve. Of a task's many metrics, the monitored ones."""
        ranking, names = self.ranking, [name for name in row if name not in ("epoch", "elapsed")]
        if ranking.declared:
            main = (ranking.loss, ranking.monitor, ranking.declared.monitor)
            names = [name for name in names if name in main or not name.startswith("val/")]
        return names[:8]

    def on_fit_end(self, trainer: Trainer, task: Any) -> None:
        if self.rows and not (self.folder.path / "results.json").exists():
            self.write(trainer)  # a finished run was resumed in a new folder

    def write(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            names = sorted({n: 0 for row in self.rows for n in row}, key=lambda n: n == "elapsed")
            cells = [[row.get(name, "") for name in names] for row in self.rows]
            with suppress_if_in_use():
                write_csv(self.folder.path / "metrics.csv", [list(map(inert, names)), *cells])
            runs.write_results(self.folder.path, (self.validated and self.best) or self.rows[-1])

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict) -> None:
        self.means.read(trainer)
        require_finite_weights(trainer)
        self.elapsed = time.monotonic() - self.started
        state = {name: vars(self)[name] for name in self.SAVED}
        state |= {name: vars(self.means)[name] for name in self.SAVED_MEANS}
        checkpoint["history"] = {name: copy.copy(value) for name, value in state.items()}

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict) -> None:
        vars(self).update({name: checkpoint["history"][name] for name in self.SAVED})
        vars(self.means).update({name: checkpoint["history"][name] for name in self.SAVED_MEANS})
        if self.validated:
            self.ranking.choose(self.validated)


def require_finite_weights(trainer: Trainer) -> None:
    task = trainer.lightning_module
    changing: list = [weight for weight in task.parameters() if weight.requires_grad]
    changing += [buffer for name, buffer in task.named_buffers() if "running_" in name]
    if changing and not torch.stack([tensor.isfinite().all() for tensor in changing]).all():
        raise diverged(f"The weights are not finite after step {trainer.global_step}")


def diverged(what: str) -> UserError:
    return UserError(f"{what}. Earlier checkpoints are untouched. Try a lower learning rate.")
