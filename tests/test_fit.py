import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import torch
from helpers import (
    QUICK,
    SMALL,
    checkpoint,
    curve,
    epoch_rows,
    events,
    refusal,
    results,
    run_cli,
    run_process,
    same_weights,
    words,
)
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from project.cli import main, summaries
from project.engine import runs


def test_the_default_recipe_learns_and_prints_commands_that_work():
    done = run_process("fit --config digits", env=os.environ | {"PATH": os.defpath})
    assert done.stderr == ""
    assert not re.search(r"[\r\x1b]|(?i:warning|tip:)", done.stdout)
    assert len(re.findall(r"^ +\d( +\d\.\d{4}){4} +[\d.]+ s$", done.stdout, re.M)) == 6
    pasted = {k: shlex.split(v) for k, v in re.findall(r"(Test it|See curves): +(.*)", done.stdout)}
    assert Path(pasted["See curves"][0]).is_file()
    tested = subprocess.run(pasted["Test it"], capture_output=True, text=True, check=True)
    assert "test/acc/7" in tested.stdout
    assert tested.stderr == ""
    assert results("runs/digits/version_0")["test/acc"] >= 0.975
    assert [path.name for path in Path("runs/digits").iterdir()] == ["version_0"]


def test_the_run_folder(digits_run):
    rows = epoch_rows(digits_run)
    assert [row["epoch"] for row in rows] == [1, 2]
    assert results(digits_run)["val/acc"] == max(row["val/acc"] for row in rows)
    assert {path.name for path in (digits_run / "checkpoints").iterdir()} == {
        "best.ckpt",
        "last.ckpt",
    }
    assert len(curve(digits_run, "train/loss")) == len(curve(digits_run, "lr")) == 58
    assert curve(digits_run, "val/acc")[-1] == (58, pytest.approx(rows[-1]["val/acc"]))


def test_hparams_are_real(digits_run):
    log = events(digits_run)
    (content,) = log.PluginTagToContent("hparams").values()
    hparams = parse_session_start_info_plugin_data(content).hparams
    assert hparams["optimizer.lr"].number_value == 0.15
    assert hparams["net"].string_value == "FastCNN"
    assert "hp_metric" not in log.Tags()["scalars"]


def test_a_long_run_logs_about_a_hundred_points():
    run_cli(f"fit {SMALL} --net LeNet --data.batch_size 12 --trainer.max_epochs 1")
    assert len(curve("runs/digits/version_0", "train/loss")) == 100


def test_a_seed_and_a_config_file_reproduce_a_run():
    run_cli(f"fit {QUICK} --seed_everything 5")
    run_cli(f"fit {QUICK} --seed_everything 5")
    run_cli("fit --config runs/digits/version_0/config.yaml")
    run_cli(f"fit {QUICK} --seed_everything 6")
    alike = [same_weights("runs/digits/version_0", f"runs/digits/version_{n}") for n in (1, 2, 3)]
    assert alike == [True, True, False]


def test_validate_repeats_the_best_score(digits_run):
    best = results(digits_run)["val/acc"]
    assert "runs/digits/version_0" in run_cli("validate --pictures false")
    assert results(digits_run)["val/acc"] == best


def test_without_validation_a_folder_means_the_last_checkpoint():
    assert "4,000 images to train on, 0 to" in run_cli(f"fit {QUICK} --data.val_fraction 0")
    run = Path("runs/digits/version_0")
    assert "val/acc" not in results(run)
    (run / "checkpoints/best.ckpt").write_bytes((run / "checkpoints/last.ckpt").read_bytes())
    assert runs.open_run(run)[0].path.name == "last.ckpt"
    assert "no labelled val" in refusal("validate")


def test_any_optimizer_and_schedule():
    Path("own.py").write_text("def halves(progress):\n    return 1.0 if progress < 0.5 else 0.5\n")
    run_cli(f"fit {QUICK} --optimizer RMSprop --model.schedule own.halves")
    rates = [rate for _, rate in curve("runs/digits/version_0", "lr")]
    assert rates == pytest.approx([0.01] * 6 + [0.005] * 6)  # RMSprop's own rate, not the recipe's


def test_early_stopping_and_monitor():
    out = run_cli(
        f"fit {QUICK} --trainer.max_epochs 9 --optimizer.lr 0 --monitor val/f1 --patience 2"
    )
    assert "Stopping early" in out
    assert len(epoch_rows("runs/digits/version_0")) == 3
    run_cli("fit --ckpt_path runs/digits/version_0")
    assert len(epoch_rows("runs/digits/version_0")) == 3


@pytest.mark.parametrize(
    ("flag", "kept"),
    [
        ("--save 2", {"best", "last", "epoch_2"}),
        ("--save every", {"best", "last", "epoch_1", "epoch_2", "epoch_3"}),
        ("--save none", set()),
        ("--trainer.enable_checkpointing false", set()),
    ],
)
def test_saving_as_chosen(flag, kept):
    run_cli(f"fit {QUICK} --trainer.max_epochs 3 {flag}")
    assert {path.stem for path in Path("runs").rglob("*.ckpt")} == kept


def test_accumulation_equals_a_larger_batch():
    plain = f"fit {SMALL} --net LeNet --optimizer SGD --optimizer.lr 0.1 --data.augment.shift 0"
    plain += " --trainer.precision 32 --model.schedule constant --trainer.max_steps 4"
    run_cli(f"{plain} --data.batch_size 40")
    run_cli(f"{plain} --data.batch_size 20 --trainer.accumulate_grad_batches 2")
    run_cli(f"{plain} --data.batch_size 40 --trainer.gradient_clip_val 0.001")
    large, accumulated, clipped = (f"runs/digits/version_{n}" for n in range(3))
    torch.testing.assert_close(*(checkpoint(run)["state_dict"] for run in (large, accumulated)))
    assert epoch_rows(accumulated)[0] == pytest.approx(epoch_rows(large)[0])
    assert not same_weights(large, clipped)


def test_a_rehearsal_leaves_no_run():
    run_cli(f"fit {SMALL} --trainer.fast_dev_run true")
    assert not Path("runs").exists()


def test_print_config_is_a_recipe(capsys):
    with pytest.raises(SystemExit):
        main(words(f"fit {QUICK} --print_config"))
    Path("mine.yaml").write_text(capsys.readouterr().out)
    run_cli("fit --config mine.yaml")
    assert checkpoint("runs/digits/version_0")["global_step"] == 12


@pytest.mark.parametrize("command", summaries())
def test_help(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([command, "--help"])
    assert stop.value.code == 0
    assert ("--metric" if command == "compare" else "--config") in capsys.readouterr().out


def test_of_two_equal_scores_the_lower_loss_is_best(photos_run):
    rows = epoch_rows(photos_run)
    perfect = [row for row in rows if row["val/acc"] == 1]
    assert len(perfect) > 1
    assert results(photos_run)["val/loss"] == min(row["val/loss"] for row in perfect)
