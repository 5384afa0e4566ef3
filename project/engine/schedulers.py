"""Handing --optimizer and --lr_scheduler to a module, such that neither is ever ignored."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from lightning import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau

from project.console import say
from project.engine.protocols import ImageTask
from project.errors import require


def with_scheduler(optimizer: Optimizer, make_scheduler: Callable | None, val: str = "val/") -> Any:
    if make_scheduler is None:
        return optimizer
    scheduler = make_scheduler(optimizer)
    settings: dict[str, Any] = {"scheduler": scheduler}
    if isinstance(scheduler, OneCycleLR | CyclicLR):  # these two count steps, the others epochs
        settings["interval"] = "step"
    if isinstance(scheduler, ReduceLROnPlateau):
        usual = f"{val}loss" if scheduler.mode == "min" else f"{val}acc"
        settings["monitor"] = getattr(scheduler, "monitor", None) or usual
    return {"optimizer": optimizer, "lr_scheduler": settings}


def configure(task: LightningModule, optimizer: Any = None, lr_scheduler: Any = None) -> None:
    """For a module that takes neither as an argument. LightningCLI does the same."""
    name = type(task).__name__
    require(optimizer, f"--lr_scheduler needs --optimizer too, or goes in {name}'s own method.")
    require(task.automatic_optimization, f"{name} runs its own optimizers, so it takes none.")
    if is_overridden("configure_optimizers", task):
        say(f"The optimizer that you named takes the place of {name}.configure_optimizers")
    task.configure_optimizers = lambda: with_scheduler(  # type: ignore[method-assign]
        optimizer(task.parameters()), lr_scheduler, "val_"
    )


@dataclass
class Watched:
    make: Callable
    was_called: bool = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.was_called = True
        return self.make(*args, **kwargs)


def hand_over(task: Any, makers: dict[str, Any], accepted: Container[str]) -> None:
    """`accepted` are the module's arguments: it has been given those already."""
    left = {name: maker for name, maker in makers.items() if name not in accepted}
    if left and not isinstance(task, ImageTask):
        configure(task, **makers)
    for name, maker in left.items() if isinstance(task, ImageTask) else []:
        if isinstance(maker, Watched) or vars(task)[name] is None:
            setattr(task, name, maker)
    own = task.configure_optimizers

    def checked() -> Any:
        result = own()
        for name, maker in makers.items():
            complaint = f"{type(task).__name__}.configure_optimizers would ignore --{name}."
            is_used = not isinstance(maker, Watched) or maker.was_called
            require(is_used, f"{complaint} Use the module's own flags.")
        return result

    if any(isinstance(maker, Watched) for maker in makers.values()):
        task.configure_optimizers = checked
