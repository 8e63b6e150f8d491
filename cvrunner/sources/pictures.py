"""Reads the common image formats, including PNG and TIFF of more than 8 bits a sample."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from cvrunner.core.errors import InputError
from cvrunner.sources.deep_tiff import TIFF_SIGNATURES, deep_tiff_values
from cvrunner.sources.interface import Source, Values
from cvrunner.sources.raster import A_STACK, on_white, require_few_pixels, upright

DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")
ORIENTATION, EXTRA_SAMPLES = 274, 338  # TIFF and Exif tags

# Pillow refuses a PNG whose colour profile is over 1 MB, and a slide scanner's may be over 10.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 64 << 20)


class Pictures(Source):
    name = "PNG, JPEG, TIFF, BMP, WebP"
    suffixes = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
    signature = rb"\x89PNG|\xff\xd8\xff|II[*+]\x00|MM\x00[*+]|BM....\x00{4}|RIFF....WEBP"
    version = 2
    libraries = ("pillow", "imagecodecs", "tifffile")

    def picture(self, path: Path) -> Image.Image:
        with _reading(path) as file, _opened(file) as opened:
            is_plain_png = opened.format == "PNG" and opened.mode == "RGB" and "transparency" not in opened.info
            # imagecodecs gives the same pixels as Pillow, sooner. It is large, so an offline machine may lack it.
            if is_plain_png and find_spec("imagecodecs") and not _may_be_turned(content := path.read_bytes()):
                return Image.fromarray(import_module("imagecodecs").spng_decode(content))
            picture = ImageOps.exif_transpose(opened)
            # Only that tag makes a TIFF's fourth channel alpha.
            if opened.format == "TIFF" and opened.mode == "RGBA" and EXTRA_SAMPLES not in opened.tag_v2:
                return picture.convert("RGB")
            return on_white(picture)

    def deep_values(self, path: Path) -> Values | None:
        with _reading(path) as file:
            is_tiff = file.read(4) in TIFF_SIGNATURES
            file.seek(0)
            if is_tiff:
                return deep_tiff_values(file)
            with _opened(file) as picture:
                if picture.mode in DEEP_MODES:
                    values = np.asarray(picture)[..., None]
                elif picture.format == "PNG" and ";16" in picture.tile[0].args:
                    values = import_module("imagecodecs").png_decode(path.read_bytes())  # Pillow keeps only 8 bits
                else:
                    return None
                values = upright(values, picture.getexif().get(ORIENTATION, 1))
        if values.shape[2] in (2, 4):
            return Values(values[..., :-1], values[..., -1] / np.float32(2**16 - 1))
        return Values(values)


def _may_be_turned(png: bytes) -> bool:
    """Returns whether a chunk before or after the pixels could hold an orientation."""
    around = png[: png.find(b"IDAT")] + png[png.rfind(b"IDAT") :]
    return any(mark in around for mark in (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp"))


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    """Opens the file, and turns any failure into an InputError.

    Pillow is given the file and not its path, because it would map an uncompressed TIFF into memory, and then scramble
    one that is stored on its side.
    """
    try:
        with path.open("rb") as file:
            yield file
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: not an image") from None
    except Exception as error:  # the decoders raise many types on damaged files
        raise InputError(f"{path}: {error}") from None


def _opened(file: BinaryIO) -> Any:
    picture: Any = Image.open(file)
    require_few_pixels(*picture.size)
    if picture.format != "MPO" and getattr(picture, "is_animated", False):
        # Smaller pages are previews of the first. One of the same size is another image.
        size = picture.size
        picture.seek(1)
        if picture.size == size:
            raise ValueError(A_STACK)
        picture.seek(0)
    return picture
