"""Copy the template under a new name, for your next task."""

import importlib.metadata
import keyword
import re
import shlex
import sys
from pathlib import Path

from project import PACKAGE, TEMPLATE
from project.console import say
from project.engine.recipes import DEFAULT, recipe_names
from project.errors import require
from project.files.disk import write

ALWAYS = ("scripts/run", "scripts/setup", "scripts/test", ".github", ".gitignore", "LICENSE")
NEVER = r"__pycache__|benchmark|performance\.md|/template/|/new\.py|/copies/|test_(new|readme)"
EDITED = ("data", "nets", "tasks", "training", "starter.py")  # copied only if something needs them
TEXT_FILES = {".py", ".md", ".toml", ".yaml", ".ipynb", ""}
# Installed only with an extra, or folders that would be imported in the package's place.
RESERVED = {"onnx", "onnxruntime", "onnxscript", "optuna", "pytest", "ruff", "mypy", "hypothesis"}
RESERVED |= {"configs", "docs", "scripts", "tests", "data", "runs", "conftest", "python"}


def new(folder: Path, config: str = DEFAULT, all: bool = False) -> None:
    """Copy the template under a new name, for your next task.

    Args:
        folder: Where to put it. Its last part becomes the name of the package and the command.
        config: The recipe to start from. It comes with its relatives, and what they import.
        all: Copy every recipe, page and test.
    """
    name = folder.resolve().name
    check_name(name)
    require(config in recipe_names(), f"--config must be one of: {', '.join(recipe_names())}.")
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(is_free, f"{folder} is not an empty folder. Choose another.")

    is_starter = config == "starter" and not all
    alone = {PACKAGE / "starter.py": Path("starter.py")}
    places = alone if is_starter else chosen(config, all, name)
    extras = TEMPLATE / "scripts/copies" / ("starter" if is_starter else "package")
    places |= {source: source.relative_to(extras) for source in files(extras)}
    needed = re.search(
        r"Add (--data.root \w[\w.]*\w)", (TEMPLATE / "configs" / f"{config}.yaml").read_text()
    )
    flags = f" {needed[1]}" if needed else ""
    blanks = {"{name}": name, "{recipe}": config, "{flags}": flags}
    for source, place in places.items():
        if source.suffix not in TEXT_FILES:
            write(folder / place, source.read_bytes())
            continue
        text = source.read_text("utf-8") if is_starter else renamed(source.read_text("utf-8"), name)
        text = text.replace(f'DEFAULT = "{DEFAULT}"', f'DEFAULT = "{config}"')
        for blank in blanks if extras in source.parents else []:
            text = text.replace(blank, blanks[blank])
        text = without_foreign_sections(text, places) if source.suffix == ".md" else text
        for link, title, page in re.findall(r"(\[([^]]+)]\((\w+\.(?:md|ipynb))\))", text):
            text = text if TEMPLATE / "docs" / page in places else text.replace(link, title)
        write(folder / place, text)
        if text.startswith("#!"):
            (folder / place).chmod(0o755)
    start = "pip install -e .\n  python starter.py fit" if is_starter else f"scripts/run fit{flags}"
    say(f"Made {folder}. Next:\n  cd {shlex.quote(str(folder))}\n  {start}")


def without_foreign_sections(page: str, places: dict[Path, Path]) -> str:
    """Those that open with a recipe which the copy lacks, or with this command."""

    def applies(section: str) -> bool:
        opening = re.match(r"## .*\n\n`(?:fit --config (\w+)|\w+ new )", section)
        return not opening or TEMPLATE / "configs" / f"{opening[1]}.yaml" in places

    return "".join(filter(applies, re.split(r"(?m)^(?=## )", page)))


def files(start: Path) -> list[Path]:
    return [
        path
        for path in (start, *sorted(start.rglob("*")))
        if path.is_file() and path.name != ".DS_Store"
    ]


def chosen(recipe: str, everything: bool, name: str) -> dict[Path, Path]:
    """The template's files that the copy gets, and their places there."""
    parts = [*ALWAYS, "pyproject.toml", "configs", "docs", *["tests"] * everything]
    places = {p: name / p.relative_to(PACKAGE) for p in files(PACKAGE)}  # in a wheel, the parts too
    places |= {p: p.relative_to(TEMPLATE) for part in parts for p in files(TEMPLATE / part)}
    places = {p: to for p, to in places.items() if not re.search(NEVER, f"/{to.as_posix()}")}
    if everything:
        return places
    family = [each for each in recipe_names() if each.split("_")[0] == recipe.split("_")[0]]
    wanted = {p for p, to in places.items() if to.parts[0] not in ("configs", "docs")}
    wanted -= {p for part in EDITED for p in files(PACKAGE / part) if p.stem != "__init__"}
    wanted |= {TEMPLATE / "configs" / f"{each}.yaml" for each in family}
    waiting = [path for path in wanted if path.suffix in (".py", ".yaml")]
    while waiting:
        needed = imported_by(waiting.pop().read_text("utf-8")) - wanted
        wanted |= needed
        waiting += [path for path in needed if path.suffix == ".py"]
    for page in (TEMPLATE / "docs").glob("*.*"):  # if its examples run in the copy
        code = "".join(re.findall(r"(?s)```.*?```", text := page.read_text("utf-8")))
        recipes = set(re.findall(r"--config (\w+)\s", code)) if page.suffix == ".md" else {"photos"}
        if recipes <= set(family) and imported_by(code) <= wanted:
            wanted |= {page, *(page.parent / each for each in re.findall(r"images/\w+\.png", text))}
    return {path: place for path, place in places.items() if path in wanted}


def imported_by(text: str) -> set[Path]:
    """The package's files that this code or recipe names, with any data that lies beside them."""
    found = re.findall(rf" {PACKAGE.name}\.([\w.]+)(?: import (\w+))?", text)
    steps = [[*path.split("."), name] for path, name in found]
    stems = {"/".join(each[:length]) for each in steps for length in (1, 2)}
    return {path for stem in stems for path in PACKAGE.glob(f"{stem}.*")}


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
