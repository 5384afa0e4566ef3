import signal
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from helpers import (
    PACKAGE,
    checkpoint,
    epoch_rows,
    make_classes,
    make_image,
    run_cli,
    run_process,
)
from matplotlib.figure import Figure
from own_code import Shades
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import Compose, Resize, ToTensor
from torchvision.transforms.functional import to_tensor

from project import fit, load
from project.data.digits import Digits
from project.errors import Stopped, UserError
from project.reports import grids

QUIET = {"pictures": False}


class Notebook(nn.Module):
    """Lazy, and flattening with .view, as tutorials do."""

    def __init__(self, outputs=2):
        super().__init__()
        self.conv, self.drop, self.head = (
            nn.LazyConv2d(4, 3),
            nn.Dropout(0.1),
            nn.LazyLinear(outputs),
        )

    def forward(self, x):
        return self.head(self.drop(self.conv(x).relu().view(len(x), -1)))


def loader(shuffle=True):
    return DataLoader(Shades(tensors=True), 8, shuffle)


class Module(lightning.LightningDataModule):
    def train_dataloader(self):
        return loader()

    def val_dataloader(self):
        return loader(shuffle=False)

    def test_dataloader(self):
        return loader(shuffle=False)


def test_importing_does_not_load_torch():
    code = f"import sys, {PACKAGE}; print('torch' in sys.modules)"
    assert run_process("", start=["-c", code]).stdout == "False\n"


@pytest.mark.parametrize(
    "data", [lambda: (loader(), loader()), lambda: (Shades(), Shades(10)), lambda: (Module(), None)]
)
def test_one_line_trains_in_place(data, monkeypatch):
    monkeypatch.setattr("sys.argv", ["kernel", "-f", "connection.json"])
    net, (train, val) = Notebook(), data()
    run = fit(net, train, val, epochs=20)
    assert run.dir == Path("runs/Notebook/version_0")
    assert run.history["train/loss"] == [row["train/loss"] for row in epoch_rows(run.dir)]
    assert len(run.history["val/acc"]) == 20
    assert torch.equal(
        net.head.weight, checkpoint(run.dir, "best")["state_dict"]["net.head.weight"]
    )
    assert run.test(val or train)["test/acc"] == 1
    assert run._repr_html_().count("<img") == 2


def test_loading_takes_the_net_and_the_transform_again():
    run = fit(Notebook(), loader(), epochs=10, **QUIET)
    image = Image.new("L", (20, 20), 230)
    with pytest.raises(UserError, match="pass its net again"):
        load(run.dir)
    with pytest.raises(UserError, match="transform="):
        run.predict([image])
    loaded = load(run.dir, Notebook(), transform=to_tensor)
    assert loaded.history == run.history
    image.save("a.png")
    forms = [
        "a.png",
        Path("a.png"),
        image,
        np.asarray(image),
        np.asarray(image) / 255,
        to_tensor(image),
    ]
    first, *others = loaded.predict(forms)
    assert first.label == "light"
    assert all(other.probabilities == pytest.approx(first.probabilities) for other in others)
    with pytest.raises(UserError, match="not yet normalised"):
        loaded.predict([to_tensor(image) - 2])


def test_a_folder_and_a_timm_name_make_an_ordinary_run(monkeypatch):
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *args, **options: None)
    make_classes("pics", {"red": 8, "blue": 8})
    make_classes("more", {"red": 3})
    run = fit("test_resnet", "pics", image_size=32, **QUIET)
    assert run.test("more")["test/acc/red"] == 1
    assert [each.label for each in load(run.dir).predict("more")] == ["red"] * 3
    assert "blue" in run_cli("predict --input", make_image("x.png", "blue"))
    assert fit("test_resnet", "pics", "more", image_size=32, **QUIET).history["val/acc"]
    assert fit("test_resnet", loader(), loader(), **QUIET).history["val/acc"][-1] == 1


def test_a_command_line_run_loads(digits_run):
    run, batch = load(digits_run), Digits().sample("test", 50)
    labels = [int(each.label) for each in run.predict(batch.images)]
    assert (torch.tensor(labels) == batch.targets).sum() >= 45
    assert run.test()["test/acc"] > 0.9


def test_own_loss_and_optimizer_without_validation():
    inputs = torch.rand(64, 3)
    data, net = TensorDataset(inputs, inputs.sum(1, keepdim=True)), nn.Linear(3, 1)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.3)
    for _ in range(2):
        run = fit(
            net, DataLoader(data, 16), None, nn.MSELoss(), optimizer, 30, "every", precision=32
        )
    assert run.dir.name == "version_1"
    assert optimizer.param_groups[0]["lr"] == 0.3
    torch.testing.assert_close(net.weight, torch.ones(1, 3), atol=0.05, rtol=0)
    assert checkpoint(run.dir, "best")["history"]["rows"][-1]["train/loss"] == min(
        run.history["train/loss"]
    )
    assert len(list((run.dir / "checkpoints").iterdir())) == 32


