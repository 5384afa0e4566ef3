"""Replays the whole training step as one CUDA graph, so that a small net never waits for Python."""

import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from project.console import say
from project.errors import first_line

Outputs = Any  # a loss, or a dict with one
BYPASSED_HOOKS = ("on_before_backward", "on_after_backward", "on_before_optimizer_step")


class CudaGraphs:
    """The only calls into CUDA. Tests on a CPU put a stand-in here."""

    def available(self, device: torch.device) -> bool:
        return device.type == "cuda"

    def warm_up(self, step: Callable[[], Outputs]) -> Outputs:
        """Also finds out whether the step can be captured: a capture that fails can harm CUDA."""
        side = torch.cuda.Stream()  # PyTorch wants the steps before a capture off the main stream
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side), warnings.catch_warnings(record=True, action="always") as seen:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(side)
        self.waits = any("called a synchronizing" in str(each.message) for each in seen)
        return outputs

    def capture(self, step: Callable[[], Outputs]) -> tuple[Callable[[], None], Outputs]:
        """Record the step without running it. Each replay then refills the same outputs."""
        if self.waits:
            raise RuntimeError("the step waits for the GPU, as .item() does")
        graph = torch.cuda.CUDAGraph()
        with (
            torch.cuda.stream(torch.cuda.current_stream()),  # back to this one, even on failure
            torch.cuda.graph(graph, capture_error_mode="thread_local"),
        ):
            outputs = step()
        return graph.replay, outputs


class GraphStrategy(SingleDeviceStrategy):
    """Does forward, backward and the update all inside `training_step`."""

    WARM_UP_STEPS = 3  # they are real steps, so they do not change the result
    graphs = CudaGraphs()

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.active = self.failed = False
        self.seen: Counter[tuple] = Counter()
        self.captured: dict[tuple, tuple[list, Callable[[], None], Outputs]] = {}

    @property
    def task(self) -> Any:
        return self.lightning_module

    def setup(self, trainer: Any) -> None:
        super().setup(trainer)
        if reason := self._obstacle(trainer):
            say(f"Training without CUDA graphs: {reason}.")
            return
        self.active = True
        groups = self.optimizers[0].param_groups
        self.rates = [torch.zeros((), device=self.root_device) for _ in groups]
        for group in groups:
            if "capturable" in group:
                group["capturable"] = self.root_device.type == "cuda"

    def _obstacle(self, trainer: Any) -> str | None:
        hooked = [self.task, *trainer.callbacks]
        obstacles = {
            "they need an NVIDIA GPU": not self.graphs.available(self.root_device),
            "fp16 has to check its gradients on every step": trainer.precision == "16-mixed",
            "gradients are accumulated": trainer.accumulate_grad_batches > 1,
            "gradients are clipped": trainer.gradient_clip_val,
            "the task runs its own optimizers": not self.task.automatic_optimization
            or any(
                is_overridden(hook, self.task)
                for hook in ("backward", "configure_gradient_clipping")
            ),
            "a hook wants to see the gradients": any(
                is_overridden(hook, owner) for hook in BYPASSED_HOOKS for owner in hooked
            ),
        }
        return next((reason for reason, applies in obstacles.items() if applies), None)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        if not self.active:
            return super().training_step(*args, **kwargs)
        # A graph reads the rates from tensors. Checkpoints and logs still get plain numbers.
        groups = self.optimizers[0].param_groups
        plain_rates = [group["lr"] for group in groups]
        for group, rate in zip(groups, self.rates, strict=True):
            group["lr"] = rate.fill_(group["lr"])
        try:
            return self._replay(*args)
        finally:
            for group, plain in zip(groups, plain_rates, strict=True):
                group["lr"] = plain

    def _replay(self, batch: Any, *index: int) -> Outputs:
        leaves = tree_leaves(batch)  # a shorter batch gets its own graph
        shape = tuple(leaf.shape if torch.is_tensor(leaf) else None for leaf in leaves)
        self.seen[shape] += 1
        if self.seen[shape] <= self.WARM_UP_STEPS:
            return self.graphs.warm_up(lambda: self._whole_step(batch, *index))
        if self.seen[shape] == self.WARM_UP_STEPS + 1 and not self.failed:
            self._capture(shape, tree_map_only(Tensor, Tensor.clone, batch), *index)
        if shape not in self.captured:
            return self._whole_step(batch, *index)
        buffers, replay, outputs = self.captured[shape]
        for buffer, tensor in zip(buffers, leaves, strict=True):
            buffer.copy_(tensor)
        replay()
        return tree_map_only(Tensor, Tensor.clone, outputs)

    def _capture(self, shape: tuple, static: Any, *index: int) -> None:
        try:
            if any(key.startswith("training_step.") for key in self.task.trainer._results):
                raise RuntimeError("a replay would skip the self.log in training_step")
            if None in shape:
                raise RuntimeError("a batch holds more than tensors")
            replay, outputs = self.graphs.capture(lambda: self._whole_step(static, *index))
            self.captured[shape] = tree_leaves(static), replay, outputs
        except RuntimeError as error:
            self.failed = True
            say(f"Training without CUDA graphs: {first_line(error.__context__ or error)}")

    def _whole_step(self, *arguments: Any) -> Outputs:
        outputs: Any = super().training_step(*arguments)
        self.optimizers[0].zero_grad()
        (outputs if isinstance(outputs, Tensor) else outputs["loss"]).backward()
        self.optimizers[0].step()
        return tree_map_only(Tensor, Tensor.detach, outputs)

    def backward(self, closure_loss: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return closure_loss if self.active else super().backward(closure_loss, *args, **kwargs)

    def optimizer_step(self, optimizer: Any, closure: Callable, *args: Any, **kwargs: Any) -> Any:
        if self.active:
            return closure()
        return super().optimizer_step(optimizer, closure, *args, **kwargs)
