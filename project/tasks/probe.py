"""A frozen backbone under a trained head. Each image goes through the backbone only once."""

import hashlib
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from project.errors import require
from project.nets.backbone import Backbone
from project.shapes import Batch, to_float
from project.tasks.classify import Classify
from project.tasks.features import remembered


class Probe(Classify):
    """Classification that trains only the head of a Backbone."""

    net: Backbone

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(
            isinstance(self.net, Backbone),
            "The task Probe needs a Backbone as its net. For other nets, add --model Classify.",
        )
        self.net.body.requires_grad_(False)

    def setup(self, stage: str) -> None:
        splits = {"fit": ["train", "val"], "validate": ["val"]}.get(stage, [stage])
        self.data.without_pixels = {
            split for split in splits if self.data.has(split) and self.data.is_repeatable(split)
        }
        self.features: dict[tuple[str, bool], Tensor] = {}

    def on_fit_start(self) -> None:
        super().on_fit_start()
        with self.trainer.precision_plugin.forward_context():
            if "train" in self.data.without_pixels:
                features = self._features("train")[self.data.images("train").ids]
            else:
                sample = self.data.sample("train", 256).images
                features = torch.cat([self._encode(images) for images in sample.split(32)])
            if "val" in self.data.without_pixels and self.trainer.enable_validation:
                self._features("val")  # now, so that the first epoch's time is its own
        self.net.standardize.calibrate(features.to(self.device))

    def logits(self, batch: Batch) -> Tensor:
        if batch.images.numel():  # augmented, so there is nothing to remember
            return super().logits(batch)
        features = self._features(batch.split)[batch.ids]
        if self.tta and self.flips_keep_class and not self.training:
            features = (features + self._features(batch.split, mirrored=True)[batch.ids]) / 2
        with torch.autocast(self.device.type, enabled=False):
            return self.net.classify(features)

    def views(self, images: Tensor) -> list[Tensor]:
        return [images, images.flip(3)] if self.flips_keep_class else [images]

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self.logits(batch).float().softmax(1)

    @torch.no_grad()
    def _encode(self, images: Tensor) -> Tensor:
        images = to_float(images.to(self.device)).contiguous(memory_format=self.memory_format)
        return self.net.features(images).float()

    def _features(self, split: str, mirrored: bool = False) -> Tensor:
        """[images, width], indexed by id."""
        if (split, mirrored) not in self.features:

            def encode(ids: Tensor) -> Tensor:
                images = self.data.fetch(split, ids).images
                return self._encode(images.flip(3) if mirrored else images)

            key = f"{self.weights_digest}-{self.device.type}-{self.trainer.precision}-{mirrored}"
            shareable = not self.data.transforms(split)  # the key cannot describe the user's code
            features = remembered(self.data.images(split), encode, key if shareable else None)
            self.features[split, mirrored] = features.to(self.device)
        return self.features[split, mirrored]

    @cached_property
    def weights_digest(self) -> str:
        digest = hashlib.sha256(repr(self.net.body).encode())
        for part in (self.net.normalize, self.net.body):
            for tensor in part.state_dict().values():
                digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()[:16]
