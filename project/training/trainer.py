"""The one place where a Trainer is made."""

import contextlib
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.model_helpers import is_overridden

from project.console import say
from project.data.transforms import as_list
from project.errors import UserError, first_line, require
from project.training import hardware
from project.training.cuda_graphs import GraphStrategy

STEP_HOOKS = ("on_train_batch_", "on_before_", "on_after_")


class NoProfiler(PassThroughProfiler):
    """Lightning's own does nothing too, but builds fifty generators a step to do it."""

    def profile(self, action_name: str) -> Any:
        return contextlib.nullcontext()


def skip_idle_hooks(callback: Callback) -> None:
    """Calling every empty hook on every step slows a small net. Lightning skips a None."""
    for hook in vars(Callback):
        if hook.startswith(STEP_HOOKS) and not is_overridden(hook, callback):
            setattr(callback, hook, None)


def is_one_process(flags: dict[str, Any]) -> bool:
    devices = flags["devices"]
    count = len(devices) if isinstance(devices, list) else devices
    return count in (1, "1") and flags["num_nodes"] == 1


def make_trainer(
    flags: dict[str, Any],
    callbacks: list[Callback],
    logger: Logger | bool,
    files: CheckpointIO | None = None,
    cuda_graph: bool = False,
) -> Trainer:
    """`flags` are the user's Trainer arguments. Those left at None get this template's defaults."""
    device = hardware.device_type(flags.get("accelerator", "auto"))
    defaults: dict[str, Any] = {"precision": hardware.best_precision(device), "logger": logger}
    defaults |= {"num_sanity_val_steps": 0, "benchmark": not flags.get("deterministic")}
    defaults |= {"profiler": NoProfiler()}
    options = defaults | {name: value for name, value in flags.items() if value is not None}
    for callback in callbacks:
        skip_idle_hooks(callback)
    callbacks = callbacks + as_list(flags.get("callbacks"))
    options |= {
        "callbacks": callbacks,
        "logger": logger if options["logger"] is True else options["logger"],
        "plugins": as_list(files) + as_list(flags.get("plugins")),
        "enable_checkpointing": any(isinstance(each, Checkpoint) for each in callbacks),
        "enable_progress_bar": any(isinstance(each, ProgressBar) for each in callbacks),
        "enable_model_summary": False,
        "enable_autolog_hparams": False,
        "use_distributed_sampler": False,  # the data shards itself, without padding
    }
    if cuda_graph:
        if is_one_process(flags) and options.get("strategy", "auto") == "auto":
            index = flags["devices"][0] if isinstance(flags["devices"], list) else 0
            options["strategy"] = GraphStrategy(f"cuda:{index}" if device == "cuda" else device)
        else:
            say("Training without CUDA graphs: they need --trainer.devices 1 and no strategy.")
    require(not flags.get("barebones"), "--trainer.barebones would turn off saving and logging.")
    try:
        trainer = Trainer(**options)
    except (ValueError, RuntimeError, ImportError, MisconfigurationException) as error:
        raise UserError(f"The Trainer refuses its settings: {first_line(error)}") from error
    require(
        isinstance(trainer.strategy, SingleDeviceStrategy)
        or (type(trainer.strategy) is DDPStrategy and trainer.strategy._start_method == "popen"),
        "Several devices need --trainer.strategy ddp, started from a command or a script.",
    )
    require(
        trainer.precision in ("32-true", "bf16-mixed", "16-mixed"),
        f"Precision {trainer.precision} is not supported. Use 32, bf16-mixed or 16-mixed.",
    )
    hardware.keep_freed_memory()
    if device == "cuda":
        torch.set_float32_matmul_precision("high")
    return trainer
