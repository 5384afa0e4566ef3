"""Means of what training_step returns and logs. No step waits for the device to give them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.utilities.data import _extract_batch_size
from torch import Tensor

Row = dict[str, float]
Sums = dict[str, list[float]]  # each name's total, and its number of images


def ends_step(trainer: Trainer, batch_idx: int) -> bool:
    """False while gradients are still being accumulated."""
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch


def logged(trainer: Trainer) -> dict[str, Tensor]:
    """What self.log holds for this step or, at its end, this epoch."""
    values: dict[str, Tensor] = {}
    if results := trainer._results:
        current = results.dataloader_idx
        for loader in dict.fromkeys(result.meta.dataloader_idx for result in results.values()):
            results.dataloader_idx = loader  # Lightning shows one loader's values at a time
            values |= trainer._logger_connector.metrics["callback"]
        results.dataloader_idx = current
    return one_name_each(values)


def one_name_each(values: dict[str, Tensor]) -> dict[str, Tensor]:
    forks = {f"{name}_{when}" for name in values for when in ("step", "epoch")}
    return {name: value for name, value in values.items() if name not in forks and name != "step"}


class Means(Callback):
    def __init__(self) -> None:
        self.unread: dict[str, list[tuple[int, int, Tensor]]] = defaultdict(list)
        self.epoch_sums: Sums = {}
        self.curve_sums: Sums = {}
        self.curve: list[list[float]] = []  # [epochs done, training loss]
        self.of_epoch: Row = {}
        self.returned: set[str] = set()  # the names that Lightning does not log by itself

    def on_train_batch_end(
        self, trainer: Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        returned = outputs if isinstance(outputs, Mapping) else {}
        values = {f"train/{n}": v for n, v in returned.items() if torch.is_tensor(v) and not v.ndim}
        if trainer.accumulate_grad_batches > 1 and "train/loss" in values:  # Lightning divided it
            values["train/loss"] = values["train/loss"] * trainer.accumulate_grad_batches
        own = logged(trainer)
        self.returned |= values.keys() - own.keys()
        count = next(_extract_batch_size(batch), None) or 1
        for name, value in (own | values).items():
            self.unread[name].append((trainer.global_step, count, value.detach()))
        if ends_step(trainer, batch_idx) and trainer._logger_connector.should_update_logs:
            self.read(trainer)
            point = {"lr": float(trainer.optimizers[0].param_groups[0]["lr"])}
            if (loss := means(self.curve_sums).get("train/loss")) is not None:
                done = trainer.current_epoch + (batch_idx + 1) / trainer.num_training_batches
                self.curve.append([done, loss])
                point |= {"train/loss": loss} if "train/loss" in self.returned else {}
            self.curve_sums = {}
            log_scalars(trainer, {name: point[name] for name in point if name not in own})
        elif batch_idx % 50 == 49:
            self.read(trainer)

    def read(self, trainer: Trainer) -> None:
        """Fetch many steps' figures from the device at once."""
        unread, self.unread = self.unread, defaultdict(list)
        for name, entries in sorted(unread.items()):
            steps, counts, tensors = zip(*entries, strict=True)
            values = torch.stack(tensors).float()
            table = torch.stack([values, torch.ones_like(values)]) * values.new_tensor(counts)
            if name in self.returned:  # self.log has its own rules for other processes
                table = trainer.strategy.reduce(table, reduce_op="sum")
            for step, (total, count) in zip(steps, table.T.tolist(), strict=True):
                if not math.isfinite(total):
                    self.on_not_finite(name, total, step)
                for sums in (self.epoch_sums, self.curve_sums):
                    so_far = sums.get(name, [0.0, 0.0])
                    sums[name] = [so_far[0] + total, so_far[1] + count]

    def on_not_finite(self, name: str, value: float, step: int) -> None:
        """Under the user's own Trainer, that is their business."""

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        self.read(trainer)
        self.of_epoch, self.epoch_sums = means(self.epoch_sums), {}
        ours = {name: value for name, value in self.of_epoch.items() if name in self.returned}
        trainer.callback_metrics.update({n: torch.tensor(value) for n, value in ours.items()})
        log_scalars(trainer, {n: value for n, value in ours.items() if n != "train/loss"}, back=1)


def means(sums: Sums) -> Row:
    by_loss_first = sorted(sums, key=lambda name: "loss" not in name)
    return {name: sums[name][0] / sums[name][1] for name in by_loss_first}


def log_scalars(trainer: Trainer, scalars: Row, back: int = 0) -> None:
    """At the step that self.log would use."""
    for logger in trainer.loggers if scalars else []:
        logger.log_metrics(scalars, trainer.fit_loop.epoch_loop._batches_that_stepped - back)
