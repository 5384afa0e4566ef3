"""Drawing a fit's pictures, and sending any picture to both report/ and TensorBoard."""

import contextlib
import io
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import nn

from project.console import say
from project.errors import first_line
from project.files import write
from project.reports import curves, style
from project.training.folder import tensorboard_writers
from project.training.history import History


def publish(figures: dict[str, Figure], folder: Path, writers: list[Any], step: int) -> None:
    for name, figure in figures.items():
        publish_png(name, style.to_png(figure), folder, writers, step)


def publish_png(name: str, png: bytes, folder: Path, writers: list[Any], step: int) -> None:
    write(folder / "report" / f"{name}.png", png)
    width, height = Image.open(io.BytesIO(png)).size
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
    for writer in writers:
        writer._get_file_writer().add_summary(
            Summary(value=[Summary.Value(tag=name, image=image)]), step
        )


@contextlib.contextmanager
def evaluating(task: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in task.modules()]
    task.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


class FitPictures(Callback):
    REDRAW_SECONDS = 60

    def __init__(self, history: History, data: Any) -> None:
        self.history, self.data = history, data
        self.drawn_at, self.drawn_step = time.monotonic(), -1

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        if time.monotonic() - self.drawn_at > self.REDRAW_SECONDS:
            self._draw(trainer, task)

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        self._draw(trainer, task)

    def _draw(self, trainer: Trainer, task: Any) -> None:
        if (
            not (trainer.is_global_zero and self.history.rows)
            or self.drawn_step == trainer.global_step
        ):
            return
        writers, batch = tensorboard_writers(trainer), self.data.sample("train", 24)
        with evaluating(task), style.applied():
            figures = curves.draw_all(self.history.rows, self.history.curve, task.monitor)
            if batch.images.ndim == 4:
                figures["samples"] = task.draw_samples(batch)
            publish(figures, self.history.folder.path, writers, trainer.global_step)
            if self.drawn_step < 0:
                add_graph(writers, task, batch.images[:1].to(task.device))
        self.drawn_at, self.drawn_step = time.monotonic(), trainer.global_step


def add_graph(writers: list[Any], task: Any, image: torch.Tensor) -> None:
    inputs: list[Any] = []  # a task may change the image before its net gets it
    with task.net.register_forward_pre_hook(lambda net, arguments: inputs.append(arguments)):
        task(image)
    for writer in writers:
        try:
            with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
                writer.add_graph(task.net, inputs[0], use_strict_trace=False)
        except Exception as error:  # a net that cannot be traced has still been trained
            say(f"TensorBoard gets no graph of this net: {first_line(error)}")
