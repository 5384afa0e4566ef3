import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import (
    QUICK,
    ROOT,
    checkpoint,
    curve,
    epoch_rows,
    refusal,
    run_cli,
    run_process,
    same_weights,
)

from project.engine.progress import Progress

FIT = f"fit {QUICK} --trainer.max_epochs 3 --data.augment.brightness 0.2 --data.augment.flip true"
WHOLE, STOPPED = "runs/digits/version_0", "runs/digits/version_1"
TWO = "--trainer.accelerator cpu --trainer.devices 2"
slow = pytest.mark.slow


def assert_same_run():
    assert same_weights(WHOLE, STOPPED)
    assert epoch_rows(WHOLE) == epoch_rows(STOPPED)
    for tag in ("train/loss", "val/acc", "lr"):
        assert curve(WHOLE, tag) == curve(STOPPED, tag)
    assert len(list(Path("runs/digits").iterdir())) == 2


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGKILL"])
@pytest.mark.parametrize("at_the_end", [False, True])
@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        ("", 6),
        pytest.param("--trainer.accumulate_grad_batches 2", 3, marks=slow),
        pytest.param(TWO, 6, marks=slow),
    ],
)
def test_a_stopped_process_resumes_bit_for_bit(name, at_the_end, flags, steps):
    run = run_process if flags == TWO else run_cli
    run(f"{FIT} {flags}")
    when = ["on_train_epoch_end", 2 * steps] if at_the_end else ["on_train_batch_end", steps + 2]
    start = [ROOT / "tests/interrupted.py", name, *when]
    done = run_process(f"{FIT} {flags}", start=start, check=False)
    assert done.returncode != 0
    assert checkpoint(STOPPED)["global_step"] == when[1] - (name == "SIGKILL")
    if name != "SIGKILL":
        assert done.returncode == 128 + signal.Signals[name]
        assert done.stderr.endswith(f"fit --ckpt_path {STOPPED}\n")
    run(f"fit --ckpt_path {STOPPED}")
    assert_same_run()


def stop_at(monkeypatch, line, step):
    def interrupt(self, trainer, *args):
        if trainer.global_step == step:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(Progress, "on_train_batch_end", interrupt)
        assert "SIGINT" in refusal(line)


@pytest.mark.parametrize("flags", ["", pytest.param(TWO, marks=slow)])
def test_a_run_that_is_still_training_can_be_tested_but_not_resumed(monkeypatch, flags):
    others = []

    def meanwhile(self, trainer, *args):
        if trainer.global_step == 8:
            for line in (f"fit {flags} --ckpt_path {WHOLE}", "test"):
                others.append(run_process(line, check=False))

    with monkeypatch.context() as patch:
        patch.setattr(Progress, "on_train_batch_end", meanwhile)
        run_cli(FIT)
    resumed, tested = others
    assert resumed.returncode == 1
    assert f"Another fit is still training in {WHOLE}" in resumed.stderr
    assert tested.returncode == 0
    run_cli(f"fit --ckpt_path {WHOLE} --trainer.max_epochs 4")
    assert len(epoch_rows(WHOLE)) == 4


RANDOM = "--data.train_transform torchvision.transforms.v2.RandomVerticalFlip"


@pytest.mark.parametrize(
    ("flags", "step"),
    [
        ("", 1),
        ("", 18),
        ("--trainer.max_steps 16", 6),
        ("--trainer.max_steps 16", 8),
        ("--trainer.accumulate_grad_batches 4", 3),
        ("--data.balance true --optimizer AdamW", 7),
        (f"{RANDOM}", 8),
        (f"{RANDOM} --data.num_workers 2", 8),
    ],
)
def test_other_settings_resume_bit_for_bit(monkeypatch, flags, step):
    run_cli(f"{FIT} {flags}")
    stop_at(monkeypatch, f"{FIT} {flags}", step)
    run_cli(f"fit --ckpt_path {STOPPED}")
    assert_same_run()


def test_points_logged_after_the_last_checkpoint_are_not_repeated(monkeypatch):
    def crash(self, trainer, *args):
        if trainer.global_step == 10:
            raise MemoryError

    run_cli(FIT)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Progress, "on_train_batch_end", crash)
        run_cli(FIT)
    assert len(curve(STOPPED, "lr")) == 10
    run_cli(f"fit --ckpt_path {STOPPED}")
    assert_same_run()


def test_more_epochs_and_a_new_rate_take_effect():
    run_cli(f"fit {QUICK}")
    run_cli(f"fit --ckpt_path {WHOLE} --trainer.max_epochs 4 --optimizer.lr 0.04")
    assert [row["epoch"] for row in epoch_rows(WHOLE)] == [1, 2, 3, 4]
    assert dict(curve(WHOLE, "lr"))[13] == pytest.approx(0.02)  # half-way down from the new rate


def test_a_new_batch_size_keeps_the_share_of_the_epoch(monkeypatch):
    whole_epochs = "--trainer.limit_train_batches 1.0 --trainer.max_epochs 1"
    stop_at(monkeypatch, f"{FIT} {whole_epochs} --data.batch_size 100", 27)  # of 36
    run_cli(f"fit --ckpt_path {WHOLE} --data.batch_size 300")
    assert checkpoint(WHOLE)["global_step"] == 27 + 3


def test_a_run_from_a_gpu_machine_resumes_here():
    run_cli(f"fit {QUICK} --optimizer AdamW")
    content = checkpoint(WHOLE)
    content["origin"]["machine"] = "cuda x99 16-mixed"
    content["config"]["trainer"] |= {"accelerator": "gpu", "devices": 99, "precision": "16-mixed"}
    content["optimizer_states"][0]["param_groups"][0]["capturable"] = True
    torch.save(content, f"{WHOLE}/checkpoints/last.ckpt")
    shutil.move(WHOLE, "copied")
    run_cli("fit --ckpt_path copied --trainer.max_epochs 3")
    assert len(epoch_rows("copied")) == 3


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--trainer.max_epochs 1", "2 epochs already"),
        ("--optimizer SGD", "cannot change the optimizer"),
        ("--data.val_fraction 0.5", "split have changed"),
    ],
)
def test_resumes_that_cannot_work(digits_run, flags, cause):
    before = (digits_run / "config.yaml").read_text()
    assert cause in refusal(f"fit --ckpt_path {digits_run} {flags}")
    assert (digits_run / "config.yaml").read_text() == before
