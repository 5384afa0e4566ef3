"""A backbone's weights from a local file: all of them, or an error."""

import sys
from pathlib import Path
from typing import Any

from project.errors import UserError, require


def load_body(body: Any, path: Path, name: str) -> None:
    from timm.models import load_state_dict

    path = path / "checkpoints" / "best.ckpt" if path.is_dir() else path
    require(path.is_file(), f"--net.weights: there is no file {path}.")
    complaint = f"{path} does not hold weights for {name}"
    try:
        weights = load_state_dict(str(path))
        ours = {k.removeprefix("net.body."): v for k, v in weights.items() if "net.body." in k}
        weights = ours or weights
        # timm's filter renames other libraries' keys, and fits positions to the image size.
        adapt = vars(sys.modules[type(body).__module__]).get("checkpoint_filter_fn")
        missing, extra = body.load_state_dict(adapt(weights, body) if adapt else weights, False)
    except Exception as error:
        raise UserError(f"{complaint}: {' '.join(str(error).split())[:200]}") from error
    head = body.pretrained_cfg.get("classifier") or ()
    unmatched = missing + [key for key in extra if not key.startswith(head)]
    require(not unmatched, f"{complaint}: {len(unmatched)} keys do not match, as {unmatched[:3]}.")
