from dataclasses import dataclass
from typing import Literal

from project.errors import require


@dataclass
class Options:
    """Options of a run.

    Args:
        name: Runs go to runs/NAME/version_N. Left out, the recipe's name.
        monitor: The metric that picks the best checkpoint, such as val/f1 or val/loss.
        patience: Stop early after this many epochs with no better score.
        save: best keeps best.ckpt and last.ckpt. every, or a number N, also keeps every Nth epoch.
        tta: Test-time augmentation: average over shifted and, where allowed, mirrored views.
        pictures: Draw the pictures in report/ and TensorBoard.
        compile: Train with torch.compile.
        cuda_graph: Replay each training step as one CUDA graph.
    """

    name: str | None = None
    monitor: str | None = None
    patience: int | None = None
    save: Literal["best", "every", "none"] | int = "best"
    tta: bool = False
    pictures: bool = True
    compile: bool = False
    cuda_graph: bool = False

    def __post_init__(self) -> None:
        require(self.patience is None or self.patience > 0, "--patience must be 1 or more.")
        require(isinstance(self.save, str) or self.save > 0, "--save N must be 1 or more.")
        is_plain = not set(self.name or "") & set("/\\") and self.name not in (".", "..")
        require(
            is_plain, "--name cannot be a path. Choose the place with --trainer.default_root_dir."
        )
