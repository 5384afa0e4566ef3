"""Our data and tasks under Lightning's own Trainer, and subclasses of our tasks under ours."""

import lightning
import onnxruntime
import pytest
import torch
from helpers import QUICK, checkpoint, curve, epoch_rows, make_image, refusal, results, run_cli
from own_modules import Classifier, squares
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from project import fit
from project.data.augment import Augment
from project.data.digits import Digits
from project.errors import UserError
from project.nets.fast_cnn import FastCNN
from project.nets.lenet import LeNet
from project.tasks.classify import Classify


def stock(**options):
    return lightning.Trainer(**{"max_epochs": 1, "enable_progress_bar": False} | options)


def test_loaders_need_no_trainer():
    loader, before = Digits(augment=Augment(shift=1)).train_dataloader(), torch.initial_seed()
    first, second = next(iter(loader)), next(iter(loader))
    images, labels = first
    assert images is first.images and labels is first.targets
    assert images.shape == (64, 1, 28, 28) and images.is_contiguous()
    assert (images.min(), images.max()) == (0, pytest.approx(1))
    assert not torch.equal(labels, second.targets)
    assert torch.initial_seed() == before


def test_a_task_and_its_data():
    data, task = Digits(), Classify(net=LeNet(num_classes=10, channels=1, image_size=28))
    trainer = stock(max_epochs=3)
    trainer.fit(task, data)
    assert {"train/loss", "val/acc"} <= trainer.callback_metrics.keys()
    assert curve(trainer.log_dir, "train/loss") and curve(trainer.log_dir, "val/acc")
    (scores,) = trainer.test(task, data, verbose=False)
    predicted = torch.cat(trainer.predict(task, data)).argmax(1)
    assert scores["test/acc"] == (predicted == data.images("test").targets).double().mean() > 0.85

    path = trainer.checkpoint_callback.best_model_path
    with pytest.raises(UserError, match="net="):
        Classify.load_from_checkpoint(path)
    again = Classify.load_from_checkpoint(path, net=LeNet(10, 1, 28), map_location="cpu")
    assert torch.equal(again.net.fc3.weight, task.net.fc3.weight)
    assert next(iter(data.val_dataloader())).images.is_cpu  # the Trainer is done with it


def test_a_task_on_plain_loaders_calibrates_its_net():
    task, trainer = Classify(FastCNN(3, 1, 8, (8,))), stock(max_epochs=20)
    trainer.fit(task, DataLoader(squares(48, 0), 8), DataLoader(squares(15, 1), 4))
    assert task.net.normalize.mean == pytest.approx(0.5, abs=0.01)
    assert trainer.callback_metrics["val/acc"] == 1


def test_their_module_on_our_data():
    trainer = stock()
    trainer.fit(Classifier(0.1, 784, 10), Digits())
    assert trainer.callback_metrics["val_hits"] > 0.75


def test_a_run_loads_as_a_lightning_checkpoint(digits_run):
    task = Classify.load_from_checkpoint(digits_run / "checkpoints/best.ckpt", map_location="cpu")
    assert (task.label_smoothing, task.spec.classes) == (0.1, list("0123456789"))
    (scores,) = stock().validate(task, Digits(), verbose=False)
    assert scores["val/acc"] == pytest.approx(results(digits_run)["val/acc"], abs=0.01)
    whitening = task.net.whiten.weight.clone()
    stock(max_steps=1).fit(task, Digits(val_fraction=0.5))
    assert torch.equal(task.net.whiten.weight, whitening)  # a trained net is not calibrated again


class Tempered(Classify):
    """A bare loss, self.log, its own validation, and a weight outside the net."""

    def __init__(self, start: float = 1.0, **kwargs):
        super().__init__(**kwargs)
        self.temperature = nn.Parameter(torch.tensor(start))

    def training_step(self, batch, batch_idx):
        x, y = batch
        self.log("temperature", self.temperature)
        return F.cross_entropy(self(x) / self.temperature, y)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.cross_entropy(self(batch.images) / self.temperature, batch.targets))


class OwnOptimizer(Classify):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.03)

    def configure_callbacks(self):
        return []


def test_a_subclass_keeps_all_that_it_wrote():
    named, run = f"--model {__name__}.Tempered", "runs/digits/version_0"
    assert "Best val_loss" in run_cli(f"fit {QUICK} {named} --model.start 2")
    trained = checkpoint(run, "best")["state_dict"]["temperature"]
    assert trained != 2
    assert "temperature" in epoch_rows(run)[0]
    assert f"{results(run)['val_loss']:.4f}" in run_cli(f"validate {named}")
    loaded = Tempered.load_from_checkpoint(f"{run}/checkpoints/best.ckpt", map_location="cpu")
    assert loaded.temperature == trained


def test_a_subclasss_own_optimizer_keeps_its_rate():
    run_cli(f"fit {QUICK} --model {__name__}.OwnOptimizer")
    assert [rate for _, rate in curve("runs/digits/version_0", "lr")] == pytest.approx([0.03] * 12)
    assert checkpoint("runs/digits/version_0")["state_dict"]["net.normalize.mean"] > 0.1


def test_a_flag_that_it_would_ignore_is_refused():
    assert "would ignore --optimizer" in refusal(
        f"fit {QUICK} --model {__name__}.OwnOptimizer --optimizer.lr 1"
    )


class Negative(Classify):
    """Few arguments, and hooks that do not call super()."""

    def __init__(self, net: nn.Module):
        super().__init__(net, schedule="linear")

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return 1 - batch[0], batch[1]

    def on_train_batch_start(self, batch, batch_idx):
        pass

    def on_validation_epoch_end(self):
        pass


def test_a_subclass_with_few_arguments_and_its_own_hooks_has_every_command():
    named, run = f"--model {__name__}.Negative", "runs/digits/version_0"
    run_cli(f"fit {named} --net LeNet --optimizer AdamW --trainer.max_epochs 3 --pictures false")
    assert curve(run, "lr")[-1][1] < 0.0001
    plain, averaged = (
        run_cli(f"test {named} --tta {tta}").split("Results")[0] for tta in ("false", "true")
    )
    assert plain != averaged
    run_cli(f"export {named}")
    test = Digits().sample("test", 1000)
    (chances,) = onnxruntime.InferenceSession("model.onnx").run(
        None, {"images": test.images.numpy()}
    )
    accuracy = (chances.argmax(1) == test.targets.numpy()).mean()
    assert accuracy == pytest.approx(results(run)["test/acc"], abs=0.02) and accuracy > 0.5
    assert "Wrote 1" in run_cli(f"predict {named} --input", make_image("a.png"))
    assert Negative.load_from_checkpoint(f"{run}/checkpoints/best.ckpt").spec.shape == [1, 28, 28]


def test_a_task_and_a_scheduler_from_python():
    task = Tempered(net=nn.Sequential(nn.Flatten(), nn.Linear(784, 10)))
    optimizer = torch.optim.SGD(task.parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    run = fit(task, Digits(), epochs=2, lr_scheduler=scheduler, pictures=False)
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.001)
    assert run.history["val_loss"][1] < run.history["val_loss"][0]
    with pytest.raises(UserError, match="metrics is a dict"):
        fit(task, Digits(), metrics=[nn.L1Loss()])
