"""The configuration inside a checkpoint. It may come from a stranger, so it is checked first."""

import copy
import os
import pkgutil
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from lightning_utilities import apply_to_collection

from project.errors import require
from project.files import PACKAGE
from project.training import hardware
from project.training.options import Options
from project.training.saved import Saved

TRUSTED = (
    *(f"{PACKAGE.name}.{part}." for part in ("nets", "tasks", "data", "training.muon")),
    *("torch.nn.", "torch.optim.", "torchvision.transforms."),
    *("lightning.pytorch.callbacks.", "lightning.pytorch.loggers."),
)
# Settings of our own classes that are typed as text or paths, and so are never imported.
TEXT = re.compile(
    r"name|monitor|net\.init_args\.(backbone|weights)"
    r"|data\.init_args\.(root|val_root|labels|label_names|label_column|group_column|classes)"
)
PARTS = ("data", "net", "model", "optimizer", "trainer")
SETTINGS = {*PARTS, "seed_everything", *(field.name for field in fields(Options))}
HARDWARE = ("accelerator", "devices", "num_nodes", "strategy", "precision", "sync_batchnorm")


def stored_config(saved: Saved, user_layers: list[dict], flags: list[str], resuming: bool) -> dict:
    """The first layer of settings, under the user's files and flags."""
    config = {k: v for k, v in copy.deepcopy(saved.content["config"]).items() if k in SETTINGS}
    origin = saved.content["origin"]
    trainer, run = config["trainer"], saved.run or Path("runs")
    in_cluster = {"WORLD_SIZE", "SLURM_NTASKS"} & os.environ.keys()
    same_hardware = origin["machine"] == hardware.describe_machine()
    if not (resuming and same_hardware and (trainer["num_nodes"] == 1 or in_cluster)):
        for name in HARDWARE:
            if name != "precision" or not same_hardware:
                trainer.pop(name, None)
    config["trainer"] = portable(trainer, run)
    config["name"] = re.sub(r"[^\w-]", "_", str(config.get("name")))

    config = apply_to_collection(config, str, moved, origin)
    named_by_user = {text for _, text in strings(user_layers)} | {*flags, str(run)}
    for key, text in strings(config):
        require(
            text in named_by_user or is_harmless(key, text),
            f"{saved.path} names {text}, which is code from outside the template. If you trust it, "
            f"add the run's own configuration: --config {run / 'config.yaml'}",
        )
    return config


def is_harmless(key: str, text: str) -> bool:
    """Judged as a string, because jsonargparse imports first and checks types afterwards."""
    if key in PARTS or "?" in key:
        return False  # as text, a part would name a file or a class
    is_word = re.fullmatch(r"[\w:-]*|[\w-]+(/[\w-]+)+|[\d.e+-]+|torch\.(b?float|u?int)\d+", text)
    if TEXT.fullmatch(key) or (is_word and not key.endswith("class_path")):
        return True
    if not (text.startswith(TRUSTED) and all(map(str.isidentifier, text.split(".")))):
        return False
    try:
        named = pkgutil.resolve_name(text)
    except (ImportError, AttributeError):
        return False
    # A trusted module also holds whatever it imports, so ask where the thing really lives.
    home = f"{getattr(named, '__module__', '')}."
    is_pure = home.startswith(("torchvision.", "torch.nn.functional.")) or ".schedules." in home
    return home.startswith(TRUSTED) and (isinstance(named, type) or is_pure)


def portable(trainer: dict[str, Any], run: Path) -> dict[str, Any]:
    """A checkpoint never decides where files are written."""
    dropped = ("default_root_dir", "profiler", "plugins", "model_registry")
    return {name: without_places(v, run) for name, v in trainer.items() if name not in dropped}


def without_places(value: Any, run: Path) -> Any:
    """Callbacks and loggers write into the run's folder, whatever the checkpoint says."""
    if isinstance(value, list):
        return [without_places(item, run) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: str(run) if key.endswith(("save_dir", "dirpath")) else without_places(item, run)
        for key, item in value.items()
        if key.endswith(("save_dir", "dirpath", "class_path"))
        or not re.search(r"dir|path|file|uri|location|name$|version|kwargs", key)
    }


def moved(text: str, origin: dict[str, str]) -> str:
    """Follows a project that was renamed, or that moved together with its data."""
    if text.startswith(f"{origin['package']}.") and text.count(".") > 2:
        return PACKAGE.name + text.removeprefix(origin["package"])
    if Path(text).is_relative_to(origin["cwd"]) and not os.path.exists(text):
        return str(Path(text).relative_to(origin["cwd"]).absolute())
    return text


def strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            step = name if str(name).isidentifier() else "?"  # "logger.save_dir" would slip past
            yield from strings(item, f"{key}.{step}".lstrip("."))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings(item, key)
    elif isinstance(value, str):
        yield key, value


def names_outside_code(config: dict[str, Any]) -> bool:
    """Whether a checkpoint with these settings will need its config.yaml to be named."""
    trainer = portable(config["trainer"], Path("runs"))
    return not all(is_harmless(*found) for found in strings(config | {"trainer": trainer}))
