"""Image models on PyTorch Lightning. From Python, start with `fit` and `load`."""

import importlib
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from project.api import Run, audit, fit, load

__all__ = ["Run", "audit", "fit", "load"]

PACKAGE = Path(__file__).parent
# configs/ and its siblings lie beside the package in a checkout, and inside it in a wheel.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent


def __getattr__(name: str) -> Any:
    # torch takes seconds to import, so it waits for the first use.
    if name in __all__:
        warnings.filterwarnings("ignore", "IProgress not found")  # our bars need no widgets
        return getattr(importlib.import_module(f"{__name__}.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
