"""Making a task's optimizer, and knowing how far along its schedule is."""

from collections.abc import Callable
from typing import Any

from lightning import Trainer
from torch import nn
from torch.optim import Optimizer

from project.errors import UserError


def make_optimizer(factory: Callable[[Any], Optimizer], net: nn.Module) -> Optimizer:
    groups: Any = getattr(net, "parameter_groups", lambda: [{"params": net.parameters()}])()
    groups = [g | {"params": [p for p in g["params"] if p.requires_grad]} for g in groups]
    groups = [group for group in groups if group["params"]]
    try:
        optimizer = factory(groups[0]["params"] if len(groups) == 1 else groups)
    except ValueError as error:
        raise UserError(f"The optimizer cannot be made: {error}") from error
    for group in optimizer.param_groups:
        undecided = group.get("fused", False) is None and group.get("foreach") is None
        if undecided and not optimizer.state:
            group["fused"] = True  # one kernel for all parameters, on a CPU too
    optimizer.register_load_state_dict_pre_hook(keep_settings)
    return optimizer


def keep_settings(optimizer: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
    """A resume restores the momenta, but rates and the like come from today's configuration."""
    return saved | {"param_groups": optimizer.state_dict()["param_groups"]}


def training_progress(trainer: Trainer, batch_idx: int) -> float:
    """From 0 to 1, towards whichever of max_epochs and max_steps comes first."""
    epochs = trainer.current_epoch + batch_idx / trainer.num_training_batches
    # Lightning writes "no limit" as -1, which makes that share negative.
    return max(0.0, epochs / (trainer.max_epochs or -1), trainer.global_step / trainer.max_steps)
