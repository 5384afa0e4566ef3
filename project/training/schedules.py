"""Learning-rate schedules: the share of the full rate, as progress goes from 0 to 1.

They hold no state, so a resumed run can be given more epochs.
"""

import math
from collections.abc import Callable

from lightning import Trainer


def constant(progress: float) -> float:
    return 1.0


def linear(progress: float) -> float:
    return 1 - progress


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def one_cycle(progress: float) -> float:
    """Up for the first fifth, then down along a cosine."""
    return 0.04 + 0.96 * progress / 0.2 if progress < 0.2 else cosine((progress - 0.2) / 0.8)


NAMED = {schedule.__name__: schedule for schedule in (constant, linear, cosine, one_cycle)}


def follow(schedule: Callable, full_rates: list[float], trainer: Trainer, batch_idx: int) -> None:
    """Set the rates, on the way to whichever of max_epochs and max_steps comes first."""
    epochs = trainer.current_epoch + batch_idx / trainer.num_training_batches
    # Lightning writes "no limit" as -1, which makes that share negative.
    progress = max(0, epochs / (trainer.max_epochs or -1), trainer.global_step / trainer.max_steps)
    for group, rate in zip(trainer.optimizers[0].param_groups, full_rates, strict=False):
        start = group.get("start", 0.0)  # a group may sit out the beginning
        own_progress = (progress - start) / (1 - start)
        group["lr"] = rate * schedule(own_progress) if own_progress >= 0 else 0.0
