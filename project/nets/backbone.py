import copy
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from project.errors import require
from project.files import backbones
from project.files.decode import Size
from project.nets.normalize import Normalize

# More would win on photos like those of training, and lose on photos from elsewhere.
EARLY_WEIGHT = 0.23


class Backbone(nn.Module):
    """Any timm model, with its own normalisation and a new linear head.

    Args:
        backbone: The model's name in timm, such as resnet50 or convnext_tiny.
        pretrained: Start from published weights, downloaded once.
        weights: A local file with the body's weights, or an earlier run to take them from.
        normalize: Turn this off if your own transform has normalised the images.
        warm_up: The share of training during which only the head learns.
        frozen: Train the head alone. Each image then goes through the body only once.
        depths: Also read the mean and spread of the maps at this many depths, evenly spaced.
        solve: Before the first step, solve the head for its best weights on the body as it is.
        int8: On a CPU, compute a vision transformer's features in 8 bits.
        fixed: The share of the body, from its input, that does not learn.
        gentle: The body learns at a share of the head's rate that suits its kind.
    """

    def __init__(
        self,
        num_classes: int,
        image_size: Size,
        backbone: str = "resnet18.a1_in1k",
        pretrained: bool = True,
        weights: Path | None = None,
        normalize: bool = True,
        warm_up: float = 0.0,
        frozen: bool = False,
        from_checkpoint: bool = False,
        depths: int = 0,
        solve: bool = False,
        int8: bool = False,
        fixed: float = 0.0,
        gentle: bool = False,
    ) -> None:
        super().__init__()
        require(0 <= warm_up < 1, "--net.warm_up must be at least 0 and below 1.")
        self.warm_up, self.frozen, self.solve, self.int8 = warm_up, frozen, solve, int8
        self.gentle = gentle
        if from_checkpoint:  # it holds every weight
            pretrained, weights = False, None
        body, self.size, self.patch = backbones.timm_body(backbone, image_size, pretrained, weights)
        if solve and not frozen and backbones.has_batch_norm(body):
            self.solve, depths = False, 0  # its first steps would move every feature under the head
        published = body.pretrained_cfg if normalize else {"mean": [0.0] * 3, "std": [1.0] * 3}
        width = getattr(body, "head_hidden_size", None) or body.num_features
        self.normalize = Normalize(published["mean"], published["std"])  # also makes grey RGB
        self.body = body.requires_grad_(not frozen)
        for weight in backbones.early_weights(body, fixed):
            weight.requires_grad_(False)
        self.stages, channels = backbones.stages_of(body, depths, self.size)
        self.own_width, width = width, width + 2 * sum(channels)
        self.standardize = Normalize([0.0] * width, [1.0] * width)  # set when the body is frozen
        self.head = nn.Linear(width, num_classes)
        for parameter in self.head.parameters():  # a few images never train random weights away
            nn.init.zeros_(parameter)
        # What the validation images add. They are scored without it, and all others with it.
        self.extra = copy.deepcopy(self.head).requires_grad_(False) if solve and frozen else None
        self.is_held_out = False

    def parameter_groups(self) -> list[dict[str, Any]]:
        body = {"params": self.body.parameters(), "start": self.warm_up}
        settled = 0.002 if self.frozen else 0.02  # a solved head only has to follow its body
        head = {"params": self.head.parameters(), "share": settled if self.solve else 1}
        return [head, body | {"share": backbones.body_share(self.body) if self.gentle else 1}]

    def features(self, images: Tensor) -> Tensor:
        # Below 32 px a strided layer gets one pixel, for which bf16 gradients on a CPU are wrong.
        least = min(32, *self.size) if self.training else 1
        size = [math.ceil(max(least, x) / self.patch) * self.patch for x in images.shape[2:]]
        if size != list(images.shape[2:]):
            images = F.interpolate(images, size, mode="bilinear")
        images = self.normalize(images)
        if self.stages:
            return backbones.features_at(self.body, images, self.stages)
        return self.body(images)

    def features_key(self) -> str:
        """Equal for two bodies only if they give the same features."""
        return backbones.weights_digest([self.stages, self.size], self.normalize, self.body)

    def calibrate_head(self, features: Tensor) -> None:
        self.standardize.calibrate(features)
        self.standardize.std[self.own_width :] /= EARLY_WEIGHT

    def forward(self, inputs: Tensor) -> Tensor:
        """From images, or from the features [N, width] that a frozen body gave for them."""
        if inputs.ndim == 4:
            return self._scores(self.features(inputs))
        with torch.autocast(inputs.device.type, enabled=False):
            return self._scores(inputs)

    def _scores(self, features: Tensor) -> Tensor:
        features = self.standardize(features)
        is_plain = self.extra is None or self.is_held_out
        return self.head(features) + (0 if is_plain else self.extra(features))  # type: ignore[misc]
