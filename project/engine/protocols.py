"""All that the engine asks of a module or of data beyond Lightning's own hooks. All is optional."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor


class Batch(NamedTuple):
    images: Tensor  # [batch, channels, height, width], floats from 0 to 1
    targets: Tensor  # [batch], class numbers when classifying


@dataclass
class Spec:
    """What a model needs to know about its data. Every checkpoint carries it."""

    classes: list[str] = field(default_factory=list)  # the names shown in reports
    labels: list[str] = field(default_factory=list)  # the same, as the user's table spells them
    shape: list[int] = field(default_factory=list)  # of one image: channels, height, width
    file_size: int | list[int] | None = None  # an image file is resized to it, before any transform
    file_channels: int = 3
    own_preprocessing: bool = True  # the user's code made the tensors, so files need its transform
    target_size: int = 1  # numbers in each target, when there are no classes
    white: int = 65535  # in image files of 16 bits
    target: str = ""  # its kind, as --data.target names it; none for a Dataset's own numbers
    form: dict[str, Any] = field(default_factory=dict)  # how the user's files spell that kind
    copies: list[list[str]] = field(default_factory=list)  # digests that its split kept together

    def __post_init__(self) -> None:
        self.target = self.target or ("class" if self.classes else "")


@dataclass
class Prediction:
    label: Any  # a class name or a list of tags; in regression, the predicted value
    probabilities: dict[str, float] = field(default_factory=dict)
    values: dict[str, float] = field(default_factory=dict)  # each column's; a grade's "expected"


@runtime_checkable
class Ranked(Protocol):
    """A module that names the metric which picks its best checkpoint."""

    monitor: str
    lower_is_better: tuple[str, ...]


@runtime_checkable
class ImageTask(Protocol):
    """A module that predicts from image files and draws its own pictures, as those in tasks/ do."""

    if TYPE_CHECKING:  # so that a class can be checked too, and not only an instance
        targets: tuple[str, ...]  # the kinds that it learns, its own first; none means any
        net: Any
        spec: Spec
        care: Any  # a nets.NetCare
        tally: Any  # a tally.Tally
        tta: bool
        optimizer: Callable | None
        lr_scheduler: Callable | None

    def views(self, images: Tensor) -> list[Tensor]: ...
    def infer(self, images: Tensor) -> Tensor: ...
    def interpret(self, output: Tensor, original: Callable[[], Image.Image]) -> Any: ...
    def draw_samples(self, batch: Batch) -> Figure: ...
    def draw_scores(self, fetch: Callable[[Tensor], Batch], names: list[str]) -> dict: ...


@runtime_checkable
class ImageSource(Protocol):
    """Data that can be asked about its images, as the DataModules in data/ can."""

    if TYPE_CHECKING:
        seed: int
        batch_size: int
        balance: bool

    def has(self, split: str) -> bool: ...
    def is_repeatable(self, split: str) -> bool: ...
    def holds_back(self) -> bool: ...
    def images(self, split: str) -> Any: ...
    def describe(self) -> None: ...
    def get_spec(self) -> Spec: ...
    def fingerprint(self) -> dict[str, str]: ...
    def restore(self, spec: Spec, seed: int) -> None: ...
    def training_targets(self) -> Tensor: ...
    def file_names(self, split: str) -> list[str]: ...
    def fetch(self, split: str, ids: Tensor) -> Batch: ...
    def sample(self, split: str, count: int, augmented: bool = True) -> Batch: ...


@runtime_checkable
class Downloads(Protocol):
    def keep_out_of_root(self) -> None:
        """Called when only a checkpoint names the root, as those never decide where files go."""


@runtime_checkable
class Calibrated(Protocol):
    """A net that looks at up to 1,000 training images, once, before a new run."""

    def calibrate(self, images: Tensor) -> None: ...


@runtime_checkable
class Settled(Protocol):
    """A net that looks at up to 512 training images before each validation in a fit."""

    def settle(self, images: Tensor) -> None: ...


@runtime_checkable
class Grouped(Protocol):
    """A net that makes the optimizer's groups. Each may have a "start", and a "share" of lr."""

    def parameter_groups(self) -> list[dict[str, Any]]: ...


@runtime_checkable
class Freezable(Protocol):
    """A net that, while its body is frozen, takes that body's features in place of images."""

    frozen: bool

    def features(self, images: Tensor) -> Tensor: ...
    def features_key(self) -> str: ...
    def calibrate_head(self, features: Tensor) -> None: ...


@runtime_checkable
class Solvable(Protocol):
    """A Freezable net whose linear head is solved. `extra` adds to it, unless `is_held_out`."""

    solve: bool
    int8: bool
    is_held_out: bool
    own_width: int  # of the body's last features, which come first
    body: Any
    standardize: Any
    head: Any
    extra: Any
