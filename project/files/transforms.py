"""The user's own per-sample callables: the slow path, taken only when a recipe names one."""

import random
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_leaves

from project.errors import require

Transform = list[Callable] | Callable | None


def as_list(given: Any) -> list[Any]:
    """For settings that take one thing, several, or None."""
    return list(given) if isinstance(given, list | tuple) else [given] if given else []


def name_of(transform: Callable) -> str:
    return getattr(transform, "__name__", type(transform).__name__)


def apply(transforms: Sequence[Callable], value: Any) -> Any:
    for transform in transforms:
        try:
            value = transform(value)
        except Exception as error:
            error.add_note(f"The transform {name_of(transform)} failed on {type(value).__name__}.")
            raise
        require(value is not None, f"The transform {name_of(transform)} returns nothing.")
    return value


def load_samples(source: Any, transforms: list[Callable], ids: Tensor, seed: int) -> Tensor:
    """A batch [N, channels, height, width], made one image at a time."""
    with seeded(seed):
        samples = [apply(transforms, one_image(source, row)) for row in ids.tolist()]
    origin = f"The transform {name_of(transforms[-1])}" if transforms else "The Dataset"
    tensors = [to_tensor(sample, origin) for sample in samples]
    require(
        len({tensor.shape for tensor in tensors}) == 1,
        f"{origin} gives images of different shapes. Resize them, or set --data.image_size.",
    )
    return torch.stack(tensors)


def one_image(source: Any, row: int) -> Any:
    if isinstance(source, Tensor):  # transforms expect PIL images, as from torchvision's sets
        return Image.fromarray(source[row].squeeze(2).numpy())
    return source[row]


def to_tensor(image: Any, origin: str) -> Tensor:
    is_image = isinstance(image, Image.Image | np.ndarray | Tensor)
    require(is_image, f"{origin} gives a {type(image).__name__}, not an image, array or tensor.")
    if not isinstance(image, Tensor):
        image = torch.from_numpy(np.array(image))
        if image.ndim == 3 and image.shape[2] <= 4:  # [height, width, channels]
            image = image.permute(2, 0, 1)
    image = image.as_subclass(Tensor)
    image = image[None] if image.ndim == 2 else image
    return image if image.dtype == torch.uint8 else image.float()


def to_float(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images


def transform_targets(
    targets: Tensor, names: list[str], transforms: list[Callable]
) -> tuple[Tensor, list[str]]:
    """Classes may be merged or renumbered. They keep their names: cat and dog become cat+dog."""
    values = range(len(names)) if names else targets.tolist()
    results = [apply(transforms, value) for value in values]
    numeric = all(
        isinstance(r, int | float | list | np.generic | np.ndarray | Tensor) for r in results
    )
    require(numeric, f"The transform {name_of(transforms[-1])} must give numbers.")
    new = torch.stack([torch.as_tensor(result) for result in results])
    new = new.float() if new.is_floating_point() else new.long()
    if not names:
        return new, []
    if torch.equal(new, torch.eye(len(new)).to(new)):  # one-hot: the loss needs no such help
        return targets, names
    labels = []
    if new.ndim == 1 and not new.is_floating_point():
        require(new.min() >= 0, f"The transform {name_of(transforms[-1])} gives a negative class.")
        for number in range(int(new.max()) + 1):
            old = [names[i] for i in (new == number).nonzero().flatten()]
            labels.append("+".join(old) or f"unused {number}")
    return new[targets], labels


def require_repeatable(source: Any, transforms: list[Callable]) -> None:
    value = one_image(source, 0) if transforms else None
    for transform in transforms:
        require(
            not is_random(partial(apply, [transform], value)),
            f"The transform {name_of(transform)} is random, and would change validation and test "
            "images too. Move it from --data.transform to --data.train_transform.",
        )
        value = apply([transform], value)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed every generator that a transform may use, and put them back afterwards."""
    python, numpy, pytorch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(pytorch)


def is_random(call: Callable[[], Any]) -> bool:
    """Whether the call draws a random number, even if this time it changed nothing."""
    with seeded(0):
        untouched = random.random(), np.random.random(), float(torch.rand(()))
    with seeded(0):
        call()
        return untouched != (random.random(), np.random.random(), float(torch.rand(())))


def digest_of(dataset: Any, rows: Sequence[int]) -> str:
    """Of all these rows of a tensor, or of up to 2,000 of a Dataset's, evenly spread."""
    if isinstance(dataset, Tensor):
        return str(checksum(dataset[part].numpy() for part in torch.tensor(rows).split(1000)))

    def of(rows: Sequence[int]) -> int:
        with seeded(0):
            leaves = (leaf for row in rows for leaf in tree_leaves(dataset[row]))
            arrays = (np.asarray(x.float().cpu() if torch.is_tensor(x) else x) for x in leaves)
            return checksum(array for array in arrays if array.dtype.kind in "biuf")

    has_its_own_dice = of(rows[:8]) != of(rows[:8])
    return f"{len(rows)}-{0 if has_its_own_dice else of(rows[:: len(rows) // 2000 + 1])}"


def checksum(arrays: Iterable[np.ndarray]) -> int:
    return reduce(lambda so_far, array: zlib.crc32(array.ravel("K").data, so_far), arrays, 0)
