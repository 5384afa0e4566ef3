"""All the images of a data set as one list, with a frozen backbone's features, for the audit."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from project.console import short
from project.data.images import Images
from project.data.module import ImageData
from project.data.photos import Photos, UnlabelledPhotos
from project.engine import hardware, layers
from project.engine.features import Encoder
from project.engine.protocols import Spec
from project.errors import BadFiles, require
from project.files.archives import as_named
from project.files.cache import Cached
from project.files.decode import opened
from project.files.folders import unlabelled_test
from project.files.inputs import Inputs, decode_inputs
from project.nets.backbone import Backbone
from project.reports.grids import caption_of
from project.tasks.task import Task

BACKBONE, SMALLEST, LARGEST = "vit_small_patch14_dinov2.lvd142m", 98, 224


class AtItsOwnSize(Backbone):
    def features(self, images: Tensor) -> Tensor:
        if tuple(images.shape[2:]) != self.size:
            images = F.interpolate(images.float(), self.size, mode="bilinear", antialias=True)
        return super().features(images)


@dataclass
class Part:
    split: str  # "train", "val" or "test"
    data: ImageData
    key: str  # the split's name within that data

    @property
    def images(self) -> Images:
        return self.data.images(self.key)

    def file(self, row: int) -> Path | None:
        return self.data.files[row] if isinstance(self.data, Photos) else None

    def names(self) -> list[str]:
        """Such that --data.exclude, and the user, can find them."""
        rows, names, data = self.images.ids.tolist(), self.images.names, self.data
        if isinstance(data, Photos) and data.root:
            return [short(data.root / names[row]) for row in rows]
        return [names[row] if names else f"{self.split}/{row}" for row in rows]


class Collection:
    def __init__(self, data: ImageData, unlabelled: Path | None) -> None:
        self.broken: dict[str, str] = {}  # each file's name, and what is wrong with it
        data.val_fraction, data.fold = 0.0, None  # only the user's own splits matter
        data.transform, data.train_transform = [], []
        self.read_what_can_be(data)
        self.spec = data.get_spec()
        if val := data.read("val"):
            data.loaded["val"] = val.numbered_as(self.spec.labels) if val.labels else val
        self.parts = [Part(x, data, x) for x in ("train", "val", "test") if data.has(x)]
        self.kind = replace(data.images("train").kind, names=self.spec.classes)
        self.targets = torch.cat([x.images.targets[x.images.ids] for x in self.parts])
        if isinstance(data, Photos) and not (unlabelled or data.has("test")):
            unlabelled = unlabelled_test(data.folder) if self.spec.classes else None
        if unlabelled:
            self.parts.append(Part("test", self.other_images(unlabelled, data), "train"))

        rows = [(part, part.images, row) for part in self.parts for row in part.images.ids.tolist()]
        self.files = [part.file(row) for part, _, row in rows]
        self.names = [name for part in self.parts for name in part.names()]
        self.splits = [part.split for part, _, _ in rows]
        self.digests = [images.digests[row] if images.digests else "" for _, images, row in rows]
        self.captions = [caption_of(self.kind.cell(x)) for x in self.targets if self.has_labels]
        self.captions += [""] * (len(rows) - len(self.captions))

    def read_what_can_be(self, data: ImageData) -> None:
        if not isinstance(data, Photos):
            return
        data.group_copies = False
        try:
            data.read("train")
        except BadFiles as error:  # identical files are decoded once, so more may show next time
            if error.causes.keys() <= data.unreadable:  # they are not the images, but their masks
                raise
            self.broken |= {
                as_named(path, data.folder, data.root or data.folder): cause
                for path, cause in error.causes.items()
            }
            data.unreadable |= error.causes.keys()
            self.read_what_can_be(data)

    def other_images(self, path: Path, like: ImageData) -> ImageData:
        if isinstance(like, Photos):
            data: ImageData = UnlabelledPhotos(path, val_fraction=0, encoding=like.encoding)
            data.image_size = like.image_size  # type: ignore[attr-defined]
            self.read_what_can_be(data)
            return data
        found, data = Inputs.at(path, self.spec.file_size, like.encoding), ImageData()
        pixels = decode_inputs(found.sources, self.spec.file_size, self.spec.file_channels)
        names = [f"{path.name}: {found.name_of(row, path)}" for row in range(len(found.sources))]
        data.loaded["train"] = Images(pixels, torch.zeros(len(names)), names=names)
        return data

    def bulk(self, position: int) -> tuple[int, int]:
        """Its file's pixels and bytes. Of two copies, the one with more has lost less."""
        if (path := self.files[position]) is None:
            return 0, 0
        with opened(path) as image:
            return image.width * image.height, path.stat().st_size

    def pixels(self, positions: Tensor) -> Tensor:
        """From 0 to 1, or as bytes if they are stored so."""
        found, order, start = [], [], 0
        for part in self.parts:
            inside = ((positions >= start) & (positions < start + len(part.images))).nonzero()[:, 0]
            ids, source = part.images.ids[positions[inside] - start], part.images.source
            if len(ids) and isinstance(source, Cached):
                found.append(source.batch(ids, 0))
            elif len(ids):
                found.append(part.data.fetch(part.key, ids).images)
            order.append(inside)
            start += len(part.images)
        return torch.cat(found)[torch.cat(order).argsort()]

    def features(self, net_settings: dict[str, Any]) -> tuple[Any, Tensor]:
        """A task for the labels, and each image's features. A `photos` run shares their cache."""
        require(len(self.spec.shape) == 3, "The audit needs images.")
        side = min(LARGEST, max(SMALLEST, *self.spec.shape[1:]))
        kept = {k: v for k, v in net_settings.items() if k in ("backbone", "pretrained", "weights")}
        options: dict = {"backbone": BACKBONE, "frozen": True, "depths": 4, "int8": True} | kept
        net = AtItsOwnSize(max(1, len(self.spec.classes)), side, **options)
        kind = layers.find(layers.task_for(self.spec.target)) if self.has_labels else None
        device = hardware.device_type()
        hardware.tune(device)
        spec: Spec = replace(self.spec, shape=[3, side, side])
        task = (kind or Task)(net, spec=spec).to(device).eval()
        task.care.layout, rows = torch.channels_last, []
        encoder = Encoder(task, torch.device(device), hardware.best_precision(device))
        for part in self.parts:
            rows.append(encoder.of_split(part.data, part.key)[part.images.ids])
            encoder.in_hand.clear()
        return task, torch.cat(rows)

    @property
    def has_labels(self) -> bool:
        """Of a kind that a linear head can judge."""
        is_enough = len(self.spec.classes) > (self.spec.target in ("class", "grade"))
        return is_enough and self.spec.target != "mask"
