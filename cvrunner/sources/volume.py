"""Cuts a volume into slices as a radiologist sees them, however its file orders the axes."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from cvrunner.sources.raster import Unreadable
from cvrunner.sources.scan import position
from cvrunner.sources.slice_names import PLANES, Slice, Slices


@dataclass(frozen=True)
class Geometry:
    """Cuts a volume into slices as a radiologist sees them, however its file orders the axes.

    An oblique volume is cut along its own nearest axes, so no value is interpolated.
    """

    shape: tuple[int, ...]
    steps: np.ndarray  # column i is one step along axis i, in millimetres to the right, to the front and upwards

    def __post_init__(self) -> None:
        if not np.isfinite(self.steps).all() or np.linalg.matrix_rank(self.steps) < 3:
            raise Unreadable("its orientation is damaged")

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.steps, axis=0)

    @property
    def axes(self) -> tuple[int, ...]:
        """Returns the array's axis that crosses each of PLANES."""
        cosines = np.abs(self.steps / self.spacing)
        return max(permutations(range(3)), key=lambda axes: cosines[range(3), axes].sum())

    def slices(self, plane: str | None) -> Slices:
        """Returns the slices in this plane, which is axial by default. A volume one voxel thick has only its own."""
        counts = {name: self.shape[axis] for name, axis in zip(PLANES, self.axes, strict=True)}
        only_plane = next((name for name in reversed(PLANES) if counts[name] == 1), None)
        if only_plane and plane not in (None, only_plane):
            raise Unreadable(f"it is one {only_plane} slice, but `orientation` is {plane}")
        plane = plane or only_plane or "axial"
        return Slices(plane, counts[plane])

    def cut(self, voxels: np.ndarray, slice_id: Slice) -> tuple[np.ndarray, float]:
        """Returns a (height, width, colours) slice of (x, y, z, colours) voxels, and a pixel's height over its width."""
        axes, across = self.axes, PLANES.index(slice_id.plane)
        backwards = tuple(np.flatnonzero(self.steps[range(3), axes] < 0).tolist())
        standard = np.moveaxis(np.flip(voxels.transpose(*axes, 3), backwards), across, 0)
        width, height = np.delete(self.spacing[list(axes)], across)
        # The head or the front is at the top, and the patient's right or front is on the left.
        return standard[position(slice_id, len(standard)), ::-1, ::-1].swapaxes(0, 1), height / width
