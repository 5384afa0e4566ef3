"""The look of every picture. Figures are made without pyplot, so they need no display."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure
from rich.cells import cell_len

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


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def clipped(text: str, length: int) -> str:
    """At most `length` columns wide, where a Japanese character takes two. The middle goes."""
    keep = len(text)
    while cell_len(short := text[: keep // 2] + "…" + text[len(text) - keep // 2 :]) > length:
        keep -= 1
    return text if cell_len(text) <= length else short
