import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.utilities.model_helpers import is_overridden

from project.engine.protocols import ImageSource, ImageTask, Spec
from project.engine.recipes import flattened
from project.engine.saved import Saved
from project.errors import require

# Settings that change what a validation score means.
SCORING = r"tta|data\.(image_size|transform)|trainer\.limit_val"
SCORING += r"|model\.(criterion|label_smoothing|class_weights)"


@dataclass
class Options:
    """Options of a run.

    Args:
        name: Runs go to runs/NAME/version_N. Left out, the recipe's name.
        monitor: The metric that picks the best checkpoint, such as val/f1 or val/loss; or last.
        monitor_mode: Whether its min or its max is best, if its name does not tell.
        patience: Stop early after this many validations with no better score.
        save: best keeps best.ckpt and last.ckpt. every, or a number N, also keeps every Nth epoch.
        tta: Test-time augmentation: average over shifted and, where allowed, mirrored views.
        ema: Score and save a running average of the weights. It keeps this share at each step.
        pictures: Draw the pictures in report/ and TensorBoard.
        compile: Train with torch.compile.
        cuda_graph: Replay each training step as one CUDA graph.
    """

    name: str | None = None
    monitor: str | None = None
    monitor_mode: Literal["min", "max"] | None = None
    patience: int | None = None
    save: Literal["best", "every", "none"] | int = "best"
    tta: bool = False
    ema: float | None = None
    pictures: bool = True
    compile: bool = False
    cuda_graph: bool = False

    def __post_init__(self) -> None:
        require(self.patience is None or self.patience > 0, "--patience must be 1 or more.")
        require(isinstance(self.save, str) or self.save > 0, "--save N must be 1 or more.")
        require(self.ema is None or 0 < self.ema < 1, "--ema is a share, such as 0.98.")
        require(self.monitor != "last" or not self.patience, "--patience needs a metric to watch.")
        is_plain = not set(self.name or "") & set("/\\") and self.name not in (".", "..")
        require(is_plain, "--name cannot be a path. Set the place with --trainer.default_root_dir.")


@dataclass
class Job:
    """A module and its data, ready to fit, evaluate or predict. Commands and Python make one."""

    task: Any  # any LightningModule
    data: Any  # any LightningDataModule, or None if the module has its own loaders
    spec: Spec | None  # known if either is the template's
    options: Options
    flags: dict[str, Any]  # the Trainer's arguments
    config: dict[str, Any]  # all of the above as plain data, for checkpoints
    config_text: str  # and as YAML
    saved: Saved | None = None  # the checkpoint that it starts from
    own_criterion: bool = False  # a Python caller's, which no checkpoint can hold
    file_transform: list = field(default_factory=list)  # likewise
    measured_on: dict[str, Any] = field(default_factory=dict)  # where it departs from its run

    @property
    def parent(self) -> Path:
        """Where its new run folders go."""
        return Path(self.flags["default_root_dir"] or "runs", self.options.name or "run")

    @property
    def ckpt_path(self) -> Path | None:
        """For a Trainer that scores or predicts, if there may be more to restore than weights."""
        is_done = isinstance(self.task, ImageTask) and not is_overridden("setup", self.task)
        return None if is_done or not self.saved else self.saved.path

    def fingerprint(self) -> dict[str, str]:
        """All that a validation score rests on, besides the weights."""
        settings = {k: v for k, v in flattened(self.config).items() if re.match(SCORING, k) and v}
        data = self.data.fingerprint() if isinstance(self.data, ImageSource) else {}
        return data | {"scoring": json.dumps(settings, sort_keys=True)}

    def starting_point(self) -> dict[str, str]:
        """The fingerprint, with that of --net.weights: the same path may come to hold others."""
        if not flattened(self.config).get("net.weights"):
            return self.fingerprint()
        return self.fingerprint() | {"weights": self.task.net.features_key()}

    def changes(self, fingerprint: dict[str, str]) -> list[str]:
        """The parts that differ from those in its checkpoint."""
        before = self.saved.content["data"]["fingerprint"] if self.saved else {}
        return [part for part in before.keys() & fingerprint if before[part] != fingerprint[part]]
