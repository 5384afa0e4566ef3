"""Digests that change when the images, or their targets, do."""

import hashlib
from typing import Any

import torch

from project.files.transforms import digest_of


def listing(images: Any) -> str:
    """Of the files, their places and their targets."""
    columns: list = [images.digests, images.maps.digests if images.maps else []]
    files = "".join(each[row] for each in columns if each for row in images.ids.tolist())
    numbers = images.ids.numpy().tobytes() + images.targets[images.ids].numpy().tobytes()
    return hashlib.sha256(files.encode() + numbers).hexdigest()


def content(images: Any) -> str:
    """Of the pixels, for images that are not files."""
    return "" if images.digests else digest_of(images.source, images.ids.tolist())


def of_splits(train: Any, val: Any) -> dict[str, str]:
    parts = {name: images for name, images in (("train", train), ("val", val)) if images}
    listed = {name: listing(images) for name, images in parts.items()}
    return listed | {f"{name}_pixels": content(images) for name, images in parts.items()}


def briefly(images: Any) -> torch.Tensor:
    """A number for each image that is a file."""
    digests = [images.digests[n] for n in images.ids.tolist()] if images and images.digests else []
    return torch.tensor([int(digest[:15], 16) for digest in digests], dtype=torch.long)
