"""A frozen body's features take the images' place, and are kept between runs."""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from project.console import progress_bar
from project.engine.protocols import Freezable, ImageSource, ImageTask
from project.files.store import stored_rows

IN_HAND: WeakKeyDictionary[Trainer, dict[str, Tensor]] = WeakKeyDictionary()


def has_frozen_body(task: Any) -> bool:
    return isinstance(task, ImageTask) and isinstance(task.net, Freezable) and task.net.frozen


def in_place_of_images(trainer: Trainer, data: Any, split: str) -> Tensor | None:
    """[all images, width], if the body is frozen and the split's images never change."""
    task: Any = trainer.lightning_module
    if not (has_frozen_body(task) and data.is_repeatable(split)):
        return None
    in_hand = IN_HAND.setdefault(trainer, {})
    if split not in in_hand or split == "predict":
        views = task.views if task.tta and split != "train" else lambda x: [x]
        count = len(views(torch.zeros(1, 1, 4, 4)))
        each_view = [of_view(trainer, data, split, views, number) for number in range(count)]
        in_hand[split] = torch.stack(each_view).mean(0)  # a linear head averages as its input does
    return in_hand[split]


def of_view(trainer: Trainer, data: Any, split: str, views: Callable, number: int) -> Tensor:
    task: Any = trainer.lightning_module
    images, size = data.images(split), 8 if task.device.type == "cpu" else 128  # 8 fit its cache

    def compute(positions: list[int]) -> Iterator[tuple[int, bytes]]:
        with progress_bar("Computing features", len(positions), "image") as bar:
            for part in torch.tensor(positions).split(size):
                rows = encode(trainer, views(data.fetch(split, images.ids[part]).images)[number])
                yield from zip(
                    part.tolist(), map(np.ndarray.tobytes, rows.cpu().numpy()), strict=True
                )
                bar.update(len(part))

    if images.cache is None or data.transforms(split):  # a key cannot describe the user's code
        computed = bytearray().join(row for _, row in compute(list(range(len(images)))))
        rows = torch.frombuffer(computed, dtype=torch.float32).view(len(images), -1)
    else:
        view = f"{views.__qualname__}{number}" if number else "plain"
        name = f"{task.net.features_key()}-{task.device.type}-{trainer.precision}-{images.white}"
        keys = [images.digests[row] for row in images.ids.tolist()]
        table, places = stored_rows(images.cache / f"features-{name}-{view}", keys, compute)
        rows = table[places].view(torch.float32)
    return rows.new_zeros(len(images.targets), rows.shape[1]).index_copy_(0, images.ids, rows)


@torch.no_grad()
def encode(trainer: Trainer, images: Tensor) -> Tensor:
    task: Any = trainer.lightning_module
    task.net.eval()
    with trainer.precision_plugin.forward_context():
        return task.net.features(task.care.arrange(images.to(task.device))).float()


def calibrate_head(trainer: Trainer, sample: Callable[[], Tensor]) -> None:
    task: Any = trainer.lightning_module
    data: Any = trainer.datamodule  # type: ignore[attr-defined]
    known = in_place_of_images(trainer, data, "train") if isinstance(data, ImageSource) else None
    if known is None:
        rows = torch.cat([encode(trainer, images) for images in sample().split(32)])
    else:
        rows = known[data.images("train").ids]
    task.net.calibrate_head(rows.to(task.device))
