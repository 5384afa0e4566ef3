"""Image models on PyTorch Lightning. From Python, start with `fit` and `load`."""

import atexit
import gc
import importlib
import warnings
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from project.api import Run, fit, load

__all__ = ["Run", "fit", "load"]

atexit.register(gc.freeze)  # else Python looks for garbage among all of torch's objects at exit


def __getattr__(name: str) -> Any:
    # torch takes seconds to import, so it waits for the first use.
    if name in __all__:
        return getattr(import_quickly("api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def import_quickly(module: str) -> ModuleType:
    """Looking for garbage among torch's objects takes a good part of its import."""
    warnings.filterwarnings("ignore", "IProgress not found")  # our bars need no notebook widgets
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(f"{__name__}.{module}")
    finally:
        gc.freeze()  # these two count the new objects as old, without looking at each
        gc.unfreeze()
        if was_enabled:
            gc.enable()
