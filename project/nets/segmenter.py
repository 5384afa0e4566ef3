import math
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from project.files.backbones import body_share, timm_encoder
from project.nets.normalize import Normalize


class Segmenter(nn.Module):
    """Any timm model under a light decoder, which adds its maps together from coarse to fine.

    Args:
        backbone: The model's name in timm.
        pretrained: Start from published weights, downloaded once.
        weights: A local file with the encoder's weights, or an earlier run to take them from.
        width: Channels in the decoder.
        coarsest: Stages that shrink the image by more are left out. 32 suits large objects.
        frozen: Train the decoder alone.
    """

    def __init__(
        self,
        num_classes: int,
        backbone: str = "resnet18.a1_in1k",
        pretrained: bool = True,
        weights: Path | None = None,
        width: int = 32,
        coarsest: int = 16,
        frozen: bool = False,
        from_checkpoint: bool = False,
    ) -> None:
        super().__init__()
        start = (False, None) if from_checkpoint else (pretrained, weights)
        body, self.stages, channels, strides = timm_encoder(backbone, coarsest, *start)
        self.normalize = Normalize(body.pretrained_cfg["mean"], body.pretrained_cfg["std"])
        self.body = body.requires_grad_(not frozen)
        self.finest, self.multiple = strides[0], strides[-1]
        self.narrow = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels)
        self.mix = nn.ModuleList(block(width) for _ in channels[1:])
        self.head = nn.Conv2d(width, num_classes * self.finest**2, 1)  # for each pixel of a cell

    def parameter_groups(self) -> list[dict[str, Any]]:
        decoder = [p for part in (self.narrow, self.mix, self.head) for p in part.parameters()]
        body = {"params": self.body.parameters(), "share": body_share(self.body)}
        return [{"params": decoder}, body]

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        more = [math.ceil(side / self.multiple) * self.multiple - side for side in (width, height)]
        x = self.normalize(images)
        x = F.pad(x, (0, more[0], 0, more[1]), mode="replicate") if any(more) else x
        maps = self.body.forward_intermediates(
            x, indices=self.stages, stop_early=True, intermediates_only=True
        )
        *finer, x = (narrow(each) for narrow, each in zip(self.narrow, maps, strict=True))
        for mix, skip in zip(self.mix, reversed(finer), strict=True):
            x = mix(skip + F.interpolate(x, skip.shape[2:]))
        return F.pixel_shuffle(self.head(x), self.finest)[..., :height, :width]


def block(width: int) -> nn.Sequential:
    convolution = nn.Conv2d(width, width, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True))
