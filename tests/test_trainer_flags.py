"""Lightning's own arguments and callbacks do what its documentation says."""

import logging
from pathlib import Path

import pytest
import torch
from helpers import (
    QUICK,
    checkpoint,
    curve,
    epoch_rows,
    refusal,
    results,
    run_cli,
    same_weights,
    table,
)

RUN, OTHER = "runs/digits/version_0", "runs/digits/version_1"


def steps(tag):
    return [step for step, _ in curve(RUN, tag)]


def test_validation_within_epochs_keeps_its_scores_and_its_best():
    run_cli(f"fit {QUICK} --trainer.limit_train_batches 7 --trainer.val_check_interval 0.5")
    assert steps("val/acc") == [3, 6, 10, 13]  # never at an epoch's end
    scores = [score for _, score in curve(RUN, "val/acc")]
    rows = [row["val/acc"] for row in epoch_rows(RUN)]
    assert rows == pytest.approx([max(scores[:2]), max(scores[2:])])
    assert checkpoint(RUN, "best")["global_step"] == steps("val/acc")[scores.index(max(scores))]
    assert f"val/acc           {max(scores):.4f}" in run_cli("validate")


@pytest.mark.parametrize(
    ("flag", "validations"),
    [("check_val_every_n_epoch 3", [18, 36, 54]), ("val_check_interval 2", [2, 4, 6])],
)
def test_patience_counts_validations(flag, validations):
    still = "--net LeNet --optimizer SGD --optimizer.lr 0 --trainer.max_epochs 20"
    run_cli(f"fit {QUICK} {still} --patience 2 --trainer.{flag}")
    assert steps("val/acc") == validations


def test_overfit_batches_repeats_the_same_images():
    still = "--net LeNet --optimizer SGD --optimizer.lr 0 --data.augment.shift 0"
    run_cli(f"fit {QUICK} {still} --trainer.overfit_batches 2")
    losses = [loss for _, loss in curve(RUN, "train/loss")]
    assert losses[:2] == losses[2:] and losses[0] != losses[1]


def test_a_sanity_check_leaves_no_trace():
    run_cli(f"fit {QUICK}")
    run_cli(f"fit {QUICK} --trainer.num_sanity_val_steps 1")
    assert same_weights(RUN, OTHER)
    assert epoch_rows(RUN) == epoch_rows(OTHER)


def test_another_logger_takes_tensorboards_place():
    run_cli(f"fit {QUICK} --trainer.logger CSVLogger --trainer.logger.save_dir logs")
    header, *_ = table("logs/lightning_logs/version_0/metrics.csv")
    assert {"train/loss", "train/acc", "val/acc", "lr"} <= set(header)
    run_cli(f"fit {QUICK} --trainer.logger false")
    assert not list(Path("runs").rglob("events.*"))
    run_cli(f"fit --ckpt_path {RUN} --trainer.max_epochs 3")
    assert len(epoch_rows(RUN)) == 3


@pytest.mark.parametrize("monitor", ["val/loss", "train/loss"])
def test_early_stopping_sees_our_metrics(monitor):
    stop = f"EarlyStopping --trainer.callbacks.monitor {monitor} --trainer.callbacks.min_delta 9"
    run_cli(f"fit {QUICK} --trainer.callbacks {stop}")
    run_cli(f"fit --ckpt_path {RUN} --trainer.max_epochs 9")
    assert len(epoch_rows(RUN)) == 4


def test_a_model_checkpoints_files_are_whole_checkpoints():
    run_cli(f"fit {QUICK} --trainer.callbacks ModelCheckpoint --trainer.callbacks.monitor val/loss")
    (path,) = Path(RUN).rglob("epoch=*.ckpt")
    run_cli("test --ckpt_path", path)
    assert "test/acc" in results(RUN) or list(Path(RUN).glob("results_epoch*.json"))


def test_max_time_ends_the_run_with_a_score():
    run_cli(f"fit {QUICK} --trainer.max_time 00:00:00:01 --trainer.max_epochs 100000")
    assert len(epoch_rows(RUN)) < 1000
    assert "val/acc" in results(RUN)


def test_a_profiler_reports(caplog):
    logging.getLogger("lightning.pytorch").addHandler(caplog.handler)
    run_cli(f"fit {QUICK} --trainer.profiler simple")
    assert "run_training_batch" in caplog.text


def test_averaged_weights_are_the_ones_that_are_scored_and_saved():
    run_cli(f"fit {QUICK} --net LeNet")
    run_cli(f"fit {QUICK} --net LeNet --trainer.callbacks EMAWeightAveraging")
    averaged, plain = checkpoint(OTHER), checkpoint(RUN)["state_dict"]["net.fc3.weight"]
    assert torch.equal(averaged["current_model_state"]["net.fc3.weight"], plain)
    assert not torch.equal(averaged["state_dict"]["net.fc3.weight"], plain)
    assert f"{results(OTHER)['val/loss']:.4f}" in run_cli("validate")


@pytest.mark.parametrize(
    ("callback", "tag"),
    [
        ("LearningRateMonitor", "lr-Muon"),
        ("ModelSummary", "lr"),
        ("RichProgressBar", "lr"),
        ("TQDMProgressBar", "lr"),
    ],
)
def test_callbacks_that_only_watch_change_nothing(callback, tag):
    run_cli(f"fit {QUICK} --trainer.callbacks {callback}")
    run_cli(f"fit {QUICK}")
    assert same_weights(RUN, OTHER)
    assert steps(tag)


def test_a_schedule_of_accumulation():
    plan = "GradientAccumulationScheduler --trainer.callbacks.scheduling '{1: 3}'"
    run_cli(f"fit {QUICK} --trainer.callbacks {plan}")
    assert checkpoint(RUN)["global_step"] == 6 + 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("callbacks StochasticWeightAveraging --trainer.callbacks.swa_lrs 0.1", "WeightAveraging"),
        ("callbacks LearningRateFinder", "lr_find"),
        ("callbacks BatchSizeFinder", "--data.batch_size"),
        ("sync_batchnorm true", "ShiftedNorm"),
    ],
)
def test_what_cannot_work_is_refused_before_work_starts(flags, cause):
    assert cause in refusal(f"fit {QUICK} --trainer.{flags}")
    assert not list(Path().glob("runs/*/*"))
