from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer

from project.engine.protocols import Grouped
from project.errors import UserError


def make_optimizer(factory: Callable[[Any], Optimizer], task: Any) -> Optimizer:
    """For the net's groups. Weights that the task owns outside its net join the first."""
    groups: list[dict[str, Any]] = [{"params": task.net.parameters()}]
    if isinstance(task.net, Grouped):
        groups = task.net.parameter_groups()
    inside = set(task.net.parameters())
    groups[0]["params"] = [*groups[0]["params"], *(p for p in task.parameters() if p not in inside)]
    groups = [g | {"params": [p for p in g["params"] if p.requires_grad]} for g in groups]
    groups = [group for group in groups if group["params"]]
    try:
        optimizer = factory(groups[0]["params"] if len(groups) == 1 else groups)
    except ValueError as error:
        raise UserError(f"The optimizer cannot be made: {error}") from error
    for group, given in zip(optimizer.param_groups, groups, strict=False):
        group["lr"] *= given.get("share", 1)
        undecided = group.get("fused", False) is None and group.get("foreach") is None
        if undecided and not optimizer.state:
            group["fused"] = True  # one kernel for all parameters, on a CPU too
    return optimizer
