import torch
from lightning import Trainer, seed_everything
from starter import CNN
from torch.utils.data import DataLoader, TensorDataset


def test_it_tells_dark_from_light():
    seed_everything(0)
    labels = torch.arange(64) % 2
    images = (torch.rand(64, 1, 28, 28) + labels.view(-1, 1, 1, 1)) / 2
    loader = DataLoader(TensorDataset(images, labels), batch_size=16)
    trainer = Trainer(max_epochs=10, logger=False, enable_checkpointing=False)
    trainer.fit(CNN(), loader, loader)
    assert trainer.callback_metrics["val/acc"] == 1
