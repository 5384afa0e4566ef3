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


@pytest.mark.parametrize(("recipe", "least"), [("photos", 0.92), ("photos_finetune", 0.86)])
def test_from_a_competitions_files_to_a_submission(real_data, recipe, least):
    task = real_data / "competition"
    run_cli(
        f"fit --config {recipe} --data.root",
        task / "train",
        "--data.labels",
        task / "train_master.tsv",
    )
    run_cli(
        "predict --output submit.csv --input", task / "test", "--sample", task / "sample_submit.csv"
    )
    pairs = list(zip(table("submit.csv"), table(task / "answers.csv"), strict=True))
    assert sum(ours == answer for ours, answer in pairs) / len(pairs) >= least
