"""Cuts a volume into slices as a radiologist sees them, however its file orders the axes."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from cvrunner.sources.raster import Unreadable
from cvrunner.sources.scan import position
from cvrunner.sources.slice_names import PLANES, Slice, Slices


@dataclass(frozen=True)
class Geometry:
    """An oblique volume is cut along its own nearest axes, so no value is interpolated."""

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
        """The array's axis that crosses each of PLANES."""
        cosines = np.abs(self.steps / self.spacing)
        return max(permutations(range(3)), key=lambda axes: cosines[range(3), axes].sum())

    def slices(self, plane: str | None) -> Slices:
        """Axial unless stated. A volume that is one voxel thick has only its own plane."""
        counts = {name: self.shape[axis] for name, axis in zip(PLANES, self.axes, strict=True)}
        own = next((name for name in reversed(PLANES) if counts[name] == 1), None)
        if own and plane not in (None, own):
            raise Unreadable(f"it is one {own} slice, but `orientation` is {plane}")
        plane = plane or own or "axial"
        return Slices(plane, counts[plane])

    def cut(self, voxels: np.ndarray, piece: Slice) -> tuple[np.ndarray, float]:
        """(height, width, colours) of (x, y, z, colours), and a pixel's height over its width."""
        axes, across = self.axes, PLANES.index(piece.plane)
        backwards = tuple(np.flatnonzero(self.steps[range(3), axes] < 0).tolist())
        standard = np.moveaxis(np.flip(voxels.transpose(*axes, 3), backwards), across, 0)
        width, height = np.delete(self.spacing[list(axes)], across)
        # The head or the front is at the top, and the patient's right or front is on the left.
        return standard[position(piece, len(standard)), ::-1, ::-1].swapaxes(0, 1), height / width
