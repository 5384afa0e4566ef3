"""How a score differs from its run's plain one, whose results it must not replace."""

import re
import zlib
from pathlib import Path
from typing import Any

from lightning import Trainer

from project.console import say
from project.engine import fingerprints, runs
from project.engine.job import Job
from project.engine.loaders import fingerprint_of
from project.engine.protocols import ImageSource
from project.engine.recipes import flattened
from project.engine.saved import Saved
from project.engine.stored import relocated
from project.errors import require

BEARS_ON_SCORES = r"tta|model\.|net\.|data\.(?!batch_size|num_workers|encoding|keep_split|nested)"
BEARS_ON_SCORES += r"|trainer\.(limit_(val|test)|fast_dev_run|overfit|precision)"


def departures(config: dict[str, Any], saved: Saved, users_keys: set[str]) -> dict[str, Any]:
    """The settings that bear on a score, where the user's differ from the checkpoint's."""
    now, stored = flattened(config), flattened(relocated(saved))
    prefixes = tuple(f"{key}." for key in users_keys)
    named = sorted(key for key in now if f"{key}.".startswith(prefixes))
    changed = {key: now[key] for key in named if (stored.get(key) or None) != (now[key] or None)}
    weights = Path(changed.pop("net.weights", None) or "").name
    is_stored = weights in ("", Path(stored.get("net.weights") or "").name)
    require(is_stored, "A checkpoint has its own weights. --net.weights is for a new run.")
    return {key: value for key, value in changed.items() if re.match(BEARS_ON_SCORES, key)}


def of_score(job: Job, trainer: Trainer, split: str) -> dict[str, Any]:
    """Those departures, and any other checkpoint or images."""
    conditions, is_ours = dict(job.measured_on), isinstance(job.data, ImageSource)
    if "data" in conditions and is_ours:  # given from Python, so it is known by its content alone
        images = job.data.images("test")
        conditions["data"] = fingerprints.listing(images) + fingerprints.content(images)
    elif "data" in conditions:
        conditions["data"] = fingerprint_of(trainer.test_loop._data_source)
    if job.saved and not runs.stands_for_its_run(job.saved):
        conditions["checkpoint"] = job.saved.path.stem
    if split == "val" and job.saved:
        source = trainer.validate_loop._data_source
        now = job.data.fingerprint() if is_ours else fingerprint_of(source)
        if job.changes(now):
            say("The data or its split has changed: the model may have trained on these images.")
            conditions["changed_data"] = now.get("val", "") + now["val_pixels"]
    return conditions


def label_for(conditions: dict[str, Any]) -> str:
    """A short name that is the same for the same conditions, such as tta or input_3fa2c1."""
    words = [v if key == "checkpoint" else key.split(".")[-1] for key, v in conditions.items()]
    details = [(key, v) for key, v in conditions.items() if key != "checkpoint" and v is not True]
    digest = [f"{zlib.crc32(repr(details).encode()):08x}"] if details else []
    return "_".join([re.sub(r"\W", "_", "_".join(words))[:60], *digest])
