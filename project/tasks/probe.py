from typing import Any

from torch import nn

from project.errors import UserError
from project.nets.backbone import Backbone
from project.tasks.classify import Classify


class Probe(Classify):
    """Classification that trains only the head of a Backbone."""

    def __init__(self, net: nn.Module, **kwargs: Any) -> None:
        if not isinstance(net, Backbone):
            raise UserError("Probe needs a Backbone. For other nets, add --model Classify.")
        net.frozen = True
        net.body.requires_grad_(False)
        super().__init__(net, **kwargs)
