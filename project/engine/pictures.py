"""Drawing a fit's pictures, and sending any picture to both report/ and TensorBoard."""

import contextlib
import io
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary

from project.console import say
from project.engine.folder import tensorboard_writers
from project.engine.history import History, Late
from project.engine.nets import evaluating, training_sample
from project.engine.protocols import ImageTask
from project.errors import first_line
from project.files.disk import suppress_if_in_use, write
from project.reports import curves, style


def publish(figures: dict[str, Figure], folder: Path, writers: list[Any], step: int) -> None:
    for name, figure in figures.items():
        publish_png(name, style.to_png(figure), folder, writers, step)


def publish_png(name: str, png: bytes, folder: Path, writers: list[Any], step: int) -> None:
    with suppress_if_in_use():
        write(folder / "report" / f"{name}.png", png)
    show_png(name, png, writers, step)


def show_png(name: str, png: bytes, writers: list[Any], step: int) -> None:
    width, height = Image.open(io.BytesIO(png)).size
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
    for writer in writers:
        writer._get_file_writer().add_summary(
            Summary(value=[Summary.Value(tag=name, image=image)]), step
        )


class FitPictures(Late):
    REDRAW_SECONDS = 60

    def __init__(self, history: History) -> None:
        self.history = history
        self.drawn_at, self.drawn_step = time.monotonic(), -1

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        if time.monotonic() - self.drawn_at > self.REDRAW_SECONDS:
            self._draw(trainer, task)

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        self._draw(trainer, task)

    def _draw(self, trainer: Trainer, task: Any) -> None:
        history, step = self.history, trainer.fit_loop.epoch_loop._batches_that_stepped
        if not (trainer.is_global_zero and history.rows) or self.drawn_step == step:
            return
        writers, names = tensorboard_writers(trainer), {n: 0.0 for row in history.rows for n in row}
        with evaluating(task), style.applied():
            columns = history.main_names(names)
            best = history.best["epoch"] if history.best and history.ranking.monitor else None
            figures = curves.draw_all(
                history.rows, history.means.curve, columns, history.validated, best
            )
            if isinstance(task, ImageTask) and task.spec.shape:
                batch = training_sample(trainer, 24, augmented=True)
                figures |= {"samples": task.draw_samples(batch)} if batch.images.ndim == 4 else {}
                if self.drawn_step < 0:
                    add_graph(writers, task, batch.images[:1].to(trainer.strategy.root_device))
            publish(figures, history.folder.path, writers, step)
        self.drawn_at, self.drawn_step = time.monotonic(), step


def add_graph(writers: list[Any], task: Any, image: torch.Tensor) -> None:
    inputs: list[Any] = []  # a task may change the image before its net gets it
    for writer in writers:
        try:
            with task.net.register_forward_pre_hook(lambda net, given: inputs.append(given)):
                task(image)
            with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
                # Traced here, or TensorBoard would do it three times to check itself.
                traced = torch.jit.trace(task.net, inputs[0], check_trace=False, strict=False)
                writer.add_graph(traced, inputs[0])
        except Exception as error:  # a net that cannot be traced has still been trained
            say(f"TensorBoard gets no graph of this net: {first_line(error)}")
