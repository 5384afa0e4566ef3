"""The look of every picture. Figures are made without pyplot, so they need no display."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure
from PIL import Image
from rich.cells import cell_len

from project import PACKAGE
from project.files.disk import SOFTWARE

BLUE, ORANGE, RED, GREY = "#2a6fb0", "#e07b1a", "#c23b33", "#666666"
SETTINGS: dict = {
    "font.family": ["DejaVu Sans", "IPAexGothic"],  # the second has Japanese
    "font.size": 11,
    "text.parse_math": False,  # a class called $5 is not a formula
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
}


@contextmanager
def applied() -> Iterator[None]:
    """Draw and save inside this. It leaves the user's own matplotlib settings alone."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        import matplotlib_fontja  # noqa: F401 (importing it registers the font)

        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcParams.update(SETTINGS)
        yield


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=120, layout="constrained")


def with_split(figure: Figure, split: str) -> Figure:
    """Names the images that it is about, in a strip of its own at the top."""
    width, height = figure.get_size_inches()
    figure.set_size_inches(width, height + 0.2)
    below = (0, 0, 1, height / (height + 0.2))
    if engine := figure.get_layout_engine():
        engine.set(rect=below)  # type: ignore[call-arg]
    for axes in [] if engine else figure.axes:
        left, bottom, wide, high = axes.get_position().bounds
        axes.set_position((left, bottom * below[3], wide, high * below[3]))
    figure.text(0.995, 0.995, split, ha="right", va="top", size=9, color=GREY, in_layout=False)
    return figure


def to_png(figure: Figure, marked: bool = False) -> bytes:
    """A picture that is `marked` as ours may be replaced by a later --output."""
    buffer, exif = io.BytesIO(), Image.Exif()
    exif.update({SOFTWARE: PACKAGE.name} if marked else {})
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3, "exif": exif or None})
    return buffer.getvalue()


def clipped(text: str, length: int) -> str:
    """At most `length` columns wide, where a Japanese character takes two. The middle goes."""
    keep = len(text)
    while cell_len(short := text[: keep // 2] + "…" + text[len(text) - keep // 2 :]) > length:
        keep -= 1
    return text if cell_len(text) <= length else short
