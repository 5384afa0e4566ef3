"""Where in the data a run resumes. These are the only lines that touch Lightning's counters."""

from typing import Any

from lightning import Callback, Trainer

from project.training.history import History


class Position(Callback):
    def __init__(self, history: History, resumes_mid_epoch: bool) -> None:
        self.history, self.resumes_mid_epoch = history, resumes_mid_epoch
        self.saved_batches = 0

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict) -> None:
        """Lightning saves before it counts the batch or epoch as complete, and later guesses."""
        loop = checkpoint["loops"]["fit_loop"]
        epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
        for counter in (epochs["total"], epochs["current"], batches["total"], batches["current"]):
            counter["completed"] = counter["processed"]
        if epochs["current"]["processed"] == epochs["current"]["started"]:  # between two epochs
            batches |= {"current": dict.fromkeys(batches["current"], 0), "is_last_batch": False}
        checkpoint["batches_per_epoch"] = trainer.num_training_batches

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict) -> None:
        self.saved_batches = checkpoint["batches_per_epoch"]

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        """Keep the share of the epoch that is done, should the batches have changed in size."""
        if not self.saved_batches:
            return
        counter = trainer.fit_loop.epoch_loop.batch_progress.current
        done = counter.completed * int(trainer.num_training_batches) // self.saved_batches
        if not self.resumes_mid_epoch:
            done, self.history.epoch_sums = 0, {}
        counter.reset()
        counter.increment_by(done - done % trainer.accumulate_grad_batches)
