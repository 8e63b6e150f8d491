"""What a network is shown of a region of a scan: a volume, every slice, the largest slice, or three planes.

Lengths are in millimetres along the scan's own axes, from the centre of its first voxel. Those axes run, as nearly
as they can, from the patient's right to left, from front to back, and from foot to head.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cvrunner.sources.scan import PLANES

Triple = tuple[float, float, float]
MAX_SLICES = 2048


@dataclass(frozen=True)
class Region:
    low: np.ndarray
    high: np.ndarray
    focus: np.ndarray  # along each axis, where the mask's largest slice lies, or else the point
    spacing: np.ndarray  # of the scan
    first: np.ndarray  # where the scan begins and ends
    last: np.ndarray

    @property
    def centre(self) -> np.ndarray:
        return (self.low + self.high) / 2


@dataclass(frozen=True)
class Grid:
    """These are the places at which a scan is sampled, as slices of one plane."""

    centre: np.ndarray
    spacing: np.ndarray
    size: np.ndarray
    plane: str

    @property
    def first(self) -> np.ndarray:
        return self.centre - self.spacing * (self.size - 1) / 2

    @property
    def positions(self) -> np.ndarray:
        """Each slice lies here along the axis that crosses it, in the order of `as_slices`."""
        axis = PLANES.index(self.plane)
        along = self.first[axis] + self.spacing[axis] * np.arange(self.size[axis])
        return along if self.plane == "axial" else along[::-1]

    @property
    def pixel_size(self) -> tuple[float, float]:
        """This is the width and the height of a slice's pixel."""
        width, height = np.delete(self.spacing, PLANES.index(self.plane))
        return float(width), float(height)

    def as_slices(self, values: np.ndarray) -> np.ndarray:
        """Returns (z, y, x) samples as (slices, height, width), the way a radiologist sees them."""
        if self.plane == "axial":
            return values
        return np.moveaxis(values, 2 - PLANES.index(self.plane), 0)[::-1, ::-1]

    def holds(self, low: np.ndarray, high: np.ndarray) -> bool:
        """Returns whether its slices are wide and tall enough for that box, and if it has several, deep enough."""
        reach = self.spacing * (self.size + 1) / 2
        return bool(((self.centre - reach <= low) & (high <= self.centre + reach) | (self.size == 1)).all())


@dataclass(frozen=True)
class View(ABC):
    spacing: Triple | None

    needs_focus: ClassVar[bool] = False
    is_volume: ClassVar[bool] = False

    @property
    def count(self) -> int | None:
        """Every scan gives so many slices, unless it is None."""
        return None

    @property
    @abstractmethod
    def slice_shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def grids(self, region: Region) -> list[Grid]: ...

    @abstractmethod
    def describe(self, region: str, focus: str) -> str:
        """Returns a sentence of the methods text, given words for the region and for its focus."""


@dataclass(frozen=True)
class WholeVolume(View):
    """With a spacing, the volume is centred on the region. Without one, the region is stretched to fill it."""

    size: tuple[int, int, int]

    is_volume = True

    @property
    def count(self) -> int:
        return self.size[2]

    @property
    def slice_shape(self) -> tuple[int, int]:
        return self.size[1], self.size[0]

    def grids(self, region: Region) -> list[Grid]:
        size = np.array(self.size)
        spacing = np.array(self.spacing) if self.spacing else (region.high - region.low) / size
        return [Grid(region.centre, spacing, size, "axial")]

    def describe(self, region: str, focus: str) -> str:
        size = " × ".join(map(str, self.size))
        if not self.spacing:
            return f"We resampled {region} linearly to {size} voxels."
        spacing = " × ".join(f"{each:g}" for each in self.spacing)
        return f"Each scan was resampled linearly to {size} voxels of {spacing} mm, centred on {region}."


@dataclass(frozen=True)
class AllSlices(View):
    """The slices are the scan's own, unless there is a spacing. Each is a square that holds the region."""

    side: int  # in pixels
    plane: str

    @property
    def slice_shape(self) -> tuple[int, int]:
        return self.side, self.side

    def grids(self, region: Region) -> list[Grid]:
        axis = PLANES.index(self.plane)
        step = self.spacing[axis] if self.spacing else region.spacing[axis]
        low, high = max(region.low[axis], region.first[axis]), min(region.high[axis], region.last[axis])
        first, last = np.ceil(low / step), np.floor(high / step - 1e-6)
        count = int(max(last - first + 1, 1))
        if count > MAX_SLICES:
            raise ValueError(f"it would give {count:,} slices, and the limit is {MAX_SLICES:,}. Set a wider `spacing`")
        return [self._grid(region, self.plane, (first + last) / 2 * step, step, count)]

    def _grid(self, region: Region, plane: str, middle: float, step: float, count: int) -> Grid:
        axis = PLANES.index(plane)
        across = np.arange(3) == axis
        pixel = np.array(self.spacing) if self.spacing else (region.high - region.low)[~across].max() / self.side
        return Grid(
            np.where(across, middle, region.centre),
            np.where(across, step, pixel),
            np.where(across, count, self.side),
            plane,
        )

    def describe(self, region: str, focus: str) -> str:
        step = f", {self.spacing[PLANES.index(self.plane)]:g} mm apart," if self.spacing else ""
        return f"We took the {self.plane} slices{step} of {region}, {self._resampled}."

    @property
    def _resampled(self) -> str:
        scale = f" at a spacing of {' × '.join(f'{each:g}' for each in self.spacing)} mm" if self.spacing else ""
        return f"resampled linearly to {self.side} × {self.side} pixels{scale}"


@dataclass(frozen=True)
class LargestSlice(AllSlices):
    needs_focus = True

    @property
    def planes(self) -> list[str]:
        return [self.plane]

    @property
    def count(self) -> int:
        return len(self.planes)

    def grids(self, region: Region) -> list[Grid]:
        axes = map(PLANES.index, self.planes)
        return [self._grid(region, PLANES[axis], region.focus[axis], region.spacing[axis], 1) for axis in axes]

    def describe(self, region: str, focus: str) -> str:
        return f"We took the {self.plane} slice through {focus}. It showed {region}, {self._resampled}."


@dataclass(frozen=True)
class ThreePlanes(LargestSlice):
    @property
    def planes(self) -> list[str]:
        return list(reversed(PLANES))

    def describe(self, region: str, focus: str) -> str:
        return f"We took three orthogonal slices through {focus}. Each showed {region}, {self._resampled}."
