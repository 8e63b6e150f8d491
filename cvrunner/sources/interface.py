"""What a kind of file must offer."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image


class Source(ABC):
    """Runs on the driver alone. A file that it cannot read raises an InputError that begins with the path."""

    name: ClassVar[str]  # in messages
    suffixes: ClassVar[tuple[str, ...]]  # in lower case
    # Files are decoded again when this, or the version of one of these packages, has changed.
    version: ClassVar[int] = 1
    libraries: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def picture(self, path: Path, bit_depth: int) -> Image.Image:
        """The upright 8-bit RGB picture. Values deeper than 8 bits are scaled from `bit_depth` bits."""

    def deep_values(self, path: Path) -> np.ndarray | None:
        """(height, width, colours) of a file with more than 8 bits a value. None for any other."""
        return None
