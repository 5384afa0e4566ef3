"""Resuming exactly where a run stopped. These are the lines that edit Lightning's loops."""

from functools import partial
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.data import _set_sampler_epoch
from lightning.fabric.utilities.types import _Stateful
from torch.optim import Optimizer

from project.engine.batches import TrainingBatches
from project.engine.history import Late
from project.engine.saved import is_plain
from project.errors import require


class Position(Late):
    def __init__(self) -> None:
        self.saved: dict[str, Any] = {}

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict) -> None:
        self.saved = checkpoint["position"]

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        self.epoch_rng = torch.get_rng_state()  # from which the user's loader draws its order
        self.settings = [
            [{k: v for k, v in group.items() if is_plain(v)} for group in optimizer.param_groups]
            for optimizer in trainer.optimizers
        ]
        for number, optimizer in enumerate(trainer.optimizers if self.saved else []):
            optimizer.register_load_state_dict_pre_hook(partial(self._updated, trainer, number))

    def _updated(self, trainer: Trainer, number: int, optimizer: Optimizer, state: dict) -> None:
        """A resume restores the momenta, but a setting that has been changed takes effect."""
        before = self.saved["settings"][number] if self.saved["settings"] else state["param_groups"]
        for group, now, old in zip(
            state["param_groups"], self.settings[number], before, strict=False
        ):
            changes = {key: value for key, value in now.items() if old.get(key) != value}
            is_free = "lr" not in changes or not trainer.lr_scheduler_configs
            require(is_free, "A resume cannot change a rate that a scheduler controls.")
            group |= changes

    def on_train_epoch_start(self, trainer: Trainer, task: Any) -> None:
        if trainer.current_epoch:
            self.epoch_rng = torch.get_rng_state()

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        """Lightning steps ReduceLROnPlateau after saving, and not at all in a resumed epoch."""
        loop = trainer.fit_loop
        if loop.epoch_loop._num_ready_batches_reached():
            loop.epoch_loop.update_lr_schedulers("epoch", update_plateau_schedulers=True)
        loop._restarting = True  # so that it does not step again
        self.epoch_rng = torch.get_rng_state()

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict) -> None:
        """Lightning saves before it counts the batch or epoch as complete, and later guesses."""
        loop = checkpoint["loops"]["fit_loop"]
        epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
        is_mid_step = batches["total"]["completed"] < batches["total"]["processed"]
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] += is_mid_step
        for counter in (epochs["total"], epochs["current"], batches["total"], batches["current"]):
            counter["completed"] = counter["processed"]
        if epochs["current"]["processed"] == epochs["current"]["started"]:  # between two epochs
            batches |= {"current": dict.fromkeys(batches["current"], 0), "is_last_batch": False}
        checkpoint["position"] = {
            "batches": trainer.num_training_batches,
            "settings": self.settings,
        }
        checkpoint["position"]["rng"] = [self.epoch_rng, torch.get_rng_state()]

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        loop: Any = trainer.fit_loop
        loaders = loop._combined_loader.flattened
        if not self.saved or all(isinstance(loader, _Stateful) for loader in loaders):
            return
        # The share of the epoch that is done is kept, should the batches have changed in size.
        counter = loop.epoch_loop.batch_progress.current
        done, now, before = counter.completed, trainer.num_training_batches, self.saved["batches"]
        done = done if now == before else int(done * now // before)
        counter.reset()
        counter.increment_by(done := done - done % trainer.accumulate_grad_batches)
        loop.epoch_loop.restarting = done > 0  # else it would count a step that it skips
        if isinstance(loaders[0], TrainingBatches) and loaders[0].trainer:
            return  # it reads that counter
        # Any other loader is started as it was, and its finished batches are passed over.
        self.epoch_rng, latest_rng = self.saved.get("rng", [self.epoch_rng] * 2)
        torch.set_rng_state(self.epoch_rng)
        for loader in loaders:
            _set_sampler_epoch(loader, trainer.current_epoch)
        fetcher = iter(loop._data_fetcher)
        for _ in range(done):
            next(fetcher)
        loop._data_fetcher.fetched -= done
        if done:
            torch.set_rng_state(latest_rng)
