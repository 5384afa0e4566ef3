"""Each recipe on a pretend accelerator, so that mixed devices and needless waits fail on a CPU."""

import re

import pytest
import torch
from helpers import QUICK, ROOT, TINY_NET, epoch_rows, make_classes, run_process, table
from tasks import FLAGS, TRUTH, make_task

from project.engine.recipes import recipe_names

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the GPU")


def pretend(*lines, **options):
    done = run_process("", *lines, start=[ROOT / "tests/pretend.py"], **options)
    return done, [int(count) for count in re.findall(r"^waits (\d+)", done.stdout, re.MULTILINE)]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", sorted(set(recipe_names()) - {"segment", "pixels"}))
def test_a_recipe_trains_resumes_predicts_and_exports(recipe):
    make_classes("pics/train", {"red": 10, "blue": 10})
    make_classes("pics/test", {"red": 2, "blue": 2})
    flags = "--data Photos --data.root pics --data.image_size 32 --data.batch_size 4"
    flags += " --data.val_fraction 0.2 --trainer.max_epochs 1"
    flags += {"photos": f" {TINY_NET}", "starter": " --model.num_classes 2"}.get(
        recipe.split("_")[0], ""
    )
    later = ["test --tta true", "predict --input pics/test --output out", "export"]
    later[0] = "test" if recipe == "starter" else later[0]
    resume = f"fit --ckpt_path runs/{recipe}/version_0"
    if recipe == "starter":  # its scheduler is made for a fixed number of steps
        flags += " --trainer.max_epochs 2"
    done, _ = pretend(f"fit --config {recipe} {flags}", f"{resume} --trainer.max_epochs 2", *later)
    assert "Training on PRETEND" in done.stdout
    assert len(epoch_rows(f"runs/{recipe}/version_0")) == 2
    assert recipe == "colorize" or len(table("out")) == 5


@pytest.mark.slow
@pytest.mark.parametrize("kind", FLAGS)
def test_each_kind_of_target_trains_and_predicts(kind):
    fit, test = (
        f"fit {make_task(kind, 20)} --trainer.max_epochs 1",
        f"test --input test --labels {TRUTH[kind]}",
    )
    done, _ = pretend(fit, f"{test} --tta true", "predict --input test", "export")
    assert "Training on PRETEND" in done.stdout and "Wrote 23" in done.stdout


def test_steps_do_not_wait_for_the_device_and_mixing_fails():
    fit = f"fit {QUICK} --trainer.max_epochs 1 --trainer.log_every_n_steps 1000"
    weighted = "--model.criterion own_code.Weighted"
    lines = [f"{fit} --trainer.limit_train_batches {count}" for count in (4, 40)]
    done, (few, many) = pretend(*lines, f"{fit} {weighted}", check=False)
    assert few == many > 0
    assert "got tensors on two devices" in done.stderr
