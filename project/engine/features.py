"""A frozen body's features take the images' place, and are kept between runs."""

import copy
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from project.console import progress_bar
from project.engine import int8
from project.engine.batches import from_everyone, processes
from project.engine.protocols import Freezable, ImageTask, Solvable
from project.files.store import stored_rows


def has_frozen_body(task: Any) -> bool:
    return isinstance(task, ImageTask) and isinstance(task.net, Freezable) and task.net.frozen


def in_place_of_images(trainer: Trainer, data: Any, split: str) -> Tensor | None:
    """[all images, width], if the body is frozen and the split's images never change."""
    task: Any = trainer.lightning_module
    is_fixed = has_frozen_body(task) and data.is_repeatable(split)
    return task.care.encoder.of_split(data, split) if is_fixed else None


class Encoder:
    """The body as it is now, for one run of a Trainer."""

    def __init__(self, task: Any, device: torch.device, precision: str) -> None:
        self.task, self.device, self.precision = task, device, precision
        self.in_hand: dict[str, Tensor] = {}
        wants_int8 = isinstance(task.net, Solvable) and task.net.int8 and device.type == "cpu"
        self.is_int8 = wants_int8 and int8.suits(task.net.body)

    @cached_property
    def key(self) -> str:
        kind = f"{self.device.type}-{self.precision}{'-int8' * self.is_int8}"
        return f"{self.task.net.features_key()}-{kind}"

    @cached_property
    def net(self) -> Any:
        net = self.task.net.eval()
        if self.is_int8:
            dtype = torch.float32 if self.precision == "32-true" else torch.bfloat16
            body, net = int8.quantized(net.body, net.normalize, net.size, dtype), copy.copy(net)
            net._modules = net._modules | {"body": body}  # the task keeps the exact one
        return net

    def of_batches(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """On a CPU each core takes images of its own, which is quicker than sharing each sum."""
        net, cores, batches = self.net, torch.get_num_threads(), iter(batches)
        dtype = torch.float16 if self.precision == "16-mixed" else torch.bfloat16

        @torch.no_grad()
        def encode(images: Tensor) -> Tensor:
            with torch.autocast(self.device.type, dtype, self.precision != "32-true"):
                return net.features(self.task.care.arrange(images.to(self.device))).float().cpu()

        if self.device.type != "cpu":
            yield from map(encode, batches)
            return
        pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
        try:
            with pool:
                while window := list(islice(batches, 8 * cores)):
                    yield from pool.map(encode, window)
        finally:
            torch.set_num_threads(cores)

    def batch_size(self, pixels: int) -> int:
        """On a CPU, what fits a core's cache."""
        return max(1, min(8, 210_000 // pixels)) if self.device.type == "cpu" else 128

    def of_split(self, data: Any, split: str) -> Tensor:
        if split not in self.in_hand:
            images = data.images(split)
            views = self.task.views if self.task.tta and split != "train" else lambda x: [x]
            count = len(views(torch.zeros(1, 1, 4, 4)))
            for number in range(count):  # a linear head averages as its input does
                shares = from_everyone(self._share(data, split, views, number))
                for ids, rows in filter(None, shares):
                    if split not in self.in_hand:  # the other splits' rows take no memory
                        self.in_hand[split] = rows.new_empty(len(images.targets), rows.shape[1])
                        self.in_hand[split].index_fill_(0, images.ids, 0)
                    self.in_hand[split].index_add_(0, ids, rows, alpha=1 / count)
        return self.in_hand[split]

    def _share(self, data: Any, split: str, views: Callable, number: int) -> tuple | None:
        """This process's images, and their features in one view."""
        images, (rank, count) = data.images(split), processes()
        keys = images.digests or [f"{row:x}" for row in range(len(images.targets))]
        ids = images.ids[[int(keys[row][-6:], 16) % count == rank for row in images.ids.tolist()]]
        size = self.batch_size(self.task.spec.shape[1] * self.task.spec.shape[2])

        def compute(positions: list[int]) -> Iterator[tuple[int, bytes]]:
            fetched = (data.fetch(split, part).images for part in ids[positions].split(size))
            batches = (views(each)[number] for each in fetched)
            rows = (row for batch in self.of_batches(batches) for row in batch.numpy())
            with progress_bar("Computing features", len(positions), "image") as bar:
                for position, row in zip(positions, rows, strict=True):
                    yield position, row.tobytes()
                    bar.update()

        if not len(ids):
            return None
        if images.cache is None or data.transforms(split):  # a key cannot describe the user's code
            computed = bytearray().join(row for _, row in compute(list(range(len(ids)))))
            return ids, torch.frombuffer(computed, dtype=torch.float32).view(len(ids), -1)
        view = f"{views.__qualname__}{number}" if number else "plain"
        name = f"features-{self.key}-{images.white}-{view}-{rank}of{count}"
        wanted = [keys[row] for row in ids.tolist()]
        table, places = stored_rows(images.cache / name, wanted, compute)
        return ids, table[places].view(torch.float32)
