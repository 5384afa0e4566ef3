"""The whole design in one file, in plain Lightning: data, a model and a command line.

    python starter.py fit --trainer.max_epochs 3
    python starter.py fit --trainer.max_epochs 10 --data.dataset CIFAR10
    python starter.py test --ckpt_path lightning_logs/version_0/checkpoints/best.ckpt
    tensorboard --logdir lightning_logs

Each argument of the two classes is a flag: --data.batch_size 64, --model.lr 0.001.
"""

from typing import Any, Literal

import torch
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision import datasets, transforms


class Pictures(LightningDataModule):
    """Where the images come from, how they are split, and how they become batches.

    Args:
        dataset: Which of torchvision's data sets.
        root: The folder to download it into.
        batch_size: Images per step.
        val_fraction: Share of the training images that is held back for validation.
        num_workers: Processes that load the images.
    """

    def __init__(
        self,
        dataset: Literal["MNIST", "CIFAR10"] = "MNIST",
        root: str = "data",
        batch_size: int = 128,
        val_fraction: float = 0.1,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.dataset = {"MNIST": datasets.MNIST, "CIFAR10": datasets.CIFAR10}[dataset]
        self.root, self.val_fraction = root, val_fraction
        self.batch_size, self.num_workers = batch_size, num_workers
        self.plain = transforms.ToTensor()  # [channels, height, width], from 0 to 1
        flip = [transforms.RandomHorizontalFlip()] if dataset == "CIFAR10" else []  # not digits
        self.augmented = transforms.Compose([*flip, self.plain])

    def prepare_data(self) -> None:
        """Runs once, however many devices there are."""
        self.dataset(self.root, download=True)

    def setup(self, stage: str) -> None:
        """Runs on every device. The split has its own seed, so it is the same in every run."""
        if stage == "test":
            self.test_set = self.dataset(self.root, train=False, transform=self.plain)
            return
        train = self.dataset(self.root, transform=self.augmented)
        order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0)).tolist()
        held = round(self.val_fraction * len(train))
        self.train_set = Subset(train, order[held:])
        self.val_set = Subset(self.dataset(self.root, transform=self.plain), order[:held])

    def train_dataloader(self) -> DataLoader:
        return self._loader(self.train_set, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self._loader(self.val_set)

    def test_dataloader(self) -> DataLoader:
        return self._loader(self.test_set)

    def _loader(self, images: Dataset, shuffle: bool = False) -> DataLoader:
        return DataLoader(images, self.batch_size, shuffle=shuffle, num_workers=self.num_workers)


class CNN(LightningModule):
    """The net, what happens to each batch, and the optimizer. The Trainer does the rest.

    Args:
        num_classes: Scores for each image.
        width: Channels in the first block. Each block doubles them.
        lr: The highest learning rate.
    """

    def __init__(self, num_classes: int = 10, width: int = 16, lr: float = 0.01) -> None:
        super().__init__()
        self.save_hyperparameters()  # so that a checkpoint can make the same net again
        self.lr = lr
        self.net = nn.Sequential(
            block(3, width),  # [N, 16, 16, 16] for 32 px
            block(width, 2 * width),  # [N, 32, 8, 8]
            block(2 * width, 4 * width),  # [N, 64, 4, 4]
            nn.AdaptiveMaxPool2d(2),
            nn.Flatten(),
            nn.Linear(16 * width, num_classes),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images.expand(-1, 3, -1, -1))  # grey images become RGB

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        return self._step(batch, "train")  # the Trainer calls backward() on it

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        self._step(batch, "val")

    def test_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        self._step(batch, "test")

    def _step(self, batch: tuple[Tensor, Tensor], split: str) -> Tensor:
        images, labels = batch
        logits = self(images)
        loss = F.cross_entropy(logits, labels)
        accuracy = (logits.argmax(1) == labels).float().mean()
        figures = {f"{split}/loss": loss, f"{split}/acc": accuracy}
        self.log_dict(figures, prog_bar=True, sync_dist=not self.training)
        return loss

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), self.lr)
        steps = int(self.trainer.estimated_stepping_batches)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.lr, total_steps=steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def block(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU())


if __name__ == "__main__":
    best = ModelCheckpoint(filename="best", monitor="val/loss", save_last=True)
    defaults = {"max_epochs": 3, "callbacks": [best]}
    LightningCLI(CNN, Pictures, trainer_defaults=defaults, seed_everything_default=0)
