import math

from torch import nn

from project.errors import require
from project.files.decode import Size, sides


class MLP(nn.Sequential):
    """Two hidden layers on the flattened pixels.

    Args:
        width: Units in each hidden layer.
    """

    def __init__(
        self, num_classes: int, channels: int, image_size: Size, width: int = 1000
    ) -> None:
        require(width > 0, f"--net.width must be 1 or more, not {width}.")
        super().__init__(
            nn.Flatten(),
            nn.Linear(channels * math.prod(sides(image_size)), width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, num_classes),
        )
