"""The one place where a Trainer is made."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from project.console import say
from project.engine import hardware
from project.engine.job import Job
from project.engine.protocols import ImageTask
from project.engine.saved import SafeFiles
from project.errors import UserError, first_line, require
from project.files.transforms import as_list


def is_one_process(flags: dict[str, Any]) -> bool:
    devices = flags["devices"]
    if devices == "auto":
        devices = max(1, torch.cuda.device_count())
    count = len(devices) if isinstance(devices, list) else devices
    return count in (1, "1") and flags["num_nodes"] == 1


def require_one_process(job: Job, what: str) -> None:
    require(is_one_process(job.flags), f"{what} runs on one device. Set --trainer.devices 1.")


def make_trainer(
    job: Job, callbacks: list[Callback], logger: Logger | bool, files: Any = None, **changes: Any
) -> Trainer:
    """The user's Trainer arguments that are left at None get this template's defaults."""
    flags, is_ours = job.flags | changes, isinstance(job.task, ImageTask)
    device = hardware.device_type(flags.get("accelerator", "auto"))
    options: dict[str, Any] = {"logger": logger}
    if is_ours:  # the user's own module gets Lightning's defaults, and so its results
        options |= {"precision": hardware.best_precision(device), "num_sanity_val_steps": 0}
        options |= {"benchmark": not flags.get("deterministic")}
        options |= {"num_sanity_val_steps": 1} if job.options.monitor not in (None, "last") else {}
        job.task.care.monitor = job.options.monitor
        callbacks = [job.task.care, *callbacks]
        hardware.tune(device)
    options |= {name: value for name, value in flags.items() if value is not None}
    callbacks = callbacks + as_list(flags.get("callbacks"))
    options |= {
        "callbacks": callbacks,
        "logger": logger if options["logger"] is True else options["logger"],
        "plugins": [files or SafeFiles(job.saved), *as_list(flags.get("plugins"))],
        "enable_checkpointing": any(isinstance(each, Checkpoint) for each in callbacks),
        "enable_progress_bar": any(isinstance(each, ProgressBar) for each in callbacks),
        "enable_model_summary": False,
        "enable_autolog_hparams": False,
    }
    if files and job.options.cuda_graph:  # only a fit brings its own
        if is_one_process(flags) and options.get("strategy", "auto") == "auto":
            from project.engine.cuda_graphs import GraphStrategy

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
        trainer.precision in ("32-true", "bf16-mixed", "16-mixed") or not is_ours,
        f"Precision {trainer.precision} is not supported. Use 32, bf16-mixed or 16-mixed.",
    )
    return trainer


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide tips, adverts, and warnings that one library gives about another."""
    levels = {"lightning.pytorch": logging.WARNING, "lightning.fabric": logging.WARNING}
    levels |= {"huggingface_hub": logging.ERROR}
    asked_for = ("profilers", "callbacks.model_summary", "callbacks.early_stopping")
    levels |= {f"lightning.pytorch.{name}": logging.INFO for name in asked_for}
    before = {name: logging.getLogger(name).level for name in levels}
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        for category in (FutureWarning, DeprecationWarning):
            warnings.filterwarnings("ignore", category=category, module="lightning|torch|copyreg")
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        try:
            yield
        except SystemExit as stop:  # on Ctrl-C Lightning exits with 1, and ignores the next
            if not isinstance(stop.__context__, KeyboardInterrupt):
                raise
            signal.signal(signal.SIGINT, on_ctrl_c)
            raise KeyboardInterrupt from None
        finally:
            for name, level in before.items():
                logging.getLogger(name).setLevel(level)
