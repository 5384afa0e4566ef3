"""Recipes are YAML files: the template's own by name, or the user's by path."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import get_loader

from project import TEMPLATE
from project.errors import UserError, require
from project.files.disk import read_text

DEFAULT = "digits"


def recipe_names() -> list[str]:
    return sorted(path.stem for path in (TEMPLATE / "configs").glob("*.yaml"))


def default_for(command: Callable | None) -> str:
    """A command's file may name a DEFAULT_RECIPE of its own."""
    own = command and command.__globals__.get("DEFAULT_RECIPE")
    return own if own in recipe_names() else DEFAULT


def read_recipe(name: str) -> dict[str, Any]:
    candidates = [Path(name), TEMPLATE / "configs" / f"{name.removesuffix('.yaml')}.yaml"]
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        raise UserError(f"There is no recipe or file {name}. Recipes: {', '.join(recipe_names())}.")
    return {"name": path.stem} | read_yaml(path)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = get_loader("yaml")(read_text(path))  # unlike PyYAML's own, it knows 1e-3
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    require(isinstance(content, dict), f"{path} must hold settings, as lines of `name: value`.")
    return content


def flattened(settings: dict, prefix: str = "") -> dict[str, Any]:
    """With keys as flags spell them, such as data.root."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}".replace(".init_args", "").replace(".dict_kwargs", "")
        flat |= flattened(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return flat
