"""The interface of an image format, and the operations on pixels that the formats share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Values:
    """An upright image as its file stores it."""

    colours: np.ndarray  # (height, width, 1 or 3), of any numeric type
    opacity: np.ndarray | None = None  # (height, width), from 0 to 1
    # From colours to 0 to 255, where the file says how to show them. It stands in for a bit depth.
    display: Callable[[np.ndarray], np.ndarray] | None = None
    inverted: bool = False  # whether larger is darker
    aspect: float = 1  # a pixel's height over its width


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

    def deep_values(self, path: Path) -> Values | None:
        """Returns the values of a file that needs scaling to become 8-bit pixels, and None for any other."""
        return None
