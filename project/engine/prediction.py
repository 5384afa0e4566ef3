"""A task's outputs for the "predict" split, kept on the disk so that memory does not grow."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from project.console import progress_bar
from project.engine.batches import from_everyone
from project.engine.job import Job
from project.engine.trainer import make_trainer
from project.errors import require
from project.files.cache import scratch_array


class Outputs(Callback):
    def __init__(self) -> None:
        self.rows: np.ndarray | None = None

    def on_predict_start(self, trainer: Trainer, task: Any) -> None:
        self.loader: Any = trainer.predict_dataloaders
        self.bar = progress_bar("Predicting", int(trainer.num_predict_batches[0]), "batch")

    def on_predict_batch_end(
        self, trainer: Trainer, task: Any, outputs: Tensor, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        places = torch.searchsorted(self.loader.ids, self.loader.plan[batch_idx])
        everyone = from_everyone((places.numpy(), outputs.float().cpu().numpy()))
        if self.rows is None:
            self.rows = scratch_array((len(self.loader.ids), *outputs.shape[1:]), np.float32)
        for rows, values in everyone:
            self.rows[rows] = values
        self.bar.update()

    def on_predict_end(self, trainer: Trainer, task: Any) -> None:
        self.bar.close()


def outputs_of(job: Job) -> Tensor:
    """One row for each image, in the order of their ids."""
    outputs = Outputs()
    is_partial = job.flags["limit_predict_batches"] is not None or job.flags["fast_dev_run"]
    require(not is_partial, "Every image gets a prediction. To try a few, give a smaller --input.")
    trainer = make_trainer(replace(job, flags=job.flags | {"logger": False}), [outputs], False)
    trainer.predict(
        job.task, datamodule=job.data, return_predictions=False, ckpt_path=job.ckpt_path
    )
    return torch.from_numpy(outputs.rows)
