from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from project.data.module import ImageData
from project.tasks.task import Task
from project.training.options import Options
from project.training.saved import Saved


@dataclass
class Job:
    """A task and its data, ready to fit, evaluate or predict. Commands and Python both make one."""

    task: Task
    data: ImageData
    options: Options
    flags: dict[str, Any]  # the Trainer's arguments
    config: dict[str, Any]  # all of the above as plain data, for checkpoints
    config_text: str  # and as YAML
    saved: Saved | None = None  # the checkpoint that it starts from
    own_criterion: bool = False  # a Python caller's, which no checkpoint can hold

    def use_criterion(self, criterion: Callable | None) -> None:
        if criterion is not None:
            del self.task.criterion  # a function cannot be assigned over a module
            self.task.criterion, self.own_criterion = criterion, True
            self.task.cpu()  # the dry run is there, and the loss may hold class weights

    @property
    def parent(self) -> Path:
        """Where its new run folders go."""
        return Path(self.flags["default_root_dir"], self.options.name or "run")
