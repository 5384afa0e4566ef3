"""Gathering each image's scores over all batches and processes, so that metrics are exact."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from project.engine.batches import Batches, processes
from project.engine.loaders import as_batch, class_numbers
from project.engine.protocols import Batch

Scores = dict[str, Tensor]  # each with one entry per image


class Tally:
    def __init__(self) -> None:
        self.parts: list[Scores] = []
        self.scores: Scores = {}  # of the latest validation or test, in the order of "id"

    def add(self, task: Any, batch: Batch, batch_idx: int) -> None:
        trainer, batch = task.trainer, as_batch(batch)
        loader = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        if not (batch_idx and self.parts):
            self.parts, self.seen = [], 0
            self.numbers = class_numbers(loader, task.spec.labels)
        if self.numbers is not None:
            batch = batch._replace(targets=self.numbers.to(task.device)[batch.targets])
        ids = self._ids(loader, batch_idx, len(batch.images))
        self.parts.append({"id": ids} | per_image(task.score(batch), len(ids)))

    def _ids(self, loader: Any, batch_idx: int, count: int) -> Tensor:
        if isinstance(loader, Batches):
            return loader.plan[batch_idx]
        rank, size = processes()
        ids = (self.seen + torch.arange(count)) * size + rank
        self.seen += count
        if isinstance(getattr(loader, "sampler", None), DistributedSampler):
            return ids % len(loader.sampler.dataset)  # it fills the last round with repeats
        return ids

    def results(self, task: Any, split: str) -> dict[str, Tensor]:
        """The task's metrics on each image once. Every process gets the same figures."""
        parts, self.parts = self.parts, []
        if not parts:  # a subclass has its own step
            return {}
        mine = {name: torch.cat([part[name] for part in parts]).cpu() for name in parts[0]}
        everyone = [mine] * task.trainer.world_size
        if len(everyone) > 1:
            with torch.inference_mode(False):
                torch.distributed.all_gather_object(everyone, mine)
        scores = {name: torch.cat([part[name] for part in everyone]) for name in mine}
        first = np.unique(scores["id"].numpy(), return_index=True)[1]
        self.scores = {name: values[first] for name, values in scores.items()}
        metrics = task.metrics({n: values for n, values in self.scores.items() if n != "id"})
        in_fit = task.trainer.state.fn == "fit"  # a curve for each class would swamp the others
        return {
            f"{split}/{name}": torch.tensor(float(value), dtype=torch.float64)
            for name, value in metrics.items()
            if not (in_fit and "/" in name)
        }


def per_image(scores: Scores, count: int) -> Scores:
    """Copies, since a view would keep all of a batch's outputs alive."""
    rows = {name: s.expand(count) if s.ndim == 0 else s for name, s in scores.items()}
    return {
        n: (s.float() if s.is_floating_point() else s).detach().clone() for n, s in rows.items()
    }
