"""What a kind of file must offer."""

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
    """Runs on the driver alone. A file that it cannot read raises an InputError that begins with the path."""

    name: ClassVar[str]  # in messages
    suffixes: ClassVar[tuple[str, ...]]  # in lower case
    signature: ClassVar[bytes] = b""  # a regular expression for the first bytes of a file that has no extension
    # Files are decoded again when this, or the version of one of these packages, has changed.
    version: ClassVar[int] = 1
    libraries: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def picture(self, path: Path) -> Image.Image:
        """The upright 8-bit RGB picture, of a file that has no deep values."""

    def deep_values(self, path: Path) -> Values | None:
        """Of a file whose values need scaling to become 8-bit pixels. None for any other."""
        return None
