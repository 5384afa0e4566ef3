"""What a fit prints: the setting, the net, a bar, and one row for each epoch."""

from typing import Any

import torch
from lightning import Callback, Trainer
from torch import nn
from tqdm import tqdm

from project.console import progress_bar, say, say_table
from project.training.history import History


class Progress(Callback):
    def __init__(self, history: History, batch_size: int, flags: dict[str, Any]) -> None:
        self.history, self.batch_size = history, batch_size
        self.show_summary = flags.get("enable_model_summary") is not False
        self.show_bar = flags.get("enable_progress_bar") is not False
        self.bar: tqdm | None = None
        self.columns: list[str] = []

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        device = trainer.strategy.root_device
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
        count = f"{trainer.world_size} x " if trainer.world_size > 1 else ""
        epochs = "no limit on" if trainer.max_epochs == -1 else trainer.max_epochs
        setting = f"precision {trainer.precision}, batch size {self.batch_size}, {epochs} epoch(s)"
        say(f"Training on {count}{name}, {setting}")
        if self.show_summary:
            say()
            parts = [(type(m).__name__, n, m) for n, m in task.net.named_children()][:20]
            rows = [[name, kind, *sizes(module)] for kind, name, module in parts]
            total = ["all", type(task.net).__name__, *sizes(task.net)]
            say_table([["layer", "type", "parameters", "trained"], *rows, total], left=2)
        say()

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        if trainer.global_step:
            say(f"Resuming at step {trainer.global_step:,}")
        for row in self.history.rows:
            self._say_row(trainer, task, row)

    def on_train_batch_end(
        self, trainer: Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self.bar is None and self.show_bar:
            total = int(trainer.num_training_batches)
            self.bar = progress_bar(f"Epoch {trainer.current_epoch + 1}", total, "batch", batch_idx)
        if self.bar is not None and self.bar.update() and self.history.curve:
            self.bar.set_postfix_str(f"loss {self.history.curve[-1][1]:.3f}", refresh=False)

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        self._close_bar()
        self._say_row(trainer, task, self.history.rows[-1])

    def on_exception(self, trainer: Trainer, task: Any, exception: BaseException) -> None:
        self._close_bar()

    def _close_bar(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def _say_row(self, trainer: Trainer, task: Any, row: dict[str, float]) -> None:
        if not self.columns:
            names = [name for name in row if name.startswith("train/")]
            if trainer.enable_validation:
                names += ["val/loss", task.monitor, self.history.monitor]
            self.columns = list(dict.fromkeys(names))
            say("epoch" + "".join(f"  {name:>10}" for name in self.columns) + "   elapsed")
        cells = [f"{row[name]:.4f}" if name in row else "" for name in self.columns]
        cells = [cell.rjust(max(10, len(n))) for cell, n in zip(cells, self.columns, strict=True)]
        say(f"{row['epoch']:>5}  {'  '.join(cells)}  {row['elapsed']:>6.1f} s")


def sizes(module: nn.Module) -> list[str]:
    weights = list(module.parameters())
    trained = sum(weight.numel() for weight in weights if weight.requires_grad)
    return [f"{sum(weight.numel() for weight in weights):,}", f"{trained:,}"]
