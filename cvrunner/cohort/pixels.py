"""Decodes image files to 8-bit RGB."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from cvrunner.errors import InputError, bullets, counted
from cvrunner.fingerprint import bytes_fingerprint

MAX_PIXELS = 80_000_000
FILES_IN_FLIGHT = 256
DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N")

Result = TypeVar("Result")


def decode(path: Path, bit_depth: int = 16) -> Image.Image:
    """The upright RGB picture. Grey values deeper than 8 bits are scaled from `bit_depth` bits."""
    picture = _load(path)
    if picture.mode in DEEP_MODES:
        # Pillow's own conversion clips at 255, which turns such a picture white.
        scaled = np.asarray(picture) * (255 / (2**bit_depth - 1))
        picture = Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        # White, like the glass around tissue; the colour under a transparent pixel is arbitrary.
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def pixel_hash(picture: Image.Image) -> str:
    return bytes_fingerprint(repr(picture.size).encode() + picture.tobytes())


def cohort_bit_depth(paths: Sequence[Path]) -> int:
    """The fewest bits, of 8, 10, 12, 14 and 16, that hold every value in the cohort's deep grey images."""
    brightest = max(_map_files(_brightest_deep_value, paths), default=0)
    return next((bits for bits in (8, 10, 12, 14) if brightest < 2**bits), 16)


def decode_all(paths: Sequence[Path], bit_depth: int, use: Callable[[Image.Image], Result]) -> Iterator[Result]:
    """`use` of each picture, in order. Ends with one error that names every file that does not decode."""
    return _map_files(lambda path: use(decode(path, bit_depth)), paths)


def _map_files(read: Callable[[Path], Result], paths: Sequence[Path]) -> Iterator[Result]:
    problems = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        for start in range(0, len(paths), FILES_IN_FLIGHT):
            for future in [pool.submit(read, path) for path in paths[start : start + FILES_IN_FLIGHT]]:
                try:
                    yield future.result()
                except InputError as error:
                    problems.append(str(error))
    if problems:
        raise InputError(bullets(f"Cannot decode {counted(len(problems), 'file')}. Replace or remove:", problems))


def _brightest_deep_value(path: Path) -> int:
    try:
        with Image.open(path) as picture:
            deep = picture.mode in DEEP_MODES
        return int(np.asarray(_load(path)).max()) if deep else 0
    except Exception:  # `decode_all` names this file, together with those that only fail further in
        return 0


def _load(path: Path) -> Image.Image:
    try:
        with Image.open(path) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise ValueError(f"{picture.width} × {picture.height} is over the limit of {MAX_PIXELS:,} pixels")
            if picture.mode == "F":
                raise ValueError("floating-point pixels have no fixed range; save them as 8 or 16 bits")
            return ImageOps.exif_transpose(picture)
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: not an image") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise InputError(f"{path}: {error}") from None
