import contextlib
import hashlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from project.errors import UserError, first_line, require
from project.nets.normalize import Normalize
from project.nets.weights import load_body


class Backbone(nn.Module):
    """Any timm model, with its own normalisation and a new linear head.

    Args:
        backbone: The model's name in timm, such as resnet50 or convnext_tiny.
        pretrained: Start from published weights, downloaded once.
        weights: A local file with the body's weights, or an earlier run to take them from.
        normalize: Turn this off if your own transform has normalised the images.
        warm_up: The share of training during which only the head learns.
        frozen: Train the head alone. Each image then goes through the body only once.
    """

    def __init__(
        self,
        num_classes: int,
        image_size: int,
        backbone: str = "resnet18.a1_in1k",
        pretrained: bool = True,
        weights: Path | None = None,
        normalize: bool = True,
        warm_up: float = 0.0,
        frozen: bool = False,
        from_checkpoint: bool = False,
    ) -> None:
        super().__init__()
        require(0 <= warm_up < 1, "--net.warm_up must be at least 0 and below 1.")
        self.warm_up, self.frozen = warm_up, frozen
        if from_checkpoint:  # it holds every weight
            pretrained, weights = False, None
        body = timm_model(backbone, image_size, pretrained, weights)
        patch = getattr(getattr(body, "patch_embed", None), "patch_size", 1)
        patch = patch if isinstance(patch, int) else patch[0]
        self.stretch = -image_size % patch  # a transformer would cut off a part of a patch
        if self.stretch:
            body = timm_model(backbone, image_size + self.stretch, pretrained, weights)
        if torch.cpu._is_avx512_bf16_supported() and not (
            torch.cpu._is_amx_tile_supported() or torch.cuda.is_available()
        ):
            for module in body.modules():  # on these CPUs, plain attention is over twice as fast
                if hasattr(module, "fused_attn"):
                    module.fused_attn = False
        published = body.pretrained_cfg if normalize else {"mean": [0.0] * 3, "std": [1.0] * 3}
        width = getattr(body, "head_hidden_size", None) or body.num_features
        self.normalize = Normalize(published["mean"], published["std"])  # also makes grey RGB
        self.body = body.requires_grad_(not frozen)
        self.standardize = Normalize([0.0] * width, [1.0] * width)  # set when the body is frozen
        self.head = nn.Linear(width, num_classes)
        for parameter in self.head.parameters():  # a few images never train random weights away
            nn.init.zeros_(parameter)

    def parameter_groups(self) -> list[dict[str, Any]]:
        body = {"params": self.body.parameters(), "start": self.warm_up}
        return [{"params": self.head.parameters()}, body]

    def features(self, images: Tensor) -> Tensor:
        if self.stretch:
            images = F.interpolate(images, images.shape[2] + self.stretch, mode="bilinear")
        return self.body(self.normalize(images))

    def features_key(self) -> str:
        """Equal for two bodies only if they give the same features."""
        digest = hashlib.sha256(repr(self.body).encode())
        for part in (self.normalize, self.body):
            for tensor in part.state_dict().values():
                digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()[:16]

    def calibrate_head(self, features: Tensor) -> None:
        self.standardize.calibrate(features)

    def forward(self, inputs: Tensor) -> Tensor:
        """From images, or from the features [N, width] that a frozen body gave for them."""
        if inputs.ndim == 4:
            return self.head(self.standardize(self.features(inputs)))
        with torch.autocast(inputs.device.type, enabled=False):
            return self.head(self.standardize(inputs))


def timm_model(name: str, image_size: int, pretrained: bool, weights: Path | None) -> Any:
    import timm  # slow to import, and most recipes do without it

    known = ":" in name or timm.is_model(name)
    require(known, f"timm has no model called {name}. timm.list_models() gives the names.")
    options: dict[str, Any] = {"pretrained": pretrained and not weights, "num_classes": 0}
    try:
        body = None
        with contextlib.suppress(TypeError):  # only transformers are built for one size
            body = timm.create_model(name, img_size=image_size, **options)
        body = body or timm.create_model(name, **options)
    except Exception as error:
        raise UserError(
            f"Cannot get {name}: {first_line(error)[:160]}\nWithout a network, fetch "
            f"https://huggingface.co/timm/{name}'s model.safetensors, and pass --net.weights FILE."
        ) from error
    if weights:
        load_body(body, weights, name)
    return body