def test_saving_nothing_still_predicts():
    run = fit(Notebook(10), Digits(), epochs=1, save="none", name="x", out="out", **QUIET)
    assert not list(Path("out/x/version_0").rglob("*.ckpt"))
    assert len(run.predict([np.zeros((28, 28), np.uint8)])[0].probabilities) == 10


class Interrupt(lightning.Callback):
    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step == 7:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("data", "options", "steps"), [(loader(), {}, 15), (Shades(), {"batch_size": 8}, 15)]
)
def test_a_resume_goes_on_within_the_epoch(data, options, steps):
    with pytest.raises(Stopped, match="resume='runs/Notebook/version_0'"):
        fit(Notebook(), data, epochs=3, callbacks=[Interrupt()], **options, **QUIET)
    run = fit(Notebook(), data, epochs=3, resume="runs/Notebook/version_0", **options, **QUIET)
    assert run.history["epoch"] == [1, 2, 3]
    assert checkpoint("runs/Notebook/version_0")["global_step"] == steps


def test_a_shuffling_loaders_mistakes_are_the_right_images(monkeypatch):
    shown = []
    monkeypatch.setattr(grids, "captioned", lambda *args: shown.append(args) or Figure())
    net = nn.Sequential(nn.Flatten(), nn.Linear(400, 2))
    run = fit(net, loader(), epochs=1)
    nn.init.zeros_(net[1].weight), net[1].bias.data.copy_(torch.tensor([0, 1]))  # always light
    run.test(loader(shuffle=True))
    images, captions, _ = shown[-1]
    assert len(images) == 18
    assert all(caption.startswith("true: dark") for caption in captions)
    assert images.max() < 0.5


def test_clear_errors():
    with pytest.raises(UserError, match="2 outputs for 10 classes"):
        fit(Notebook(), Digits())
    with pytest.raises(UserError, match="another net"):
        fit(Notebook(), loader(), optimizer=torch.optim.SGD(nn.Linear(1, 1).parameters()))
    with pytest.raises(UserError, match="two tensors"):
        fit(Notebook(), DataLoader([1, 2, 3]))


def image_folder(root):
    return ImageFolder(root, Compose([Resize((20, 20)), ToTensor()]))


def test_a_loader_that_lacks_a_class_is_matched_by_name():
    make_classes("pics", {"blue": 8, "green": 8, "red": 8})
    make_classes("some", {"green": 2, "red": 2})
    some = DataLoader(image_folder("some"), 4)
    run = fit(Notebook(1000), DataLoader(image_folder("pics"), 4, True), some, epochs=10, **QUIET)
    assert run.history["val/acc"][-1] == run.test(some)["test/acc/red"] == 1
    (result,) = run.predict("some/red/0.png")  # with the ImageFolder's own transform
    assert (result.label, list(result.probabilities)) == ("red", ["blue", "green", "red"])


def test_regression_on_flat_targets_does_not_broadcast():
    inputs = torch.rand(64, 1)
    net, data = nn.Linear(1, 1), TensorDataset(inputs, 2 * inputs[:, 0])
    fit(
        net,
        DataLoader(data, 8),
        optimizer=lambda weights: torch.optim.SGD(weights, 0.5),
        epochs=10,
        **QUIET,
    )
    assert net.weight.item() == pytest.approx(2, abs=0.05)


def test_the_callers_loss_is_never_swapped_for_another():
    def tripled(logits, targets):
        return 3 * nn.functional.cross_entropy(logits, targets)

    run = fit(Notebook(), loader(), criterion=tripled, epochs=1, **QUIET)
    loss = run.test(loader())["test/loss"]
    assert "test/loss" not in load(run.dir, Notebook()).test(loader())
    assert load(run.dir, Notebook(), criterion=tripled).test(loader())["test/loss"] == loss


def test_a_resume_keeps_its_batch_size_and_its_new_weights():
    run = fit(Notebook(), Shades(), epochs=1, batch_size=4, **QUIET)
    run = fit(Notebook(), Shades(), epochs=2, resume=run.dir, **QUIET)
    assert checkpoint(run.dir)["global_step"] == 20
    run = fit(Notebook(), Shades(), epochs=3, resume=run.dir, save="none", **QUIET)
    assert not torch.equal(
        run.net.head.weight, checkpoint(run.dir)["state_dict"]["net.head.weight"]
    )
