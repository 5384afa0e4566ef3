"""Checks and a dry run, so that mistakes show before a run folder or a process is made."""

import contextlib

import torch
from torch import nn

from project.errors import require
from project.tasks import schedules
from project.tasks.task import Task, per_image
from project.training.history import overall
from project.training.job import Job
from project.training.pictures import evaluating
from project.training.trainer import is_one_process


def check_settings(job: Job) -> None:
    epochs, steps = job.flags.get("max_epochs"), job.flags.get("max_steps", -1)
    for name in ("max_epochs", "max_steps", "limit_train_batches"):
        require(job.flags.get(name) != 0, f"With --trainer.{name} 0 there is nothing to train.")
    accumulation = job.flags.get("accumulate_grad_batches", 1)
    require(accumulation > 0, "--trainer.accumulate_grad_batches must be 1 or more.")
    require(
        job.task.schedule is schedules.constant or (epochs or -1) > 0 or steps > 0,
        "A schedule needs an end. Set --trainer.max_epochs, or --model.schedule constant.",
    )
    if not job.data.resumes_mid_epoch:
        require_one_process(job, "A DataLoader of your own, unlike a Dataset,")
    if not job.saved:
        return
    before, done = job.saved.content, len(job.saved.rows)
    require(
        not 0 < (epochs or 0) < done,
        f"This run has done {done} epochs already. Ask for more than that, not for {epochs}.",
    )
    optimizers = {
        (c.get("optimizer") or {}).get("class_path", "") for c in (job.config, before["config"])
    }
    require(
        len({name.rpartition(".")[2] for name in optimizers}) == 1,
        "A resume cannot change the optimizer.",
    )
    require(
        job.data.fingerprint() == before["data"]["fingerprint"],
        "The training images, labels or split have changed since this checkpoint, so its scores "
        "would no longer be honest. Start a new run.",
    )


def rehearse(job: Job, validating: bool) -> str:
    """Get the net ready to train. Returns the metric that picks the best checkpoint."""
    task, data = job.task, job.data
    if not job.saved and (calibrate := getattr(task.net, "calibrate", None)):
        calibrate(data.sample("train", 1000, augmented=False).images)
    batch = data.sample("train", 2)
    try_layout(task, batch.images)
    task.configure_optimizers()
    with evaluating(task):
        names = [f"train/{name}" for name in task.training_step(batch, 0)]
        if validating:
            batch = data.sample("val", 2)
            metrics = task.summarize(per_image(batch, task.score(batch)))
            names += overall({f"val/{name}": value for name, value in metrics.items()})
    monitor = job.options.monitor or (task.monitor if validating else "train/loss")
    require(monitor in names, f"This run has no {monitor}. Monitor one of: {', '.join(names)}.")
    return monitor


def try_layout(task: Task, images: torch.Tensor) -> None:
    """channels_last is much faster, but a net that flattens with .view() cannot take it."""
    with evaluating(task):
        task.memory_format = torch.contiguous_format
        if any(map(nn.parameter.is_lazy, task.parameters())):
            task(images)
        convolutions = [module for module in task.modules() if isinstance(module, nn.Conv2d)]
        for layout in (torch.channels_last, torch.contiguous_format):
            task.memory_format = layout
            for convolution in convolutions:
                convolution.to(memory_format=layout)
            with contextlib.suppress(RuntimeError):  # a real fault shows again in the first step
                task(images)
                return


def require_one_process(job: Job, what: str) -> None:
    require(
        is_one_process(job.flags),
        f"{what} runs on one device only. Set the Trainer's devices to 1.",
    )
