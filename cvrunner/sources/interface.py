"""The interface of an image format, and the operations on pixels that the formats share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

MAX_PIXELS = 80_000_000
NEARLY_SQUARE = 0.01
IS_A_STACK = "it is a stack of pages; save each as a file of its own"


@dataclass(frozen=True)
class RawImage:
    """An upright image as its file stores it."""

    colours: np.ndarray  # (height, width, 1 or 3), of any numeric type
    opacity: np.ndarray | None = None  # (height, width), from 0 to 1
    # From colours to 0 to 255, where the file says how to show them. It stands in for a bit depth.
    display: Callable[[np.ndarray], np.ndarray] | None = None
    inverted: bool = False  # whether larger is darker
    aspect: float = 1  # a pixel's height over its width
    padding: np.ndarray | None = None  # (height, width, 1), true where the header says that there is no image
    # Each says where the header disagrees with the pixels or with itself, and what was done. None quotes the header.
    conflicts: tuple[str, ...] = ()
    series: Hashable = None  # is the same for the files of one volume, if each holds a slice


@dataclass(frozen=True)
class TechnicalTraits:
    """How a file was made, field by field. The values may identify a hospital, so they must reach no output."""

    encoding: dict[str, Hashable] = field(default_factory=dict)
    scanner: dict[str, Hashable] = field(default_factory=dict)
    scale: dict[str, Hashable] = field(default_factory=dict)  # a float is a quantity, and all else is a category


class Source(ABC):
    """Reads one kind of file, on the driver alone. A failure is an InputError that begins with the path."""

    name: ClassVar[str]  # in messages
    suffixes: ClassVar[tuple[str, ...]]  # in lower case
    signature: ClassVar[bytes] = b""  # a regular expression for the first bytes of a file that has no extension
    # Files are decoded again when this, or the version of one of these packages, has changed.
    version: ClassVar[int] = 1
    libraries: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def picture(self, path: Path) -> Image.Image:
        """Returns the upright 8-bit RGB image, for a file whose values need no scaling."""

    def deep_values(self, path: Path) -> RawImage | None:
        """Returns the values of a file that needs scaling to become 8-bit pixels, and None for any other."""
        return None

    def technical_traits(self, path: Path) -> TechnicalTraits:
        """Returns what the header says of how the file was made, for the audit to test against the label."""
        return TechnicalTraits()


class UnreadableError(ValueError):
    """A file cannot be read. The message is cvrunner's own, so it never quotes the file's header."""


def check_pixel_limit(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableError(f"{width} × {height} is over the limit of {MAX_PIXELS:,} pixels")


def apply_orientation(values: np.ndarray, orientation: int) -> np.ndarray:
    """Applies a TIFF or Exif orientation, which names the sides on which the first row and the first column lie."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values


def with_square_pixels(picture: Image.Image, aspect: float) -> Image.Image:
    """Stretches the side along which pixels are longer. `aspect` is their height over their width."""
    if abs(aspect - 1) <= NEARLY_SQUARE:
        return picture
    size = round(picture.width / min(aspect, 1)), round(picture.height * max(aspect, 1))
    check_pixel_limit(*size)
    return picture.resize(size, Image.Resampling.BILINEAR)


def on_white(picture: Image.Image) -> Image.Image:
    """Returns the image as RGB. Transparent pixels become white, like the glass around tissue."""
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
