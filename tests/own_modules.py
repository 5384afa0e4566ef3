"""Modules and data in the styles of Lightning's documentation. They import nothing of ours."""

import os
import signal

import lightning
import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


def squares(count, seed):
    """Dark, grey and light images."""
    labels = torch.arange(count) % 3
    noise = torch.rand(count, 1, 8, 8, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(0.2 * noise + 0.4 * labels.view(-1, 1, 1, 1), labels)


class Squares(lightning.LightningDataModule):
    def __init__(self, batch_size: int = 8, shuffle: bool = False):
        super().__init__()
        self.save_hyperparameters()

    def prepare_data(self):
        if not os.path.exists("squares.pt"):
            torch.save(squares(48, 0).tensors, "squares.pt")

    def setup(self, stage):
        self.train = TensorDataset(*torch.load("squares.pt"))

    def train_dataloader(self):
        return DataLoader(self.train, self.hparams.batch_size, shuffle=self.hparams.shuffle)

    def val_dataloader(self):
        return DataLoader(squares(15, 1), 4)

    def test_dataloader(self):
        return DataLoader(squares(21, 2), 4)


class Records(Squares):
    def on_before_batch_transfer(self, batch, dataloader_idx):
        return {"image": batch[0], "label": batch[1], "name": ["x"] * len(batch[1])}


class WithWorkers(Squares):
    def train_dataloader(self):
        return DataLoader(self.train, 8, num_workers=1)


class Classifier(lightning.LightningModule):
    def __init__(self, lr: float = 0.5, pixels: int = 64, num_classes: int = 3, drop: float = 0):
        super().__init__()
        self.save_hyperparameters()
        self.drop, self.layer = nn.Dropout(drop), nn.Linear(pixels, num_classes)

    def forward(self, x):
        return self.layer(self.drop(x.view(x.size(0), -1)))

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.cross_entropy(self(x), y)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        x, y = batch
        self.log("val_loss", F.cross_entropy(self(x), y), sync_dist=True)
        self.log("val_hits", (self(x).argmax(1) == y).float().mean(), sync_dist=True)

    def test_step(self, batch, batch_idx):
        x, y = batch
        self.log("test_acc", (self(x).argmax(1) == y).float().mean())

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.5)
        # So demanding that it lowers the rate after nearly every epoch.
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.5, 0, 0.9)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"},
        }


class AutoEncoder(lightning.LightningModule):
    """With no validation, and layers that are made late."""

    def __init__(self, code: int = 4):
        super().__init__()
        self.code = code

    def setup(self, stage):
        with torch.random.fork_rng():
            torch.manual_seed(1)
            self.encoder, self.decoder = nn.Linear(64, self.code), nn.Linear(self.code, 64)

    def training_step(self, batch):
        x = batch[0].view(len(batch[0]), -1)
        loss = F.mse_loss(self.decoder(self.encoder(x)), x)
        self.log("train_loss", loss, on_step=True, on_epoch=True)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class GAN(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator, self.critic = nn.Linear(4, 64), nn.Linear(64, 1)

    def training_step(self, batch, batch_idx):
        real = batch[0].flatten(1)
        fake = self.generator(real[:, :4])  # in place of noise
        losses = {
            "g_loss": lambda: F.softplus(-self.critic(fake)).mean(),
            "d_loss": lambda: F.softplus(self.critic(fake.detach()) - self.critic(real)).mean(),
        }
        for optimizer, (name, loss_of) in zip(self.optimizers(), losses.items(), strict=True):
            optimizer.zero_grad()
            self.manual_backward(loss := loss_of())
            optimizer.step()
            self.log(name, loss, prog_bar=True)

    def configure_optimizers(self):
        return [torch.optim.Adam(net.parameters(), 0.01) for net in (self.generator, self.critic)]


class OnRecords(Classifier):
    def training_step(self, batch, batch_idx):
        loss = super().training_step((batch["image"], batch["label"]), batch_idx)
        return {"loss": loss, "labels": batch["label"], "note": "kept out of the tables"}

    def validation_step(self, batch, batch_idx):
        loss = F.cross_entropy(self(batch["image"]), batch["label"])
        self.log("val_loss", loss, batch_size=len(batch["label"]))


class SelfContained(Classifier):
    def train_dataloader(self):
        return DataLoader(squares(16, 0), 8)

    def val_dataloader(self):
        return DataLoader(squares(8, 1), 8)


class Chooses(Classifier):
    def predict_step(self, batch, batch_idx):
        return (self(batch[0]).argmax(1) + 1) % 3


class CtrlC(lightning.Callback):
    def __init__(self, batch: int):
        self.batch = batch

    def on_train_batch_start(self, trainer, *args):
        if trainer.fit_loop.total_batch_idx + 1 == self.batch:
            signal.raise_signal(signal.SIGINT)


def small_net(num_classes, channels, width=4):
    layers = nn.Conv2d(channels, width, 3), nn.AdaptiveMaxPool2d(4), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16 * width, num_classes))


class TwoValidations(Squares):
    def val_dataloader(self):
        return [DataLoader(squares(15, seed), 4) for seed in (1, 2)]


class Composed(Classifier):
    def __init__(self, backbone: nn.Module, optimizer: OptimizerCallable = torch.optim.Adam):
        lightning.LightningModule.__init__(self)
        self.save_hyperparameters()
        self.backbone, self.optimizer = backbone, optimizer
        self.drop, self.layer = nn.Identity(), nn.Linear(64, 3)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        loss = F.cross_entropy(self(batch[0]), batch[1])
        self.log_dict({"val_kl_loss": -loss, "val_total_loss": loss})

    def configure_optimizers(self):
        return self.optimizer(self.parameters())
