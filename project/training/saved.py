"""Checkpoint files: read without running any code, and written whole or not at all."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import CheckpointIO
from lightning_utilities import apply_to_collection
from torch import Tensor, nn

from project.errors import UserError, require
from project.files import write

FORMAT = 1


@dataclass
class Saved:
    """A checkpoint that has been read. docs/runs.md describes its content."""

    path: Path
    content: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Saved":
        try:
            with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
                content = torch.load(file, map_location="cpu", weights_only=True)
        except (PermissionError, FileNotFoundError) as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
        except Exception as error:  # the unpickler fails in many ways
            cause = "is cut off, damaged, or holds more than tensors and plain data"
            raise UserError(f"{path} {cause}. Use another checkpoint.") from error
        is_ours = isinstance(content, dict) and isinstance(content.get("format_version"), int)
        require(is_ours, f"{path} is a PyTorch file, but not a checkpoint of this template.")
        require(
            content["format_version"] <= FORMAT,
            f"{path} has format {content['format_version']}, and this version reads up to "
            f"{FORMAT}. Use the newer version that wrote it.",
        )
        return cls(path.absolute(), content)

    @property
    def run(self) -> Path | None:
        return self.path.parent.parent if self.path.parent.name == "checkpoints" else None

    @property
    def step(self) -> int:
        return self.content["global_step"]

    @property
    def rows(self) -> list[dict[str, float]]:
        return self.content["history"]["rows"]

    @property
    def was_validated(self) -> bool:
        return any(name.startswith("val/") for row in self.rows for name in row)

    def load_into(self, net: nn.Module) -> None:
        weights = self.content["state_dict"]
        try:
            net.load_state_dict({k[4:]: v for k, v in weights.items() if k.startswith("net.")})
        except RuntimeError as error:
            detail = str(error).splitlines()[1].strip()[:200]
            raise UserError(f"{self.path} holds the weights of another net: {detail}") from error


class SafeFiles(CheckpointIO):
    """With storage_options={"hold": frozen tensors}, a checkpoint waits in memory for `flush`."""

    def __init__(self) -> None:
        self.held: dict[Path, dict[str, Any]] = {}

    def save_checkpoint(self, checkpoint: dict, path: Any, storage_options: Any = None) -> None:
        self.held.pop(Path(path), None)
        if storage_options:
            frozen = {tensor.data_ptr() for tensor in storage_options["hold"]}
            self.held[Path(path)] = apply_to_collection(
                checkpoint, Tensor, lambda t: t if t.data_ptr() in frozen else t.clone()
            )
            return
        self.flush()  # first, so that best.ckpt is never behind last.ckpt
        self._write(checkpoint, Path(path))

    def flush(self) -> None:
        for path in list(self.held):
            self._write(self.held.pop(path), path)

    def _write(self, checkpoint: dict, path: Path) -> None:
        buffer = io.BytesIO()  # given a file, torch.save would obscure a full disk
        torch.save(checkpoint, buffer)
        write(path, buffer.getbuffer())

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: Any = None
    ) -> dict:
        return Saved.read(Path(path)).content

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
