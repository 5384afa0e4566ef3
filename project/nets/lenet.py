from torch import Tensor, nn
from torch.nn import functional as F

from project.errors import require
from project.files.decode import Size, sides
from project.nets.normalize import Normalize


class LeNet(nn.Module):
    """The net of PyTorch's CIFAR-10 tutorial, for any image size."""

    def __init__(self, num_classes: int, channels: int, image_size: Size) -> None:
        super().__init__()
        is_large = min(sides(image_size)) >= 16
        require(is_large, f"LeNet needs images of 16 px or more, not {image_size}.")
        height, width = (((side - 4) // 2 - 4) // 2 for side in sides(image_size))
        self.normalize = Normalize([0.5] * channels, [0.5] * channels)
        self.conv1 = nn.Conv2d(channels, 6, 5)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.pool = nn.MaxPool2d(2)
        self.fc1 = nn.Linear(16 * height * width, 120)
        self.fc2 = nn.Linear(120, 84)
        self.fc3 = nn.Linear(84, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        x = self.normalize(images)
        # Pooling before ReLU gives the same result as after it, with a quarter of the work.
        x = F.relu(self.pool(self.conv1(x)))  # [N, 6, 14, 14] at 32 px
        x = F.relu(self.pool(self.conv2(x)))  # [N, 16, 5, 5]
        x = F.relu(self.fc1(x.flatten(1)))
        return self.fc3(F.relu(self.fc2(x)))
