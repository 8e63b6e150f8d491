"""Puts parallel slices on an even, orthonormal grid, which corrects a gantry tilt and evens the gaps between them."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from cvrunner.sources.interface import UnreadableError
from cvrunner.sources.scan import check_voxel_limit

if TYPE_CHECKING:
    import SimpleITK as sitk

TILT = "a gantry tilt was corrected"
UNEVEN_GAPS = "uneven gaps between slices were evened"
MISSING_SLICE = "a missing slice was filled in from its neighbours"
# Headers round positions, so a slice may lie this share of a gap, or of a pixel, from its place on the grid.
TOLERANCE = 0.1
MAX_MISSING = 3  # slices in a row


def placed_image(values: np.ndarray, origin: np.ndarray, steps: np.ndarray) -> "sitk.Image":
    """Returns the image of (z, y, x) values. Column i of `steps` is one step along x, y or z, in LPS millimetres."""
    import SimpleITK as sitk

    image, spacing = sitk.GetImageFromArray(values, isVector=False), np.linalg.norm(steps, axis=0)
    image.SetOrigin(origin.tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps / spacing).ravel().tolist())
    return image


def steps_of(image: "sitk.Image") -> np.ndarray:
    return np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()


@dataclass(frozen=True, eq=False)
class SliceStack:
    """Where parallel slices lie, in LPS millimetres, and the grid that holds them. It needs no pixels."""

    corners: np.ndarray  # (slices, 3), the centre of each slice's first pixel, in order through the stack
    across: np.ndarray  # one step along a row
    down: np.ndarray  # one step down a column
    rows: int
    columns: int
    thickness: float = 1  # counts only where there is one slice

    def __post_init__(self) -> None:
        sides = np.array([self.across, self.down])
        is_finite = np.isfinite(sides).all() and np.isfinite(self.corners).all()
        if not is_finite or not abs(self.across @ self.down) < 0.01 * np.linalg.norm(sides, axis=1).prod():
            raise UnreadableError("its orientation is damaged: its rows and columns are not at right angles")
        gaps = np.diff(self.depths)
        if (gaps <= 0).any():
            raise UnreadableError("its orientation is damaged: its slices lie in one plane")
        beside = np.maximum(np.append(gaps[1:], 0), np.append(0, gaps[:-1]))
        if len(gaps) > 1 and (holes := gaps[gaps > (MAX_MISSING + 1.5) * beside]).size:
            raise UnreadableError(f"more than {MAX_MISSING} slices in a row are missing, over {holes.max():.0f} mm")
        check_voxel_limit(*self.shape)

    @cached_property
    def _axes(self) -> np.ndarray:
        """Returns unit vectors along a row, down a column and through the stack, as columns."""
        normal = np.cross(self.across, self.down)
        axes = np.column_stack([self.across, np.cross(normal, self.across), normal])
        axes /= np.linalg.norm(axes, axis=0)
        return axes * [1, 1, -1 if (self.corners[-1] - self.corners[0]) @ normal < 0 else 1]

    @cached_property
    def depths(self) -> np.ndarray:
        """Returns each slice's distance from the first."""
        return (self.corners - self.corners[0]) @ self._axes[:, 2]

    @cached_property
    def _is_even(self) -> bool:
        even, gap = np.linspace(0, self.depths[-1], len(self.depths), retstep=True)
        return len(even) == 1 or bool(np.abs(self.depths - even).max() <= TOLERANCE * gap)

    @cached_property
    def _gap(self) -> float:
        """Returns the grid's gap. Of uneven gaps it is a narrow one that is common, so that little detail is lost."""
        if len(self.depths) == 1:
            return self.thickness
        if self._is_even:
            return self.depths[-1] / (len(self.depths) - 1)
        return self.depths[-1] / round(self.depths[-1] / np.quantile(np.diff(self.depths), 0.25, method="lower"))

    @cached_property
    def steps(self) -> np.ndarray:
        return self._axes * [np.linalg.norm(self.across), np.linalg.norm(self.down), self._gap]

    @cached_property
    def _shifts(self) -> np.ndarray:
        """Returns the (x, y) pixel of the grid at which each slice begins. A tilt shifts each further than the last."""
        shifts = np.linalg.solve(self.steps, (self.corners - self.corners[0]).T).T[:, :2]
        return np.where(np.abs(shifts).max(axis=0) > TOLERANCE, shifts - np.floor(shifts.min(axis=0) + 1e-6), 0)

    @property
    def origin(self) -> np.ndarray:
        return self.corners[0] - self.steps[:, :2] @ self._shifts[0]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Returns the grid's (z, y, x) size, which holds all of every slice."""
        wider, taller = np.ceil(self._shifts.max(axis=0) - 1e-6).astype(int).tolist()
        return round(self.depths[-1] / self._gap) + 1, self.rows + taller, self.columns + wider

    @property
    def notes(self) -> tuple[str, ...]:
        tilt = (TILT,) if self._shifts.any() else ()
        if self._is_even:
            return tilt
        places = self.depths / self._gap
        # Where the slices are thicker in one part of a scan, their wide gaps follow one another.
        is_wide = np.diff(places) > 1.5
        lacks_some = np.abs(places - places.round()).max() <= TOLERANCE and not (is_wide[1:] & is_wide[:-1]).any()
        return *tilt, MISSING_SLICE if lacks_some and is_wide.any() else UNEVEN_GAPS

    def on_grid(self, values: np.ndarray, padding: float | None) -> np.ndarray:
        """Returns the slices' (z, y, x) values on the grid. They are interpolated linearly, but never with padding."""
        if not self.notes:
            return values
        outside = float(values.min()) if padding is None else padding

        @lru_cache(2)
        def shifted(index: int) -> np.ndarray:
            layer = values[index].astype(np.float32)
            if padding is not None:
                layer[layer <= padding] = np.nan  # which spreads to every value that it would have a part in
            return self._shifted(layer, self._shifts[index], outside if padding is None else np.nan)

        grid = np.empty(self.shape, values.dtype)
        places = np.interp(np.arange(len(grid)) * self._gap, self.depths, np.arange(len(values)))
        for layer, place in zip(grid, places, strict=True):
            if self._is_even or abs(place - round(place)) < 0.01:
                mixed = shifted(round(place))
            else:
                mixed = (1 - place % 1) * shifted(int(place)) + place % 1 * shifted(int(place) + 1)
            layer[:] = np.nan_to_num(mixed.round() if grid.dtype.kind == "i" else mixed, nan=outside)
        return grid

    def _shifted(self, layer: np.ndarray, shift: np.ndarray, outside: float) -> np.ndarray:
        import SimpleITK as sitk

        if not self._shifts.any():
            return layer
        image = sitk.GetImageFromArray(layer)
        image.SetOrigin(shift.tolist())
        return sitk.GetArrayFromImage(sitk.Resample(image, self.shape[:0:-1], defaultPixelValue=outside))
