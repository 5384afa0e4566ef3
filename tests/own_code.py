"""What a user might write, for recipes in the tests to name."""

import random

import torch
from PIL import Image
from torch.nn.functional import cross_entropy
from torch.utils.data import Dataset
from torchvision.transforms.functional import to_tensor

calls = []


class Shades(Dataset):
    classes = ("dark", "light")

    def __init__(self, count: int = 40, tensors: bool = False, jitter: bool = False):
        self.count, self.tensors, self.jitter = count, tensors, jitter

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        shade = 200 * (index % 2) + index + (random.randint(0, 5) if self.jitter else 0)
        image = Image.new("L", (20, 20), shade)
        return to_tensor(image) if self.tensors else image, index % 2


def in_training(image):
    calls.append("train")
    return image


def everywhere(image):
    calls.append("all")
    return image.resize((18, 18))


def parity(digit):
    return digit % 2


def broken(image):
    return image.shape


def forgetful(image):
    image.rotate(5)


class Weighted:
    """A loss that keeps its tensor on the CPU, whatever the device."""

    def __call__(self, logits, targets):
        return cross_entropy(logits, targets, torch.ones(10))
