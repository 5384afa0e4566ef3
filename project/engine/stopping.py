"""Ending a run before its last epoch: on a signal, or when it no longer improves."""

import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning import Trainer
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader

from project.console import say
from project.engine.checkpoints import Checkpoints
from project.engine.history import History, Late, ends_epoch
from project.engine.means import ends_step
from project.engine.workers import shielded
from project.errors import Stopped


class Interruptions(Late):
    """Finishes the step and saves on Ctrl-C or SIGTERM. In case of worse, saves now and then."""

    SAVE_SECONDS = 180

    def __init__(self, checkpoints: Checkpoints, resume_hint: Callable[[], str]) -> None:
        self.checkpoints, self.resume_hint = checkpoints, resume_hint
        self.received, self.received_at = 0, 0.0

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        for loop in (trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop):
            source: Any = loop._data_source
            source.dataloader = partial(with_shielded_workers, source.dataloader)

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._receive)  # Lightning puts the old handlers back

    def _receive(self, number: int, frame: Any) -> None:
        if not self.received:
            self.received, self.received_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self.received_at > 2:
            raise KeyboardInterrupt  # the user insists; sooner, it is a launcher passing one on

    def on_train_batch_end(self, trainer: Trainer, task: Any, *step: Any) -> None:
        loop: Any = trainer.fit_loop
        is_due = self.received or trainer.world_size > 1 or self._is_overdue()
        if is_due and not loop.epoch_loop._should_check_val_fx(loop._data_fetcher):  # that is first
            self._between_steps(trainer)

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if not trainer.sanity_checking:
            self._between_steps(trainer)

    def _between_steps(self, trainer: Trainer) -> None:
        if ends_step(trainer, trainer.fit_loop.batch_idx) and not ends_epoch(trainer):
            number, overdue = self._agree(trainer)
            if number or overdue:
                self.checkpoints.save(trainer, "last")
            self._stop(number)

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        self._stop(self._agree(trainer)[0])

    def _is_overdue(self) -> bool:
        return time.monotonic() - self.checkpoints.written_at > self.SAVE_SECONDS

    def _agree(self, trainer: Trainer) -> list[int]:
        """A signal may reach one process only, but all must stop at the same step."""
        state = [int(self.received), int(self._is_overdue())]
        if trainer.world_size == 1:
            return state
        shared = torch.tensor(state, device=trainer.strategy.root_device)
        torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
        return shared.tolist()

    def _stop(self, number: int) -> None:
        if number:
            advice = self.resume_hint() if self.checkpoints.enabled else "Saving is turned off."
            raise Stopped(f"Stopped by {signal.Signals(number).name}. {advice}", number)


def with_shielded_workers(make_loaders: Callable) -> Any:
    loaders = make_loaders()
    tree_map_only(DataLoader, shielded, getattr(loaders, "flattened", loaders))
    return loaders


class EarlyStop(Late):
    """Reads the history and keeps no count of its own, so a resume may change the patience."""

    def __init__(self, history: History, patience: int) -> None:
        self.history, self.patience = history, patience

    def _check(self, trainer: Trainer, task: Any) -> None:
        ranking, monitor = self.history.ranking, self.history.ranking.monitor
        # Without the loss that breaks ties, which may creep down for ever.
        merits = [ranking.merit(score)[0] for score in self.history.scores if monitor in score]
        since = len(merits) - 1 - merits.index(max(merits)) if merits else 0
        if since >= self.patience and not trainer.should_stop:
            say(f"Stopping early: no better {monitor} in {self.patience} check(s)")
            trainer.should_stop = True

    on_train_start = on_validation_end = on_train_epoch_end = _check  # type: ignore[assignment]
