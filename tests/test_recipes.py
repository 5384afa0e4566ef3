"""Every recipe, through the command line, on small files in each data set's own format."""

from pathlib import Path

import pytest
from helpers import TINY_NET, checkpoint, make_classes, results, run_cli
from tasks import make_pixel_table, make_task

from project.engine.recipes import recipe_names


@pytest.mark.parametrize("recipe", recipe_names())
def test_each_recipe_learns(recipe, small_sets):
    epochs = {"cifar10_lenet": 25, "cifar10_speedrun": 4, "digits": 1}.get(recipe, 8)
    flags = f"--trainer.max_epochs {epochs} --pictures false"
    if recipe.startswith("photos"):
        make_classes("pics/train", {"red": 10, "green": 10, "blue": 10})
        make_classes("pics/test", {"red": 2, "green": 2, "blue": 2})
        flags += f" {TINY_NET} --data.root pics"
    if recipe == "pixels":
        make_pixel_table("train.csv")
        flags += " --data.root train.csv"
    if recipe == "segment":
        flags += f" {make_task('mask', 20)}"
    if recipe not in ("cifar10_lenet", "digits"):
        flags += " --data.batch_size 10"
    run_cli(f"fit --config {recipe} {flags}")
    run_cli("validate" if recipe in ("pixels", "segment") else "test")
    scores = results(f"runs/{recipe}/version_0")
    if recipe in ("pixels", "segment"):
        assert scores["val/acc"] > 0.9
    elif recipe == "colorize":
        assert scores["test/psnr"] > 18  # left grey, these pictures score 13
    else:
        assert scores["test/acc"] > (0.9 if recipe.startswith("photos") else 0.4)


def shapes(recipe, flags=""):
    quick = "--trainer.max_steps 1 --pictures false"
    run_cli(f"fit --config {recipe} {quick} {flags}")
    weights = checkpoint(f"runs/{recipe}/version_0")["state_dict"]
    return [tuple(value.shape) for name, value in weights.items() if name.endswith("weight")]


def test_lenet_is_the_tutorials(small_sets):
    assert shapes("cifar10_lenet") == [(6, 3, 5, 5), (16, 6, 5, 5), (120, 400), (84, 120), (10, 84)]


def test_the_width_of_the_mlp_is_a_flag(small_sets):
    assert shapes("mnist_mlp", "--net.width 50") == [(50, 784), (50, 50), (10, 50)]


def test_a_checkpoint_finds_the_root_that_the_user_chose(small_sets):
    Path("data").rename("elsewhere")
    run_cli("fit --config mnist --data.root elsewhere --trainer.max_steps 1 --pictures false")
    assert "test/acc" in run_cli("test")
    assert not Path("data").exists()
