"""Lightning's settings for an optimizer with one of torch.optim.lr_scheduler."""

from collections.abc import Callable
from typing import Any

from lightning import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau

from project.console import say
from project.errors import require


def with_scheduler(optimizer: Optimizer, make_scheduler: Callable | None) -> Any:
    if make_scheduler is None:
        return optimizer
    scheduler = make_scheduler(optimizer)
    settings: dict[str, Any] = {"scheduler": scheduler}
    if isinstance(scheduler, OneCycleLR | CyclicLR):  # these two count steps, the others epochs
        settings["interval"] = "step"
    if isinstance(scheduler, ReduceLROnPlateau):
        usual = "val/loss" if scheduler.mode == "min" else "val/acc"
        settings["monitor"] = getattr(scheduler, "monitor", None) or usual
    return {"optimizer": optimizer, "lr_scheduler": settings}


def configure(task: LightningModule, optimizer: Any = None, lr_scheduler: Any = None) -> None:
    """For a module that takes neither as an argument. LightningCLI does the same."""
    name = type(task).__name__
    require(optimizer, f"--lr_scheduler needs --optimizer too, or goes in {name}'s own method.")
    require(task.automatic_optimization, f"{name} runs its own optimizers, so it takes none.")
    if is_overridden("configure_optimizers", task):
        say(f"The optimizer that you named takes the place of {name}.configure_optimizers")
    task.configure_optimizers = lambda: with_scheduler(optimizer(task.parameters()), lr_scheduler)  # type: ignore[method-assign]
