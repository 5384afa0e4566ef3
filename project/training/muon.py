from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Orthogonalised updates for convolutions, and Nesterov SGD for biases and linear layers.

    Args:
        lr: The learning rate of the convolutions. The others follow it.
        momentum: Of the convolutions.
        bias_ratio: The rate of biases, as a share of lr.
        linear_ratio: The rate of linear layers, as a share of lr.
        sgd_momentum: Of biases and linear layers.
        weight_decay: Pulls biases and linear layers towards zero, at lr times this per step.
    """

    def __init__(
        self,
        params: Iterable,
        lr: float = 0.15,
        momentum: float = 0.6,
        bias_ratio: float = 0.1,
        linear_ratio: float = 0.06,
        sgd_momentum: float = 0.85,
        weight_decay: float = 0.005,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "sgd_momentum": sgd_momentum}
        settings |= {"bias_ratio": bias_ratio, "linear_ratio": linear_ratio}
        settings |= {"weight_decay": weight_decay}
        if min(settings.values()) < 0:
            raise ValueError(f"{min(settings, key=settings.__getitem__)} cannot be negative.")
        super().__init__(params, settings)

    @torch.no_grad()
    def step(self, closure: Callable | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if weight.ndim == 4:
                    update = orthogonalize(self._nesterov(weight, weight.grad, group["momentum"]))
                    weight.mul_(len(weight) ** 0.5 / weight.norm().clamp(min=1e-7))
                else:
                    ratio = group["bias_ratio" if weight.ndim < 2 else "linear_ratio"]
                    pull = (weight.grad * ratio).add_(weight, alpha=group["weight_decay"])
                    update = self._nesterov(weight, pull, group["sgd_momentum"])
                weight.sub_(update.mul_(group["lr"]))  # not alpha=: in a CUDA graph lr is a tensor
        return loss

    def _nesterov(self, weight: Tensor, gradient: Tensor, momentum: float) -> Tensor:
        if "velocity" not in self.state[weight]:
            self.state[weight]["velocity"] = torch.zeros_like(weight)
        velocity = self.state[weight]["velocity"].mul_(momentum).add_(gradient)
        return gradient.add(velocity, alpha=momentum)


def orthogonalize(filters: Tensor) -> Tensor:
    """Push the singular values of the flattened filters towards 1: three Newton-Schulz steps."""
    last = filters.permute(0, 2, 3, 1)  # flattens without a copy when it is channels_last
    x = last.flatten(1) / (filters.norm() + 1e-7)  # [outputs, inputs * 9]
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.view(last.shape).permute(0, 3, 1, 2)
