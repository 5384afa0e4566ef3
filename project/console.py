"""Everything that is printed. With several processes, only the first one speaks."""

import builtins
import importlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

from lightning_utilities.core.rank_zero import rank_zero_only
from rich.cells import cell_len
from tqdm import tqdm

from project import PACKAGE, TEMPLATE
from project.errors import UserError


def is_first_process() -> bool:
    return getattr(rank_zero_only, "rank", 0) == 0


def say(text: str = "") -> None:
    if is_first_process():
        print(text, flush=True)


def say_table(rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Print aligned columns: the first `left` of them to the left, the others to the right."""
    cells = [[f"{c:.4f}" if isinstance(c, float) else str(c) for c in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for width, cell in zip(widths, row, strict=True)]
        say("  ".join(c + gaps[i] if i < left else gaps[i] + c for i, c in enumerate(row)).rstrip())


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    """A bar for terminals and notebooks. It leaves no trace, and stays out of log files."""
    watched = sys.stdout.isatty() or hasattr(builtins, "__IPYTHON__")
    hidden = not (watched and total and is_first_process())
    style = {"leave": False, "dynamic_ncols": True, "file": sys.stdout, "disable": hidden}
    return tqdm(desc=description, total=total, unit=unit, initial=initial, **style)


def short(path: Path) -> str:
    """The path as the user would type it."""
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def shell_line(*arguments: str | Path, tool: str = PACKAGE.name) -> str:
    """A command that can be pasted, whether or not this environment is on PATH."""
    installed = shutil.which(tool, path=sysconfig.get_path("scripts"))
    if installed is None:
        start = [short(Path(sys.executable)), "-m", tool]
    else:
        start = [tool if shutil.which(tool) == installed else short(Path(installed))]
    words = start + [short(word) if isinstance(word, Path) else word for word in arguments]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        # By the packages' own names: this project is not on PyPI.
        settings = tomllib.loads((TEMPLATE / "pyproject.toml").read_text("utf-8"))
        extras = next(s for s in settings.values() if "optional-dependencies" in s)
        install = shell_line("install", *extras["optional-dependencies"][extra], tool="pip")
        raise UserError(f"This command needs {module}. Install it with:\n  {install}") from error
