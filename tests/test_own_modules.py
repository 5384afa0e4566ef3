"""The user's own LightningModules and DataModules under our command, and under our fit."""

from pathlib import Path

import lightning
import numpy as np
import onnxruntime
import own_modules
import pytest
import torch
from helpers import (
    QUICK,
    checkpoint,
    curve,
    epoch_rows,
    make_classes,
    make_image,
    refusal,
    results,
    run_cli,
    run_process,
    table,
)
from own_modules import Classifier, CtrlC, Squares, squares
from torch.utils.data import DataLoader

from project import fit, load
from project.errors import Stopped, UserError

STYLES = [
    ("Classifier", "Squares"),
    ("AutoEncoder", "Squares"),
    ("GAN", "Squares"),
    ("OnRecords", "Records"),
]
OWN = "--model own_modules.Classifier --data own_modules.Squares --pictures false"
RUN = Path("runs/Classifier/version_0")


def made(model, data="Squares", **data_settings):
    lightning.seed_everything(0, verbose=False)
    module = model() if callable(model) else getattr(own_modules, model)()
    return module, getattr(own_modules, data)(**data_settings)


def stock_weights(model, data):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=4, **quiet)
    trainer.fit(model, data)
    return model.state_dict()


def assert_weights(run, expected):
    torch.testing.assert_close(checkpoint(run)["state_dict"], expected, atol=0, rtol=0)


@pytest.mark.parametrize(("model", "data"), STYLES)
@pytest.mark.parametrize("stop", [0, 9, 12], ids=["whole", "mid-epoch", "at an epoch's end"])
def test_the_command_gives_the_stock_trainers_weights(model, data, stop):
    named, run = f"--model own_modules.{model} --data own_modules.{data}", f"runs/{model}/version_0"
    line = f"fit {named} --trainer.max_epochs 4 --trainer.accelerator cpu --pictures false"
    if stop:
        ctrl_c = f"--trainer.callbacks own_modules.CtrlC --trainer.callbacks.batch {stop}"
        hint = refusal(f"{line} {ctrl_c}").splitlines()[-1]
        line = hint[hint.index(" fit ") :]
    run_cli(line)
    assert [row["epoch"] for row in epoch_rows(run)] == [1, 2, 3, 4]
    assert [step for step, _ in curve(run, "lr")] == list(range(1, 25))
    assert_weights(run, stock_weights(*made(model, data)))


@pytest.mark.parametrize(("model", "data"), STYLES)
@pytest.mark.parametrize("stop", [0, 9, 12])
def test_python_gives_the_stock_trainers_weights(model, data, stop):
    options = {"epochs": 4, "pictures": False, "accelerator": "cpu"}
    if stop:
        with pytest.raises(Stopped):
            fit(*made(model, data), callbacks=[CtrlC(stop)], **options)
        options["resume"] = f"runs/{model}/version_0"
    run = fit(*made(model, data), **options)
    assert_weights(run.dir, stock_weights(*made(model, data)))


@pytest.mark.parametrize("stop", [3, 9, 12])
def test_shuffling_and_dropout_resume_exactly_too(stop):
    def fresh():
        return made(lambda: Classifier(drop=0.3), shuffle=True)

    options = {"epochs": 4, "pictures": False, "accelerator": "cpu"}
    with pytest.raises(Stopped):
        fit(*fresh(), callbacks=[CtrlC(stop)], **options)
    fit(*fresh(), resume=RUN, **options)
    assert_weights(RUN, stock_weights(*fresh()))


def test_what_it_logs_fills_the_run_folder():
    out = run_cli(f"fit {OWN} --trainer.max_epochs 3 --pictures true")
    rows = epoch_rows(RUN)
    assert rows[0].keys() == {"epoch", "train/loss", "train_loss", "val_loss", "val_hits"}
    assert rows[0]["train_loss"] == rows[0]["train/loss"]  # a mean, and not the last step's
    assert results(RUN)["val_loss"] == min(row["val_loss"] for row in rows)
    assert "Best val_loss" in out
    assert [step for step, _ in curve(RUN, "val_loss")] == [6, 12, 18]
    assert {path.name for path in RUN.glob("report/*")} == {"loss.png", "hits.png"}
    assert "--config" in refusal("test")
    run_cli(f"test --config {RUN}/config.yaml")
    best = Classifier.load_from_checkpoint(RUN / "checkpoints/best.ckpt", map_location="cpu")
    images, labels = squares(21, 2).tensors
    expected = (best(images).argmax(1) == labels).float().mean().item()
    assert results(RUN)["test_acc"] == pytest.approx(expected)
    assert f"{results(RUN)['val_loss']:.4f}" in run_cli(f"validate {OWN}")


