"""Public data sets, downloaded on first use."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torchvision import datasets

from project.data.downloads import Archive
from project.data.images import Images
from project.data.module import ImageData


class PublicData(ImageData):
    """Official files in a folder, laid out as torchvision does.

    Args:
        root: The folder to download into, or that has the files.
    """

    archives: ClassVar[list[Archive]]

    def __init__(self, root: Path = Path("data"), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.root = Path(root)

    def has_test_set(self) -> bool:
        return True  # without fetching it

    def avoid_writing_to_root(self) -> None:
        if not all(archive.is_unpacked(self.root) for archive in self.archives):
            self.root = Path("data")


def idx_archives(mirror: str, folder: str, checksums: list[str]) -> list[Archive]:
    kinds = ("images-idx3-ubyte", "labels-idx1-ubyte")
    names = [f"{split}-{kind}" for split in ("train", "t10k") for kind in kinds]
    return [
        Archive(f"{mirror}{name}.gz", folder, {name: checksum})
        for name, checksum in zip(names, checksums, strict=True)
    ]


class MNIST(PublicData):
    """Handwritten digits: 60,000 to train on and 10,000 to test, grey, 28 px."""

    labels: ClassVar = list("0123456789")
    archives = idx_archives(
        datasets.MNIST.mirrors[0],
        "MNIST/raw",
        [
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ],
    )

    def read(self, split: str) -> Images | None:
        if split == "val":
            return None
        for archive in self.archives:  # the test files too, so that they all lie under one root
            archive.fetch(self.root)
        pixels, targets = (
            torch.frombuffer(bytearray(archive.read(self.root, *archive.files)), dtype=torch.uint8)
            for archive in (self.archives[:2] if split == "train" else self.archives[2:])
        )
        return Images(pixels[16:].view(-1, 28, 28, 1), targets[8:].long(), self.labels)


class FashionMNIST(MNIST):
    """Zalando's clothes, in MNIST's sizes and format."""

    labels: ClassVar = datasets.FashionMNIST.classes
    archives = idx_archives(
        datasets.FashionMNIST.mirrors[0],
        "FashionMNIST/raw",
        [
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ],
    )


class CIFAR10(PublicData):
    """Animals and vehicles: 50,000 to train on and 10,000 to test, in colour, 32 px."""

    labels: ClassVar = [
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    ]
    images_per_file = 10_000
    archives: ClassVar = [
        Archive(
            datasets.CIFAR10.url,
            folder="",
            files={
                f"cifar-10-batches-py/{name}": checksum
                for name, checksum in datasets.CIFAR10.train_list + datasets.CIFAR10.test_list
            },
            md5=datasets.CIFAR10.tgz_md5,
        )
    ]

    def read(self, split: str) -> Images | None:
        if split == "val":
            return None
        archive = self.archives[0]
        names = [name for name in archive.files if ("test" in name) == (split == "test")]
        pixels = np.empty((len(names), self.images_per_file, 32, 32, 3), np.uint8)

        def unpack(name: str, out: np.ndarray) -> list[int]:
            # Unpickling is safe here: `read` has checked that these are the official bytes.
            part = pickle.loads(archive.read(self.root, name), encoding="bytes")
            planes = part[b"data"].reshape(-1, 3, 32, 32)
            np.stack([planes[:, colour] for colour in range(3)], axis=-1, out=out)
            return part[b"labels"]

        archive.fetch(self.root)  # here, where Ctrl-C can stop it
        with ThreadPoolExecutor(2) as threads:
            targets = torch.tensor(list(threads.map(unpack, names, pixels)))
        return Images(torch.from_numpy(pixels).flatten(0, 1), targets.flatten(), self.labels)
