"""Image files that Pillow opens."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from cvrunner.core.errors import InputError
from cvrunner.sources.interface import Source

MAX_PIXELS = 80_000_000
DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N")
DEEPEST = 2**16 - 1
BITS_A_SAMPLE, ORIENTATION, PLANAR = 258, 274, 284  # TIFF and Exif tags


class Pictures(Source):
    name = "PNG, JPEG, TIFF, BMP or WebP"
    suffixes = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
    libraries = ("pillow", "imagecodecs")

    def picture(self, path: Path, bit_depth: int) -> Image.Image:
        with _opened(path) as picture:
            if (deep := _deep_values(picture, path)) is not None:
                # Pillow's own conversion turns 12-bit grey white, and 12-bit colour black.
                tops = np.full(deep.shape[2], 2**bit_depth - 1)
                tops[_colours(deep) :] = DEEPEST  # alpha uses its whole range
                scaled = (deep * (255 / tops).astype(np.float32)).round().clip(0, 255).astype(np.uint8)
                exif, picture = picture.getexif(), Image.fromarray(scaled[..., 0] if len(tops) == 1 else scaled)
                picture.getexif()[ORIENTATION] = exif.get(ORIENTATION, 1)
            picture = ImageOps.exif_transpose(picture)
        if picture.has_transparency_data:
            # White, like the glass around tissue; the colour under a transparent pixel is arbitrary.
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return picture if picture.mode == "RGB" else picture.convert("RGB")

    def deep_values(self, path: Path) -> np.ndarray | None:
        with _opened(path) as picture:
            deep = _deep_values(picture, path)
        return None if deep is None else deep[..., : _colours(deep)]


def _colours(values: np.ndarray) -> int:
    """How many channels come before alpha."""
    return 1 if values.shape[2] < 3 else 3


def _deep_values(picture: Any, path: Path) -> np.ndarray | None:
    """(height, width, channels) of a file with more than 8 bits a value; else None."""
    if picture.mode in DEEP_MODES:
        values = np.asarray(picture)[..., None]
    elif picture.format == "PNG" and ";16" in picture.tile[0].args:
        values = import_module("imagecodecs").png_decode(path.read_bytes())
    elif picture.format == "TIFF" and max(picture.tag_v2.get(BITS_A_SAMPLE, (1,))) > 8:
        values = import_module("imagecodecs").tiff_decode(path.read_bytes())
        values = np.moveaxis(values, 0, 2) if picture.tag_v2.get(PLANAR) == 2 else values
    else:
        return None
    if values.min() < 0 or values.max() > DEEPEST:
        raise ValueError(f"its values run from {values.min()} to {values.max()}; save them from 0 to {DEEPEST}")
    return values


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        opened: Any = Image.open(path)
        with opened as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise ValueError(f"{picture.width} × {picture.height} is over the limit of {MAX_PIXELS:,} pixels")
            if picture.mode == "F":
                raise ValueError("floating-point pixels have no fixed range; save them as 8 or 16 bits")
            if picture.format == "TIFF" and picture.is_animated:
                # Smaller pages are previews of the first. One of the same size is another image.
                size = picture.size
                picture.seek(1)
                if picture.size == size:
                    raise ValueError("it is a stack of pages; save each as a file of its own")
                picture.seek(0)
            yield picture
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: not an image") from None
    except Exception as error:  # the decoders raise many types on damaged files
        raise InputError(f"{path}: {error}") from None