def test_a_monitors_direction_is_never_guessed():
    assert "--monitor_mode" in refusal(f"fit {OWN} --monitor val_hits")
    run_cli(f"fit {OWN} --monitor val_hits --monitor_mode max --trainer.max_epochs 5")
    hits = [row["val_hits"] for row in epoch_rows(RUN)]
    assert results(RUN)["val_hits"] == max(hits) > min(hits)
    assert "val_loss, val_hits" in refusal(f"fit {OWN} --monitor val_acc")


def test_without_validation_the_last_weights_are_the_best():
    run = fit(*made("AutoEncoder"), epochs=3, pictures=False)
    assert checkpoint(run.dir, "best")["global_step"] == 18
    with pytest.raises(UserError, match="Add a test_step to AutoEncoder"):
        run.test()


def test_nested_classes_two_validations_and_steps_without_epochs():
    named = "--model own_modules.Composed --data own_modules.TwoValidations"
    run_cli(f"fit {named} --model.backbone torch.nn.ReLU --optimizer SGD --trainer.max_steps 48")
    run = "runs/Composed/version_0"
    rows = epoch_rows(run)
    assert len(rows) == 8
    assert "val_total_loss/dataloader_idx_1" in rows[0]
    assert results(run)["epoch"] == 8  # by the total, as the other only rises
    loaded = own_modules.Composed.load_from_checkpoint(f"{run}/checkpoints/best.ckpt")
    assert isinstance(loaded.backbone, torch.nn.ReLU)


def test_a_stock_file_for_one_class():
    Path("stock.yaml").write_text(
        "model: {lr: 0.02}\ndata: {batch_size: 24}\ntrainer: {max_epochs: 1}"
    )
    run_cli(f"fit --config stock.yaml {OWN}")
    content = checkpoint("runs/stock/version_0")
    assert (content["global_step"], content["hyper_parameters"]["lr"]) == (2, 0.02)


def test_a_nan_stops_it():
    assert "The loss is" in refusal(f"fit {OWN} --model.lr 1e38")


def test_a_module_with_its_own_loaders_and_plain_loaders():
    run_cli("fit --model own_modules.SelfContained --trainer.max_epochs 2 --pictures false")
    assert checkpoint("runs/SelfContained/version_0")["global_step"] == 4
    train, val = DataLoader(squares(48, 0), 8), DataLoader(squares(15, 1), 4)
    run = fit(made("Classifier")[0], train, val, epochs=4, pictures=False, accelerator="cpu")
    assert_weights(run.dir, stock_weights(*made("Classifier")))
    assert load(run.dir, Classifier()).test(val) == run.test(val)


