"""Try a range of learning rates, and suggest one."""

import io
import sys
import tempfile
from contextlib import redirect_stderr
from dataclasses import replace
from typing import Any

import numpy as np
from lightning.pytorch.tuner import Tuner
from matplotlib.figure import Figure

from project.console import say, short
from project.engine import runs
from project.engine.experiment import Experiment
from project.engine.job import Job
from project.engine.pictures import publish
from project.engine.recipes import flattened
from project.engine.trainer import make_trainer, require_one_process
from project.errors import require
from project.reports import style

WINDOW = 11  # steps that are averaged into each point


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
        0 < min_lr < max_lr and steps >= 30, "Set 0 < --min_lr < --max_lr, and --steps from 30."
    )
    job = experiment.job()
    require_one_process(job, "lr_find")
    require(job.task.automatic_optimization, "lr_find needs a training_step that returns its loss.")
    rates, losses = measure(job, min_lr, max_lr, steps)
    require(len(rates) >= 2 * WINDOW, "The loss blew up at once. Try a lower --min_lr.")
    rates = rates[WINDOW // 2 : -(WINDOW // 2)]
    losses = np.convolve(losses, np.hanning(WINDOW) / np.hanning(WINDOW).sum(), "valid")
    rate = float(rates[np.gradient(losses)[: losses.argmin() + 1].argmin()])

    folder = runs.new_folder(job.parent, "lr_find")
    runs.write_results(folder, {"lr": rate})
    with style.applied():
        publish({"lr_find": draw(rates, losses, rate)}, folder, [], 0)
    named = flattened(job.config).keys() & {"optimizer.lr", "model.lr", "model.learning_rate"}
    say(f"Suggested:  --{min(named, default='optimizer.lr')} {rate:.2g}")
    say(f"Plot:       {short(folder / 'report' / 'lr_find.png')}")


def measure(job: Job, min_lr: float, max_lr: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Each step's rate and loss. The Tuner's own record is smoothed, and lags far behind."""
    record, task, own_hook = [], job.task, job.task.on_train_batch_end

    def note(outputs: Any, *batch: Any) -> None:
        record.append((task.trainer.optimizers[0].param_groups[0]["lr"], float(outputs["loss"])))
        own_hook(outputs, *batch)

    task.on_train_batch_end = note  # the Tuner sets callbacks aside
    task.rate_found = 0.0  # and insists on an attribute
    search: dict = {"min_lr": min_lr, "max_lr": max_lr, "num_training": steps}
    flags: dict = {"limit_val_batches": 0, "accumulate_grad_batches": 1, "max_steps": steps}
    bar = sys.stderr if sys.stderr.isatty() else io.StringIO()  # the Tuner's would litter a log
    with tempfile.TemporaryDirectory() as scratch, redirect_stderr(bar):  # it saves a checkpoint
        flags |= {"max_epochs": -1, "default_root_dir": scratch, "logger": False}
        tuner = Tuner(make_trainer(replace(job, flags=job.flags | flags), [], logger=False))
        tuner.lr_find(task, datamodule=job.data, attr_name="rate_found", **search)
    rates, losses = np.array(record).T
    return rates[np.isfinite(losses)], losses[np.isfinite(losses)]


def draw(rates: np.ndarray, losses: np.ndarray, suggested: float) -> Figure:
    figure = style.new_figure(6.4, 4)
    axes = figure.add_subplot(xscale="log", xlabel="learning rate", ylabel="training loss")
    axes.plot(rates, losses, color=style.BLUE)
    axes.axvline(suggested, color=style.ORANGE, linestyle="--")
    axes.set_title(f"The loss falls fastest at {suggested:.2g}")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid()
    return figure
