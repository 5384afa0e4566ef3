"""Image files to pixels. Training and prediction both come through here."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pi_heif import register_heif_opener
from PIL import Image, ImageStat, JpegImagePlugin, PngImagePlugin

from project.console import progress_bar
from project.errors import BadFiles, UserError, first_line, listing

EXTENSIONS = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"}
EXTENSIONS |= {".avif", ".heic", ".heif", ".ppm", ".pgm"}
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "PPM"]
MAX_PIXELS = 250_000_000

register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below what phones take
PngImagePlugin.MAX_TEXT_CHUNK = 2**26  # and below a printer's colour profile
UPRIGHT = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
UPRIGHT |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}  # by EXIF's orientation
WHITE = 65535  # in files of 16 bits, unless the training images use fewer
# Pillow gives up on a whole JPEG whose EXIF has a damaged resolution, which nothing here needs.
JpegImagePlugin.JpegImageFile._read_dpi_from_exif = lambda self: None  # type: ignore[method-assign]

Source = Path | Image.Image
Size = int | list[int]  # of a square, or the height and the width
T = TypeVar("T")


def parse_size(given: int | str) -> Size:
    """From 224, or from 224x448."""
    found = re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", str(given))
    if not found:
        raise UserError(f"--data.image_size must be 1 or more, or HEIGHTxWIDTH, not {given}.")
    return int(found[1]) if found[2] in (None, found[1]) else [int(found[1]), int(found[2])]


def size_text(size: Size) -> str:
    return str(size) if isinstance(size, int) else f"{size[0]}x{size[1]}"


def sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def open_image(
    source: Source, channels: int = 3, size: Size | None = None, white: int = WHITE
) -> Image.Image:
    """The whole picture, upright, in RGB or grey, and squeezed to the size if there is one."""
    if isinstance(source, Image.Image):
        return tidy(source, channels, size, white)
    with opened(source) as image:
        if size:
            image.draft(None, (2 * max(sides(size)),) * 2)  # a large JPEG decodes at a fraction
        return tidy(image, channels, size, white)


@contextmanager
def opened(source: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(source, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise UserError(f"{source}: over {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise UserError(f"{source}: empty, or not an image") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError) as error:
        raise UserError(f"{source}: {first_line(error)}") from error


def deep_values(image: Any) -> np.ndarray | None:
    """The pixels, if they have more than 8 bits."""
    if image.mode.startswith("I"):
        return np.asarray(image)
    tiles = getattr(image, "tile", None) or []
    if not (tiles and re.search(r"RGB;16[BLN]", str(tiles[0].args))):
        return None
    # Of colours Pillow keeps the high byte alone. Told the other byte order, it gives the low one.
    other = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}
    with Image.open(image.filename) as low:
        for n, tile in enumerate(tiles):
            args = (
                other[tile.args]
                if isinstance(tile.args, str)
                else (other[tile.args[0]], *tile.args[1:])
            )
            low.tile[n] = tile._replace(args=args)
        with Image.open(image.filename) as high:
            return np.asarray(high).astype(np.uint16) << 8 | np.asarray(low)


def peak_of(source: Source) -> int:
    """The brightest value of an image of more than 8 bits, and otherwise 0."""
    if isinstance(source, Image.Image):
        return 0 if (values := deep_values(source)) is None else max(1, int(values.max()))
    with suppress(UserError), opened(source) as image:  # decoding lists the bad files
        return peak_of(image)
    return 0


def white_for(peaks: Iterable[int]) -> int:
    """One scale for a whole data set: a 12-bit sensor's white is 4095, in whatever file."""
    brightest = max(peaks, default=0)
    return max(255, 2 ** brightest.bit_length() - 1) if brightest else WHITE


def turn_of(image: Image.Image) -> str | None:
    with suppress(Exception):  # a damaged tag does not spoil the picture
        return UPRIGHT.get(int(image.getexif().get(0x0112, 1)))
    return None


def upright(image: Image.Image) -> Image.Image:
    image.load()  # this turns a TIFF upright by itself
    return image.transpose(Image.Transpose[turn]) if (turn := turn_of(image)) else image


def upright_size(path: Path) -> tuple[int, int]:
    """Width and height. A JPEG need not be decoded for them."""
    with opened(path) as image:
        return (image if image.format == "JPEG" and not turn_of(image) else upright(image)).size


def tidy(image: Image.Image, channels: int, size: Size | None, white: int = WHITE) -> Image.Image:
    values = deep_values(image)
    image.load()  # this turns a TIFF upright by itself
    turn = turn_of(image)
    if values is not None:
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("floating-point pixels have no fixed white; save it with 8 or 16 bits")
    image = image.transpose(Image.Transpose[turn]) if turn else image
    if image.has_transparency_data:
        image = image.convert("RGBA")
        near_white = image.convert("L").point(lambda value: value > 230)
        drawn = ImageStat.Stat(near_white, image.getchannel("A"))
        ground = "grey" if 2 * drawn.sum[0] > drawn.count[0] else "white"  # so that white shows
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image)
    mode = "L" if channels == 1 else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    return image.resize(sides(size)[::-1], Image.Resampling.BICUBIC) if size else image


def on_all_cores(work: Callable[[Any], T], sources: Sequence[Any]) -> Iterator[T]:
    """The results in order. Files that fail are all listed at the end."""

    def attempt(source: Any) -> T | UserError:
        try:
            return work(source)
        except UserError as error:
            return error

    problems = []
    with (
        warnings.catch_warnings(action="ignore"),  # Pillow's remarks on odd metadata
        ThreadPoolExecutor(os.cpu_count()) as pool,  # Pillow releases the GIL
        progress_bar("Reading images", len(sources), "image") as bar,
    ):
        for start in range(0, len(sources), 256):  # a window at a time keeps memory flat
            for result in pool.map(attempt, sources[start : start + 256]):
                bar.update()
                if isinstance(result, UserError):
                    problems.append(str(result))
                else:
                    yield result
    if problems:
        message = listing(problems, "These images cannot be read. Repair or remove them:")
        parts = (problem.partition(": ") for problem in problems)
        raise BadFiles(message, {Path(path): cause for path, _, cause in parts})
