"""Checkpoint files: read without running any code, and written whole or not at all."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.serialization import get_unsafe_globals_in_checkpoint

from project.errors import UserError, require
from project.files.disk import serialized, write

FORMAT = 2


@dataclass
class Saved:
    """A checkpoint that has been read. docs/runs.md describes its content."""

    path: Path
    content: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Saved":
        content = read_file(path)
        advice = "If it is Lightning's own, open it with load_from_checkpoint."
        require(is_run_checkpoint(content), f"{path} is not a checkpoint of a run here. {advice}")
        version, remedy = content["format_version"], "Use the newer version that wrote it."
        require(version <= FORMAT, f"{path} has format {version}, not up to {FORMAT}. {remedy}")
        return cls(path.absolute(), from_format_1(content) if version == 1 else content)

    @property
    def run(self) -> Path | None:
        return self.path.parent.parent if self.path.parent.name == "checkpoints" else None

    @property
    def step(self) -> int:
        """As the curves count it. global_step counts each of a GAN's optimizers."""
        return self.content["loops"]["fit_loop"]["epoch_loop.state_dict"]["_batches_that_stepped"]

    @property
    def history(self) -> dict[str, Any]:
        return self.content["history"]

    def load_into(self, task: Any, before_setup: bool = False) -> None:
        """As load_from_checkpoint does. Layers that `setup` will make must wait for it."""
        task.configure_model()
        task.on_load_checkpoint(self.content)
        # A Python caller's loss may hold class weights, and need not be passed again.
        present, weights = task.state_dict(), self.content["state_dict"].copy()
        for name in [n for n in weights.keys() - present if n.startswith("criterion.")]:
            del weights[name]
        weights |= {n: present[n] for n in present.keys() - weights if n.startswith("criterion.")}
        try:
            task.load_state_dict(weights, strict=task.strict_loading)
        except RuntimeError as error:
            if before_setup and is_overridden("setup", task):
                return
            detail = str(error).splitlines()[1].strip()[:200]
            raise UserError(f"{self.path} holds the weights of another net: {detail}") from error


def read_file(path: Path) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except (PermissionError, FileNotFoundError) as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # the unpickler fails in many ways
        cause = "is cut off, damaged, or holds more than tensors and plain data"
        raise UserError(f"{path} {cause}. Use another checkpoint.") from error


def is_run_checkpoint(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("format_version"), int)


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    history, step, rows = content["history"], content["global_step"], content["history"]["rows"]
    history["scored_step"] = step if rows and not history["epoch_sums"] else -1
    history["validated"] = list({n: 0 for row in rows for n in row if n.startswith("val/")})
    history["scores"] = list(rows)
    for name in ("epoch_sums", "curve_sums"):
        images = history[name].pop("images", 0)
        history[name] = {f"train/{key}": [total, images] for key, total in history[name].items()}
    fingerprint = content["data"]["fingerprint"]
    content["data"]["fingerprint"] = {"train": fingerprint} if fingerprint else {}
    content["loops"]["fit_loop"]["epoch_loop.state_dict"]["_batches_that_stepped"] = step
    data = (content["config"].get("data") or {}).get("init_args", {})
    if data.get("labels"):  # as tables were read then
        data |= {"encoding": "cp932", "target": "class", "keep_split": False}
    content["position"] = {"batches": content.pop("batches_per_epoch"), "settings": None}
    return content


def plain(checkpoint: dict[str, Any]) -> memoryview:
    """Its bytes, such that they can be read without running code."""

    def simplified(value: Any) -> Any:
        value = apply_to_collection(value, np.generic, lambda number: number.item())
        return apply_to_collection(value, PurePath, str)

    for key in checkpoint.keys() & {"hyper_parameters", "datamodule_hyper_parameters"}:
        # save_hyperparameters also takes nets and functions, which the settings make again.
        checkpoint[key] = {
            k: v for k, v in simplified(dict(checkpoint[key])).items() if is_plain(v)
        }
    for _ in range(2):
        content = serialized(checkpoint)
        if not (unsafe := get_unsafe_globals_in_checkpoint(io.BytesIO(content))):
            return content
        checkpoint |= simplified({k: v for k, v in checkpoint.items() if k != "state_dict"})
    raise UserError(f"A checkpoint may hold only tensors and plain data, and not {unsafe}.")


def is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str, Tensor)


class SafeFiles(CheckpointIO):
    """With storage_options={"hold": frozen tensors}, a checkpoint waits in memory for `flush`."""

    def __init__(self, start: Saved | None = None) -> None:
        self.start = start
        self.held: dict[Path, dict[str, Any]] = {}
        self.written: set[Path] = set()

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
        write(path, plain(checkpoint))
        self.written.add(path)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> Any:
        is_start = self.start and Path(path) == self.start.path  # or else one of the Tuner's
        return Saved.read(Path(path)).content if is_start else read_file(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        """ModelCheckpoint's list of older files comes from a checkpoint, so it is not believed."""
        run = self.start and self.start.run
        if Path(path) in self.written or (run and run.resolve() in Path(path).resolve().parents):
            Path(path).unlink(missing_ok=True)
