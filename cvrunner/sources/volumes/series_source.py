"""Cuts a folder of DICOM slices into images, for studies that score each slice."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cvrunner.core.versions import require
from cvrunner.sources.dicom import Dicom
from cvrunner.sources.interface import RawImage, TechnicalTraits, UnreadableError
from cvrunner.sources.nifti import RAS_TO_LPS
from cvrunner.sources.scaling import apply_window
from cvrunner.sources.scan import FRAME, PLANES, Geometry, LoadedScan, Slice, Slices
from cvrunner.sources.volumes.grid import SliceStack
from cvrunner.sources.volumes.values import padding_of

if TYPE_CHECKING:
    from cvrunner.sources.volumes.series import Series


class DicomSeries(Dicom):
    """Reads a folder as one scan. Its middle slice states the window, the scanner and the patient for all."""

    name = "a DICOM series"
    version = 1
    libraries = ("pydicom", "imagecodecs", "SimpleITK")

    def require_library(self) -> None:
        for module in ("SimpleITK", "pydicom"):
            require(module, "volumes", "Reading a folder of DICOM slices")

    def slices(self, path: Path, plane: str | None) -> Slices:
        stack = _series(path).stack
        return _geometry(stack).slices(plane or acquired_plane(stack))

    def load(self, path: Path) -> LoadedScan:
        from cvrunner.sources.dicom.dataset import Header, Stack

        series = _series(path)
        voxels, notes, stated_padding = series.decode()
        padding = padding_of(voxels, stated_padding)
        voxels, geometry = series.stack.on_grid(voxels, padding)[..., None], _geometry(series.stack)
        middle = Stack(Header(series.middle.file.path))
        lowest = voxels.min(where=True if padding is None else voxels > padding, initial=voxels.max())
        whole_range = partial(apply_window, low=float(lowest), high=float(voxels.max()))
        display, is_inverted = middle.stated_display(series.middle.index) or whole_range, middle.is_inverted

        def values(slice_id: Slice | None) -> RawImage:
            if slice_id is None or slice_id.plane == FRAME:
                example = Slice(acquired_plane(series.stack), 1)
                raise UnreadableError(f"it is a volume; name a slice by its plane, as in {path.name}{example}")
            layer, aspect = geometry.cut(voxels, slice_id)
            padded = None if padding is None else layer <= padding
            conflicts = (*series.notes, *notes)
            return RawImage(layer.astype(np.float64), None, display, is_inverted, aspect, padded, conflicts)

        return values

    def technical_traits(self, path: Path) -> TechnicalTraits:
        with self.reading_errors(path):
            return super().technical_traits(_series(path).middle.file.path)

    def patient_id(self, path: Path) -> bytes:
        return super().patient_id(_series(path).middle.file.path)


def acquired_plane(stack: SliceStack) -> str:
    """Returns the anatomical plane that is nearest to that of the slices."""
    return PLANES[_geometry(stack).axes.index(0)]


def _geometry(stack: SliceStack) -> Geometry:
    return Geometry(stack.shape, RAS_TO_LPS @ stack.steps[:, ::-1])  # the matrix is its own inverse


def _series(path: Path) -> "Series":
    from cvrunner.sources.volumes.series import read_series

    return read_series(path)
