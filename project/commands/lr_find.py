"""Try a range of learning rates, and suggest one."""

import tempfile

import numpy as np
from lightning.pytorch.tuner import Tuner
from matplotlib.figure import Figure

from project.config.experiment import Experiment
from project.console import say, short
from project.errors import require
from project.reports import style
from project.training import checks, runs
from project.training.pictures import publish
from project.training.trainer import make_trainer


def lr_find(
    experiment: Experiment, min_lr: float = 1e-5, max_lr: float = 10, steps: int = 100
) -> None:
    """Try a range of learning rates, and suggest one.

    Args:
        min_lr: The first rate.
        max_lr: The last rate. It stops sooner if the loss blows up.
        steps: Training steps from one to the other.
    """
    require(
        0 < min_lr < max_lr and steps >= 20, "Set 0 < --min_lr < --max_lr, and --steps from 20."
    )
    job = experiment.job()
    checks.require_one_process(job, "lr_find")
    checks.rehearse(job, validating=False)
    with tempfile.TemporaryDirectory() as scratch:  # the Tuner saves a checkpoint
        flags = {"default_root_dir": scratch, "max_epochs": -1, "limit_val_batches": 0}
        trainer = make_trainer(job.flags | flags | {"logger": False}, [], logger=False)
        job.task.lr = min_lr  # type: ignore[assignment]  # the Tuner insists on this attribute
        search = {"min_lr": min_lr, "max_lr": max_lr, "num_training": steps, "update_attr": False}
        finder = Tuner(trainer).lr_find(job.task, datamodule=job.data, **search)  # type: ignore[arg-type]
    assert finder
    rates, losses = np.array(finder.results["lr"]), np.array(finder.results["loss"])
    rate = finder.suggestion()
    require(rate, "The loss blew up at once. Try a lower --min_lr.")
    assert rate

    folder = runs.new_folder(job.parent, "lr_find")
    runs.write_results(folder, {"lr": rate})
    with style.applied():
        publish({"lr_find": draw(rates, losses, rate)}, folder, [], 0)
    say(f"Suggested:  --optimizer.lr {rate:.2g}")
    say(f"Plot:       {short(folder / 'report' / 'lr_find.png')}")


def draw(rates: np.ndarray, losses: np.ndarray, suggested: float) -> Figure:
    figure = style.new_figure(6.4, 4)
    axes = figure.add_subplot(xscale="log", xlabel="learning rate", ylabel="smoothed loss")
    axes.plot(rates, losses, color=style.BLUE)
    axes.axvline(suggested, color=style.ORANGE, linestyle="--")
    axes.set_title(f"The loss falls fastest at {suggested:.2g}")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid()
    return figure
