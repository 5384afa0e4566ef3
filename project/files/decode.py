"""Image files to pixels. Training and prediction both come through here."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pi_heif import register_heif_opener
from PIL import Image, ImageOps

from project.console import progress_bar
from project.errors import UserError, first_line, require_none

EXTENSIONS = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"}
EXTENSIONS |= {".avif", ".heic", ".heif", ".ppm", ".pgm"}
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "PPM"]
MAX_PIXELS = 250_000_000

register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below what phones take

Source = Path | Image.Image
T = TypeVar("T")


def open_image(source: Source, channels: int = 3, size: int | None = None) -> Image.Image:
    """The whole picture, upright, in RGB or grey, and squeezed to a square if there is a size."""
    if isinstance(source, Image.Image):
        return tidy(source, channels, size)
    try:
        with Image.open(source, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if size:
                image.draft(None, (2 * size, 2 * size))  # a large JPEG decodes at a fraction
            return tidy(image, channels, size)
    except Image.DecompressionBombError as error:
        raise UserError(f"{source}: over {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise UserError(f"{source}: empty, or not an image") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UserError(f"{source}: {first_line(error)}") from error


def tidy(image: Image.Image, channels: int, size: int | None) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which Pillow would clip
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("floating-point pixels have no fixed white; save it with 8 or 16 bits")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    return image.resize((size, size), Image.Resampling.BICUBIC) if size else image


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
    require_none(problems, "These images cannot be read. Repair or remove them:")
