"""What data hands to a task, and a task to the user. Both sides import this, not each other."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    images: Tensor  # [batch, channels, height, width], floats from 0 to 1 once on the device
    targets: Tensor  # [batch], class numbers when classifying
    ids: Tensor  # [batch], which of the split's images these are
    split: str  # train, val, test or predict

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        images, targets, ids = (send(tensor, device) for tensor in self[:3])
        return Batch(images, targets, ids, self.split)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type == "cuda" and tensor.is_cpu:
        # From pinned memory the copy is only queued, and the next batch is cut in the meantime.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_float(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images


@dataclass
class Spec:
    """All that a model needs to know about its data. Every checkpoint carries it."""

    classes: list[str]  # the names shown in reports
    labels: list[str]  # the same classes, as the user's table spells them
    shape: list[int]  # of one image as the net gets it: channels, height, width
    file_size: int | None  # an image file is resized to this square, before any transform
    file_channels: int
    own_preprocessing: bool  # the user's code made the tensors, so files need their transform
    target_size: int = 1  # numbers in each target, when there are no classes


@dataclass
class Prediction:
    label: Any  # a class name; in regression, the predicted value
    probabilities: dict[str, float] = field(default_factory=dict)
