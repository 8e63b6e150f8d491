"""Reads a NIfTI file, a multi-frame DICOM file or a folder of DICOM slices as one volume."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cvrunner.core.errors import InputError
from cvrunner.core.versions import require
from cvrunner.sources.decoding import reader_of
from cvrunner.sources.nifti import Nifti, NiftiVolume
from cvrunner.sources.scan import ScanSource, slice_of, stored_path
from cvrunner.sources.volumes.grid import SliceStack, placed_image
from cvrunner.sources.volumes.values import is_hounsfield, padding_of, stacked

if TYPE_CHECKING:
    import SimpleITK as sitk

NO_ORIENTATION = "no orientation is stated, so left and right are unknown"


@dataclass(frozen=True)
class Volume:
    """A scan on an even, orthonormal grid in LPS space, whose axes are in the nearest order to LPS."""

    image: "sitk.Image"  # of rescaled values, as int16 where that is exact and else as float32
    notes: tuple[str, ...] = ()  # each completes "In 3 scans, ...", and none quotes a header
    is_ct: bool = False
    padding: float | None = None  # values at or under it are padding
    # These two are for matching a mask. The first is a header's value, so it must reach no output.
    frame_of_reference: bytes = field(default=b"", repr=False)
    acquired: SliceStack | None = field(default=None, repr=False)  # the slices before they were put on the grid


def read_volume(path: Path) -> Volume:
    """Returns the scan at this path. It may be called from several threads. A fault is an InputError."""
    source = scan_source(path, "volume", "NIfTI, multi-frame DICOM, or a folder of DICOM slices")
    with source.reading_errors(path):
        volume = _nifti_volume(path) if isinstance(source, Nifti) else _dicom_volume(path)
        return replace(volume, image=_in_lps_order(volume.image))


def scan_source(path: Path, noun: str, formats: str) -> ScanSource:
    """Returns the source that reads a volume or a mask, and refuses a path that can hold neither."""
    require("SimpleITK", "volumes", "Reading volumes")
    if slice_of(path):
        raise InputError(f"{path}: it names one slice, which is no {noun}; leave out {slice_of(path)}")
    if not stored_path(path).exists():
        raise InputError(f"{path}: there is no such file or folder")
    if not isinstance(source := reader_of(path), ScanSource):
        raise InputError(f"{path}: it is no {noun}; a {noun} is {formats}")
    source.require_library()
    return source


def _in_lps_order(image: "sitk.Image") -> "sitk.Image":
    import SimpleITK as sitk

    order = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(image.GetDirection())
    return image if order == "LPS" else sitk.DICOMOrient(image, "LPS")


def _nifti_volume(path: Path) -> Volume:
    file = NiftiVolume(path)
    (count, rows, columns), (across, down, through) = file.shape, file.steps.T
    corners = file.origin + np.outer(np.arange(count), through)
    stack = SliceStack(corners, across, down, rows, columns, float(np.linalg.norm(through)))
    values, notes = stacked(file.layers(), file.shape)
    notes += (*file.conflicts, *(() if file.is_oriented else (NO_ORIENTATION,)), *stack.notes)
    padding = padding_of(values)
    is_ct, values = is_hounsfield(values, padding), stack.on_grid(values, padding)
    return Volume(placed_image(values, stack.origin, stack.steps), notes, is_ct, padding)


def _dicom_volume(path: Path) -> Volume:
    from cvrunner.sources.volumes.series import read_series

    series = read_series(path)
    stack = series.stack
    values, notes, stated_padding = series.decode()
    padding = padding_of(values, stated_padding)
    values = stack.on_grid(values, padding)
    image, first = placed_image(values, stack.origin, stack.steps), series.frames[0].file
    return Volume(image, (*series.notes, *notes), first.modality == "CT", padding, first.frame_of_reference, stack)
