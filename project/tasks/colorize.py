from collections.abc import Callable

from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from project.engine.protocols import Batch
from project.engine.tally import Scores
from project.errors import require
from project.files.inputs import tinted
from project.reports import grids
from project.tasks.task import Task


def to_grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=-3)
    return 0.299 * red + 0.587 * green + 0.114 * blue


class Colorize(Task):
    """Restores the colours of images turned grey. The net maps one channel to three."""

    monitor = "val/psnr"

    def forward(self, images: Tensor) -> Tensor:
        require(images.shape[1] == 3, "Colourisation has to learn from colour images.")
        grey = to_grey(images)
        tint = super().forward(grey).float()
        return grey + tint - to_grey(tint)  # the net adds colour, but never changes the brightness

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images, _ = batch
        return self.criterion(self(images), images)

    def infer(self, images: Tensor) -> Tensor:
        return self(images).clamp(0, 1)

    def score(self, batch: Batch) -> Scores:
        colours = self.infer(batch.images)
        error = (colours - batch.images).square().mean((1, 2, 3))
        return {"loss": self.criterion(colours, batch.images), "error": error}

    def metrics(self, scores: Scores) -> dict[str, Tensor]:
        # Over all pixels at once. A mean over images would be ruled by those that are nearly grey.
        return {"loss": scores["loss"].mean(), "psnr": -10 * scores["error"].mean().log10()}

    def interpret(self, output: Tensor, original: Callable[[], Image.Image]) -> Image.Image:
        """The original's detail at full size, with the predicted colours laid over it."""
        return tinted(original(), output - to_grey(output))

    def draw_samples(self, batch: Batch) -> Figure:
        true = batch.images[:10]
        predicted = self.infer(true.to(self.device)).cpu()
        rows = {"grey": to_grey(true), "predicted": predicted, "true": true}
        return grids.labelled_rows(rows, "Colours restored to training images")
