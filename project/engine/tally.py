"""Gathering each image's scores over all batches and processes, so that metrics are exact."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DistributedSampler
from torchmetrics import Metric

from project.engine.batches import Batches, from_everyone, processes
from project.engine.loaders import as_batch, class_numbers
from project.engine.protocols import Batch
from project.errors import UserError, require

Scores = dict[str, Tensor]  # each with one entry per image


class Tally:
    def __init__(self, metrics: dict[str, Metric] | None = None) -> None:
        self.metrics = metrics or {}  # the user's own
        self.kept: Scores = {}  # so far: the first `count` rows of each
        self.scores: Scores = {}  # of the latest validation or test, in the order of "id"
        self.shown: dict[int, Any] = {}  # by id, what pictures of those scores had to predict again

    def add(self, task: Any, batch: Batch, batch_idx: int) -> None:
        trainer, batch = task.trainer, as_batch(batch)
        loader = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        if not (batch_idx and self.kept):
            self.shown = {}
            self.kept, self.count, self.measured = {}, 0, set[int]()
            for metric in self.metrics.values():
                metric.reset()
                metric.sync_on_compute = metric._to_sync = False  # each process sees every image
            self.numbers = class_numbers(loader, task.spec.labels)
        if self.numbers is not None:
            batch = batch._replace(targets=self.numbers.to(task.device)[batch.targets])
        ids = self._ids(loader, batch_idx, len(batch.images))
        scores = task.score(batch)
        outputs = scores.pop("output", None)  # which is too large to keep
        self._keep({"id": ids} | per_image(scores, len(ids)))
        if self.metrics:
            outputs = task.infer(batch.images) if outputs is None else outputs
            self._update_metrics(ids, outputs.float().cpu(), batch.targets.cpu())

    def _keep(self, rows: Scores) -> None:
        """In tensors that double. Small ones for each batch would pin the freed memory around."""
        start, self.count = self.count, self.count + len(rows["id"])
        for name, values in rows.items():
            kept = self.kept.get(name, values[:0])
            if len(kept) < self.count:
                kept = torch.cat([kept, values.new_empty(self.count, *values.shape[1:])])
            kept[start : self.count], self.kept[name] = values, kept

    def _update_metrics(self, ids: Tensor, outputs: Tensor, targets: Tensor) -> None:
        """With each image once, although the last round of batches may repeat some."""
        for part in from_everyone((ids, outputs, targets)):
            is_new = [number not in self.measured for number in part[0].tolist()]
            self.measured.update(part[0].tolist())
            outputs, targets = part[1][is_new], part[2][is_new]
            targets = targets if targets.is_floating_point() else targets.long()
            if outputs.shape[1:] == (1,):  # one column, as most metrics of regression take it
                outputs, targets = outputs[:, 0], targets.flatten()
            for name, metric in self.metrics.items() if any(is_new) else []:
                try:
                    metric.update(outputs, targets)
                except (RuntimeError, ValueError) as error:
                    shapes = f"outputs {list(outputs.shape)} and targets {list(targets.shape)}"
                    raise UserError(f"The metric {name} cannot take {shapes}: {error}") from error

    def _ids(self, loader: Any, batch_idx: int, count: int) -> Tensor:
        if isinstance(loader, Batches):
            return loader.plan[batch_idx]
        rank, size = processes()
        ids = (self.count + torch.arange(count)) * size + rank
        if isinstance(getattr(loader, "sampler", None), DistributedSampler):
            return ids % len(loader.sampler.dataset)  # it fills the last round with repeats
        return ids

    def results(self, task: Any, split: str) -> dict[str, Tensor]:
        """The task's metrics on each image once. Every process gets the same figures."""
        kept, self.kept = self.kept, {}
        if not kept:  # a subclass has its own step
            return {}
        mine = {name: values[: self.count].cpu() for name, values in kept.items()}
        self.scores = pooled(from_everyone(mine))
        scores = {name: values for name, values in self.scores.items() if name != "id"}
        if in_fit := task.trainer.state.fn == "fit":
            task.adapt(scores)
            self.scores |= scores
        metrics = task.metrics(scores)
        for name, metric in self.metrics.items():
            metrics[name] = metric.compute()
            require(metrics[name].numel() == 1, f"The metric {name} must give one number.")
        return {
            f"{split}/{name}": torch.tensor(float(value), dtype=torch.float64)
            for name, value in metrics.items()
            if not (in_fit and "/" in name and f"{split}/{name}" != task.care.monitor)  # too many
        }


def pooled(parts: list[Scores]) -> Scores:
    """Each image once, in the order of the ids."""
    scores = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    first: Any = np.unique(scores["id"].numpy(), return_index=True)[1] if scores else []
    return {name: values[first] for name, values in scores.items()}


def per_image(scores: Scores, count: int) -> Scores:
    """Copies, since a view would keep all of a batch's outputs alive."""
    rows = {name: s.expand(count) if s.ndim == 0 else s for name, s in scores.items()}
    rows = {name: s.float() if s.is_floating_point() else s for name, s in rows.items()}
    return {name: values.detach().clone() for name, values in rows.items()}
