"""Copy the template under a new name, for your next task."""

import importlib.metadata
import keyword
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from project.config.recipes import DEFAULT, recipe_names
from project.console import say
from project.errors import require
from project.files import PACKAGE, TEMPLATE, write

COPIED = (
    "configs",
    "docs",
    "scripts",
    "tests",
    ".github",
    ".gitignore",
    "LICENSE",
    "pyproject.toml",
)
LEFT_OUT = re.compile(
    r"__pycache__|benchmark|performance\.md|/template/|/new\.py|test_new\.py|test_readme\.py|\.DS_Store"
)
TEXT_FILES = {".py", ".md", ".toml", ".yaml", ".ipynb", ""}
# Installed only with an extra, or folders that would be imported in the package's place.
RESERVED = {"onnx", "onnxruntime", "onnxscript", "optuna", "pytest", "ruff", "mypy", "hypothesis"}
RESERVED |= {"configs", "docs", "scripts", "tests", "data", "runs", "conftest", "python"}

README = """# {name}

Image models on PyTorch Lightning. The default recipe is `configs/{recipe}.yaml`.

```bash
scripts/run fit{flags}
scripts/run predict --input FOLDER
scripts/test
```

The first call installs everything into `.venv`. On Windows or Colab, run `pip install -e .`, and
then use `{name}` in place of `scripts/run`.

The code is in `{name}/`. [docs/architecture.md](docs/architecture.md) is the map, and
[docs/extending.md](docs/extending.md) shows how to add a net, a data set or a task.
"""


def new(folder: Path, config: str = DEFAULT) -> None:
    """Copy the template under a new name, for your next task.

    Args:
        folder: Where to put it. Its last part becomes the name of the package and the command.
        config: The recipe to make the default.
    """
    name = folder.resolve().name
    check_name(name)
    require(config in recipe_names(), f"--config must be one of: {', '.join(recipe_names())}.")
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(is_free, f"{folder} is not an empty folder. Choose another.")

    for source, place in files(name):
        if source.suffix not in TEXT_FILES:
            write(folder / place, source.read_bytes())
            continue
        text = renamed(source.read_text("utf-8"), name)
        write(folder / place, text.replace(f'DEFAULT = "{DEFAULT}"', f'DEFAULT = "{config}"'))
        if text.startswith("#!"):
            (folder / place).chmod(0o755)
    flags = " --data.root FOLDER" if config.startswith("photos") else ""
    write(folder / "README.md", README.format(name=name, recipe=config, flags=flags))
    say(f"Made {folder}. Next:\n  cd {shlex.quote(str(folder))}\n  scripts/run fit{flags}")


def check_name(name: str) -> None:
    require(
        re.fullmatch(r"[a-z](\w{0,22}[a-z0-9])?", name, re.ASCII)
        and name.islower()
        and not keyword.iskeyword(name),
        f"{name} cannot name a package. Use up to 24 small letters, digits and _: bird_songs.",
    )
    installed = importlib.metadata.packages_distributions()
    distributions = {
        each.lower().replace("-", "_") for owners in installed.values() for each in owners
    }
    taken = {*sys.stdlib_module_names, *installed, *distributions, *RESERVED} - {PACKAGE.name}
    require(
        name not in taken, f"The name {name} would hide a module that Python needs. Choose another."
    )


def files(name: str) -> Iterator[tuple[Path, Path]]:
    """Each of the template's files, and its place in the copy."""
    for start, target in [(PACKAGE, name), *((TEMPLATE / part, part) for part in COPIED)]:
        for source in [start, *sorted(start.rglob("*"))]:
            inner = source.relative_to(start)
            if source.is_file() and not LEFT_OUT.search(f"/{inner.as_posix()}"):
                yield source, target / inner


def renamed(text: str, name: str) -> str:
    """Changes the word where it is code, a path or a command, and leaves it alone in prose."""
    old, commands = (
        PACKAGE.name,
        "|".join(path.stem for path in (PACKAGE / "commands").glob("*.py")),
    )
    patterns = [
        rf"(?<!\[)\b{old}(?=\.\w|/)",  # but not pyproject.toml's own [tables]
        rf"(?:(?<=import )|(?<=from )|(?<=-m )|(?<=bin/)){old}\b",
        rf"(?<=[\"`]){old}(?=[\"`]| ->)",
        rf"(?:^|(?<=[`!])){old}(?= (?:{commands}|=|--help)(?!\w))",
    ]
    return re.sub("|".join(patterns), name, text, flags=re.MULTILINE)
