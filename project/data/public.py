"""Public data sets, which torchvision downloads on first use."""

from pathlib import Path
from typing import Any, ClassVar

import torch
from torchvision import datasets

from project.data.images import Images
from project.data.module import ImageData
from project.files.downloads import download, require_checksums


class PublicData(ImageData):
    """Official files in a folder, laid out as torchvision does.

    Args:
        root: The folder to download into, or that has the files.
    """

    files: ClassVar[list[str]]

    def __init__(self, root: Path = Path("data"), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.root = Path(root)

    def keep_out_of_root(self) -> None:
        if not all((self.root / name).exists() for name in self.files):
            self.root = Path("data")


def idx_files(dataset: type[datasets.MNIST]) -> list[str]:
    return [f"{dataset.__name__}/raw/{name.removesuffix('.gz')}" for name, _ in dataset.resources]


class MNIST(PublicData):
    """Handwritten digits: 60,000 to train on and 10,000 to test, grey, 28 px."""

    dataset = datasets.MNIST
    labels: ClassVar = list("0123456789")
    files = idx_files(dataset)
    checksums = ("6bbc9ace", "a25bea73", "2646ac64", "27ae3e4e")  # how each file's MD5 begins

    def read(self, split: str) -> Images | None:
        if split == "val":
            return None
        paths = [self.root / name for name in self.files]
        if not all(path.exists() for path in paths):
            urls = " ".join(self.dataset.mirrors[0] + name for name, _ in self.dataset.resources)
            download(self.dataset, self.root, paths[0].parent, urls)
        require_checksums(paths, self.checksums)
        part = self.dataset(self.root, train=split == "train")
        return Images(part.data[..., None], part.targets, self.labels)


class FashionMNIST(MNIST):
    """Zalando's clothes, in MNIST's sizes and format."""

    dataset = datasets.FashionMNIST
    labels: ClassVar = dataset.classes
    files = idx_files(dataset)
    checksums = ("f4a8712d", "9018921c", "8181f547", "15d48437")


class CIFAR10(PublicData):
    """Animals and vehicles: 50,000 to train on and 10,000 to test, in colour, 32 px."""

    labels: ClassVar = [
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    ]
    files: ClassVar = ["cifar-10-batches-py/test_batch"]

    class Files(datasets.CIFAR10):
        def _load_meta(self) -> None:
            """The names stand above, so batches.meta need not be there."""

    def read(self, split: str) -> Images | None:
        if split == "val":
            return None
        try:
            part = self.Files(self.root, train=split == "train")
        except RuntimeError:  # missing or damaged
            download(self.Files, self.root, self.root, self.Files.url)
            part = self.Files(self.root, train=split == "train")
        return Images(torch.from_numpy(part.data), torch.tensor(part.targets), self.labels)
