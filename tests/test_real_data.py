"""The recipes as they are, on the real data sets in the folder that REAL_DATA names."""

import pytest
from helpers import results, run_cli, table

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("recipe", "metric", "low", "high"),
    [
        ("starter", "acc", 0.988, 1),
        ("mnist", "acc", 0.993, 1),
        ("mnist_mlp", "acc", 0.975, 1),
        ("cifar10", "acc", 0.85, 1),
        ("cifar10_lenet", "acc", 0.51, 0.59),
        ("colorize", "psnr", 22.8, 40),
    ],
)
def test_public_sets(real_data, recipe, metric, low, high):
    run_cli(f"fit --config {recipe} --data.root", real_data)
    run_cli("test")
    assert low <= results(f"runs/{recipe}/version_0")[f"test/{metric}"] <= high


def submitted(task, images, sample):
    run_cli("predict --output submit.csv --input", task / images, "--sample", task / sample)
    pairs = list(zip(table("submit.csv"), table(task / "answers.csv"), strict=True))
    return sum(ours == answer for ours, answer in pairs) / len(pairs)


def test_from_a_competitions_files_to_a_submission(real_data):
    task = real_data / "competition"
    run_cli(
        "fit --config photos --data.root",
        task / "train",
        "--data.labels",
        task / "train_master.tsv",
    )
    assert submitted(task, "test", "sample_submit.csv") >= 0.93


def test_from_pixels_to_a_submission(real_data):
    task = real_data / "pixels"
    run_cli("fit --config pixels --data.root", task / "train.csv")
    assert submitted(task, "test.csv", "sample_submission.csv") >= 0.992


def test_tags_and_grades(real_data):
    task = real_data / "coffee"
    for flags, name, metric, least in [
        ("", "_tags", "f1", 0.82),
        ("--data.label_column severity", "", "kappa", 0.8),
    ]:
        run_cli(
            f"fit --config photos {flags} --data.root",
            task / "train",
            "--data.labels",
            task / f"train{name}.csv",
        )
        printed = run_cli("test --input", task / "test", "--labels", task / f"answers{name}.csv")
        assert float(printed.split(f"test/{metric} ")[1].split()[0]) >= least


def test_a_short_segmentation(real_data):
    run_cli("fit --config segment --trainer.max_steps 150 --data.root", real_data / "lesions")
    run_cli("test")
    assert results("runs/segment/version_0")["test/miou"] >= 0.88


def test_a_short_fine_tuning(real_data):
    task = real_data / "coffee"
    flags = "--data.image_size 112 --trainer.max_epochs 2 --data.label_column predominant_stress"
    run_cli(
        f"fit --config photos_finetune {flags} --data.root",
        task / "train",
        "--data.labels",
        task / "train.csv",
    )
    assert results("runs/photos_finetune/version_0")["val/acc"] >= 0.82
