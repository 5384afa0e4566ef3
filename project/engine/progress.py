"""What a fit prints: the setting, the net, a bar, and one row for each epoch."""

import shutil
from typing import Any

import torch
from lightning import Trainer
from torch import nn
from tqdm import tqdm

from project.console import progress_bar, say, say_table
from project.engine.history import History, Late
from project.engine.protocols import ImageSource, ImageTask


class Progress(Late):
    def __init__(self, history: History, flags: dict[str, Any]) -> None:
        self.history = history
        self.show_summary = flags.get("enable_model_summary") is not False
        self.show_bar = flags.get("enable_progress_bar") is not False
        self.bar: tqdm | None = None
        self.columns: list[str] = []

    def on_fit_start(self, trainer: Any, task: Any) -> None:
        device, data = trainer.strategy.root_device, trainer.datamodule
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
        count = f"{trainer.world_size} x " if trainer.world_size > 1 else ""
        epochs = "no limit on" if trainer.max_epochs == -1 else trainer.max_epochs
        size = f"batch size {data.batch_size}, " if isinstance(data, ImageSource) else ""
        say(f"Training on {count}{name}, precision {trainer.precision}, {size}{epochs} epoch(s)\n")
        if torch.version.cuda is None and device.type == "cpu" and shutil.which("nvidia-smi"):
            say("This torch has no CUDA. For your GPU, install the one from pytorch.org.\n")
        if self.show_summary:
            net = task.net if isinstance(task, ImageTask) else task
            parts = [*list(net.named_children())[:20], ("all", net)]
            rows = [[name, type(module).__name__, *sizes(module)] for name, module in parts]
            say_table([["layer", "type", "parameters", "trained"], *rows], left=2)
            say()

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        if trainer.global_step:
            say(f"Resuming at step {trainer.global_step:,}")
        for row in self.history.rows:
            self._say_row(row)

    def on_train_batch_end(
        self, trainer: Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self.bar is None and self.show_bar:
            total: Any = trainer.num_training_batches
            self.bar = progress_bar(f"Epoch {trainer.current_epoch + 1}", total, "batch", batch_idx)
        if self.bar is not None and self.bar.update() and (curve := self.history.means.curve):
            self.bar.set_postfix_str(f"loss {curve[-1][1]:.3f}", refresh=False)

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        self._close_bar()
        self._say_row(self.history.rows[-1])

    def on_exception(self, trainer: Trainer, task: Any, exception: BaseException) -> None:
        self._close_bar()

    def _close_bar(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def _say_row(self, row: dict[str, float]) -> None:
        if names := [name for name in self.history.main_names(row) if name not in self.columns]:
            self.columns += names
            say("epoch" + "".join(f"  {name:>10}" for name in self.columns) + "   elapsed")
        cells = [f"{row[name]:.4f}" if name in row else "" for name in self.columns]
        cells = [cell.rjust(max(10, len(n))) for cell, n in zip(cells, self.columns, strict=True)]
        say(f"{row['epoch']:>5}  {'  '.join(cells)}  {row['elapsed']:>6.1f} s")


def sizes(module: nn.Module) -> list[str]:
    weights = [weight for weight in module.parameters() if not nn.parameter.is_lazy(weight)]
    trained = sum(weight.numel() for weight in weights if weight.requires_grad)
    return [f"{sum(weight.numel() for weight in weights):,}", f"{trained:,}"]
