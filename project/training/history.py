"""The record of a run: its curves in TensorBoard, and a row for each epoch in metrics.csv."""

import copy
import math
import time
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from project.errors import UserError
from project.files import write
from project.reports.tables import to_csv
from project.shapes import Batch
from project.training import runs
from project.training.folder import RunFolder, log_scalars

Row = dict[str, float]


def ends_step(trainer: Trainer, batch_idx: int) -> bool:
    """False while gradients are still being accumulated."""
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch


class History(Callback):
    SAVED = ("rows", "curve", "epoch_sums", "curve_sums", "elapsed")

    def __init__(self, folder: RunFolder, monitor: str, lower: bool, interval: int | None) -> None:
        self.folder, self.monitor, self.lower, self.interval = folder, monitor, lower, interval
        self.rows: list[Row] = []
        self.best: Row | None = None  # the row of best.ckpt
        self.curve: list[list[float]] = []  # [epochs done, training loss]
        self.epoch_sums: Row = {}
        self.curve_sums: Row = {}
        self.elapsed = 0.0
        self.validation: Row = {}
        self.validated_step = -1
        self.unread: list[tuple[int, int, dict[str, Tensor]]] = []  # step, images, outputs

    def merit(self, row: Row) -> tuple[float, float]:
        """Accuracy on a few hundred images often ties. The lower loss then wins."""
        score, loss = row.get(self.monitor, math.nan), row.get("val/loss", math.inf)
        return (
            (-math.inf, -math.inf)
            if math.isnan(score)
            else (-score if self.lower else score, -loss)
        )

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.started = time.monotonic() - self.elapsed
        if self.interval is None:
            total = trainer.estimated_stepping_batches
            self.interval = max(1, round(total / 100)) if 0 < total < math.inf else 50

    def on_train_batch_end(
        self, trainer: Trainer, task: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self.unread.append((trainer.global_step, len(batch.ids), outputs))
        if not ends_step(trainer, batch_idx):
            return
        if self.interval and trainer.global_step % self.interval == 0:
            self.read(trainer)
            loss, self.curve_sums = means(self.curve_sums)["train/loss"], {}
            done = trainer.current_epoch + (batch_idx + 1) / trainer.num_training_batches
            self.curve.append([done, loss])
            rate = trainer.optimizers[0].param_groups[0]["lr"]
            log_scalars(trainer, {"train/loss": loss, "lr": rate}, trainer.global_step)
        elif len(self.unread) >= 50:
            self.read(trainer)

    def read(self, trainer: Trainer) -> None:
        """Fetch many steps' figures from the device at once, and stop if a loss is not finite."""
        if not self.unread:
            return
        steps, counts, outputs = zip(*self.unread, strict=True)
        self.unread = []
        columns = [torch.stack([out[name].detach() for out in outputs]) for name in outputs[0]]
        table = torch.stack([*columns, torch.ones_like(columns[0])]).float()  # [names + 1, steps]
        table = trainer.strategy.reduce(table * table.new_tensor(counts), reduce_op="sum")
        for step, values in zip(steps, table.T.tolist(), strict=True):
            sums = dict(zip([*outputs[0], "images"], values, strict=True))
            sums["loss"] *= trainer.accumulate_grad_batches  # Lightning has divided it
            if not math.isfinite(sums["loss"]):
                raise diverged(f"The loss is {sums['loss']} at step {step}")
            for totals in (self.epoch_sums, self.curve_sums):
                totals |= {name: totals.get(name, 0.0) + value for name, value in sums.items()}

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if not trainer.sanity_checking:
            self.validation, self.validated_step = overall(task.results), trainer.global_step
            log_scalars(trainer, self.validation, trainer.global_step)

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        self.read(trainer)
        require_finite_weights(trainer)
        training = means(self.epoch_sums)
        task.log_dict(training, logger=False, sync_dist=True, reduce_fx="max")
        row = {"epoch": trainer.current_epoch + 1, **training}
        log_scalars(trainer, {n: row[n] for n in row if n != "train/loss"}, trainer.global_step)
        if self.validated_step == trainer.global_step:  # else it scored earlier weights
            row |= self.validation
        self.rows.append(row | {"elapsed": round(time.monotonic() - self.started, 2)})
        if self.merit(row) > self.merit(self.best or {}):
            self.best = self.rows[-1]
        self.epoch_sums = {}
        self.write(trainer)

    def on_fit_end(self, trainer: Trainer, task: Any) -> None:
        if self.rows and not (self.folder.path / "results.json").exists():
            self.write(trainer)  # a finished run was resumed in a new folder

    def write(self, trainer: Trainer) -> None:
        if not trainer.is_global_zero:
            return
        names = sorted({name: 0 for row in self.rows for name in row}, key=lambda n: n == "elapsed")
        cells = [[row.get(name, "") for name in names] for row in self.rows]
        write(self.folder.path / "metrics.csv", to_csv([names, *cells]))
        chosen = self.best if trainer.enable_validation else None
        runs.write_results(self.folder.path, chosen or self.rows[-1])

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict) -> None:
        self.read(trainer)
        require_finite_weights(trainer)
        self.elapsed = time.monotonic() - self.started
        checkpoint["history"] = {name: copy.copy(getattr(self, name)) for name in self.SAVED}

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict) -> None:
        for name in self.SAVED:
            setattr(self, name, checkpoint["history"][name])


def means(sums: Row) -> Row:
    return {f"train/{name}": sums[name] / sums["images"] for name in sums if name != "images"}


def overall(results: Row) -> Row:
    """Without the figures of single classes, such as val/acc/cat."""
    return {name: value for name, value in results.items() if name.count("/") == 1}


def require_finite_weights(trainer: Trainer) -> None:
    task = trainer.lightning_module
    changing: list[Tensor] = [weight for weight in task.parameters() if weight.requires_grad]
    changing += [buffer for name, buffer in task.named_buffers() if "running_" in name]
    if not torch.stack([tensor.isfinite().all() for tensor in changing]).all():
        raise diverged(f"The weights are not finite after step {trainer.global_step}")


def diverged(what: str) -> UserError:
    return UserError(f"{what}. Earlier checkpoints are untouched. Try a lower --optimizer.lr.")
