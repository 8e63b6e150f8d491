"""A whole slide, read through OpenSlide a block at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from math import ceil
from pathlib import Path
from typing import Self

from PIL import Image

from cvrunner.core.errors import InputError
from cvrunner.core.versions import require
from cvrunner.slides.scale import StatedScale
from cvrunner.sources.interface import on_white

# OpenSlide reads none of the last three. They are listed so that a folder's slides are refused, and not overlooked.
SLIDE_SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".tif", ".tiff", ".qptiff", ".scn", ".bif", ".czi", ".vms", ".vmu", ".svslide", ".avs"),
    *(".vsi", ".isyntax", ".sdpc"),
)
BLOCK = 2048  # the side of the most that is read at once
LEVEL_SLACK = 1.01  # a level that should be 4 times smaller may be 4.0003 times

Box = tuple[int, int, int, int]  # left, top, width and height at level 0


def require_openslide() -> None:
    require("openslide", "slides", "Reading whole slides")


class Slide:
    """An open slide, which several threads may read. Any failure is an InputError that begins with the path."""

    def __init__(self, path: Path) -> None:
        require_openslide()
        import openslide

        self.path = path
        with self._reading():
            self._file = openslide.OpenSlide(path)
            self.size: tuple[int, int] = self._file.dimensions  # width and height at level 0
            self.scale = StatedScale.of(self._file.properties)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    @property
    def mpp(self) -> float | None:
        """Returns the microns a pixel at level 0, if the file states a credible number."""
        return self.scale.mpp

    def overview(self, longest: int) -> Image.Image:
        downsample = max(max(self.size) / longest, 1)
        width, height = (max(round(side / downsample), 1) for side in self.size)
        return self.region((0, 0, *self.size), (width, height))

    def region(self, box: Box, size: tuple[int, int]) -> Image.Image:
        """Returns the box, resized from the coarsest level that has enough pixels. What was not scanned is white."""
        left, top, width, height = box
        across, down = width / size[0], height / size[1]
        picture = Image.new("RGB", size)
        with self._reading():
            level = self._file.get_best_level_for_downsample(min(across, down) * LEVEL_SLACK)
            downsample = self._file.level_downsamples[level]
            step = max(int(BLOCK * downsample / max(across, down)), 1)
            for y, x in product(range(0, size[1], step), range(0, size[0], step)):
                part = min(step, size[0] - x), min(step, size[1] - y)
                extent = part[0] * across / downsample, part[1] * down / downsample
                corner = left + round(x * across), top + round(y * down)
                block = on_white(self._file.read_region(corner, level, (ceil(extent[0]), ceil(extent[1]))))
                picture.paste(block.resize(part, Image.Resampling.BILINEAR, (0, 0, *extent)), (x, y))
        return picture

    @contextmanager
    def _reading(self) -> Iterator[None]:
        import openslide

        try:
            yield
        except openslide.OpenSlideUnsupportedFormatError:
            raise InputError(f"{self.path}: it is cut short, or no kind of slide that OpenSlide reads") from None
        except openslide.OpenSlideError as error:
            is_unsupported = any(word in str(error) for word in ("Unsupported", "Attribute"))
            fault = "OpenSlide cannot decode it" if is_unsupported else "it is damaged"
            raise InputError(f"{self.path}: {fault} ({error})") from None