def test_nothing_of_the_recipe_reaches_it_but_flags_do():
    scheduler = "--lr_scheduler StepLR --lr_scheduler.step_size 1"
    out = run_cli(f"fit {OWN} --trainer.max_epochs 1 --optimizer Adam {scheduler}")
    assert "takes the place of Classifier.configure_optimizers" in out
    content = checkpoint(RUN)
    assert content["config"]["data"]["init_args"]["batch_size"] == 8
    assert content["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(1e-4)
    assert "needs --optimizer" in refusal(f"fit {OWN} --lr_scheduler ConstantLR")
    assert "no --tta" in refusal(f"fit {OWN} --tta true")
    assert "no argument called net" in refusal(f"fit {OWN} --net own_modules.small_net")
    with pytest.raises(UserError, match="takes no criterion"):
        fit(*made("Classifier"), criterion=torch.nn.L1Loss())


def test_a_changed_rate_is_not_ignored_on_a_resume():
    run_cli(f"fit {OWN} --trainer.max_epochs 1")
    assert "rate" in refusal(f"fit {OWN} --ckpt_path {RUN} --trainer.max_epochs 2 --model.lr 0.1")


def test_hyperparameters_that_are_not_plain_data_leave_a_safe_checkpoint():
    class Holder(Classifier):
        def __init__(self, backbone, folder, scale):
            super().__init__()

    run = fit(Holder(torch.nn.ReLU(), Path("here"), np.float32(2)), Squares(), pictures=False)
    stored = checkpoint(run.dir)["hyper_parameters"]
    assert (stored["folder"], stored["scale"], "backbone" in stored) == ("here", 2, False)


def test_sweep_and_lr_find():
    Path("space.yaml").write_text("model.lr: [0.0001, 0.1]")
    run_cli(f"sweep {OWN} --space space.yaml --trials 4 --trainer.max_epochs 2")
    assert "lr: 0.1\n" in Path("runs/Classifier/sweep_0/best.yaml").read_text()
    assert "Suggested:  --model.lr" in run_cli(f"lr_find {OWN}")
    assert "returns its loss" in refusal(f"lr_find {OWN} --model own_modules.GAN")
    assert "ImageData" in refusal(f"crossval {OWN}")


def test_their_module_on_our_photos_predicts_inspects_and_exports():
    make_classes("pics", {"red": 8, "green": 8, "blue": 8})
    flags = "--config photos --data.root pics --data.image_size 8 --model.pixels 192"
    flags += " --trainer.max_epochs 15"
    run_cli(f"fit {flags} --model own_modules.Classifier --model.lr 0.05")
    again = "--model own_modules.Classifier"
    run_cli(f"predict {again} --output out.csv --input", make_image("a.png", "green"))
    assert table("out.csv")[1][1] == "green"
    assert "gradcam.png" in run_cli(f"inspect {again}")
    run_cli(f"export {again}")
    red = np.zeros((1, 3, 8, 8), np.float32)
    red[:, 0] = 1
    assert onnxruntime.InferenceSession("model.onnx").run(None, {"images": red})[0].argmax() == 2

    run_cli(f"fit {flags} --model own_modules.Chooses --model.lr 0.05")
    run_cli("predict --model own_modules.Chooses --output out.csv --input a.png")
    assert table("out.csv")[1][1] == "red"  # by its own predict_step
    run_cli(f"crossval {flags} --model own_modules.Classifier --model.lr 0.05 --folds 2")
    assert all(row[2] == row[3] for row in table("runs/photos/crossval_0/oof.csv")[1:])


def test_a_command_says_which_method_to_add():
    make_classes("pics", {"red": 4, "blue": 4})
    grey = "--data.transform torchvision.transforms.Grayscale"
    named = "--model own_modules.AutoEncoder"
    run_cli(f"fit {named} --data Photos --data.root pics --data.image_size 8 {grey}")
    assert "Add AutoEncoder.forward" in refusal(f"predict {named} --input pics")
    assert "Add a validation_step" in refusal(f"validate {named}")


def test_our_task_on_their_data():
    named = "--data own_modules.Squares --net own_modules.small_net"
    run_cli(
        f"fit {named} --net.width 6 --optimizer Adam --optimizer.lr 0.03 --trainer.max_epochs 15"
    )
    run_cli(f"test {named}")
    run = Path("runs/digits/version_0")
    assert checkpoint(run)["state_dict"]["net.3.weight"].shape == (3, 96)
    assert results(run)["test/acc"] == 1
    assert {"samples", "confusion", "mistakes"} <= {path.stem for path in run.glob("report/*")}


def test_a_size_that_the_user_sets_is_kept():
    run_cli(f"fit {QUICK} --net.num_classes 12")
    run_cli("fit --config runs/digits/version_0/config.yaml")
    assert len(checkpoint("runs/digits/version_1")["state_dict"]["net.head.weight"]) == 12
    assert "test/acc" in run_cli("test")


def test_a_net_from_torchvision_on_grey_digits():
    run_cli("fit --net torchvision.models.resnet18 --trainer.max_steps 2 --pictures false")
    assert checkpoint("runs/digits/version_0")["state_dict"]["net.fc.weight"].shape == (10, 512)
    assert "val/acc" in run_cli("validate")


@pytest.mark.parametrize(
    ("flags", "rates"),
    [
        ("StepLR --lr_scheduler.step_size 1", [0.15, 0.015, 0.0015]),
        (
            "ReduceLROnPlateau --lr_scheduler.patience 0 --lr_scheduler.threshold 0.99",
            [0.15, 0.15, 0.015],
        ),
    ],
)
def test_a_scheduler_takes_the_schedules_place_and_resumes(flags, rates):
    run_cli(f"fit {QUICK} --lr_scheduler {flags}")
    run_cli("fit --ckpt_path runs/digits/version_0 --trainer.max_epochs 3")
    assert [rate for _, rate in curve("runs/digits/version_0", "lr")][::6] == pytest.approx(rates)


@pytest.mark.slow
def test_two_processes_share_the_users_loader(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(own_modules.__file__).parent), prepend=":")
    two = "--trainer.accelerator cpu --trainer.devices 2 --trainer.max_epochs 2"
    run_process(f"fit {OWN} {two} --data.batch_size 4")
    run_cli(f"fit {OWN} --trainer.max_epochs 2 --trainer.accelerator cpu")
    assert checkpoint(RUN)["global_step"] == 12
    assert results(RUN)["val_loss"] < 1.1

    named = "--data own_modules.Squares --net own_modules.small_net --pictures false"
    run_process(f"fit {named} {two}")
    scores = [run_process(f"test {named} {flags}").stdout for flags in (two, "")]
    assert [line for line in scores[0].splitlines() if "acc" in line] == [
        line for line in scores[1].splitlines() if "acc" in line
    ]
