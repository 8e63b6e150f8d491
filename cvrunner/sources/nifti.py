"""Reads NIfTI volumes."""

import gzip
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from cvrunner.core.versions import require
from cvrunner.sources.interface import RawImage, UnreadableError, check_pixel_limit
from cvrunner.sources.scaling import apply_window
from cvrunner.sources.scan import (
    FRAME,
    Geometry,
    LoadedScan,
    ScanSource,
    Slice,
    Slices,
    check_voxel_limit,
    finite_range,
    slice_index,
)


class Nifti(ScanSource):
    name = "NIfTI"
    suffixes = (".nii", ".nii.gz")
    libraries = ("nibabel",)

    def require_library(self) -> None:
        require("nibabel", "nifti", "Reading NIfTI")

    def slices(self, path: Path, plane: str | None) -> Slices:
        return _slices(_header(path), plane)

    def load(self, path: Path) -> LoadedScan:
        image = _header(path)
        voxels, slope, intercept = _voxels(path, image), float(image.dataobj.slope), float(image.dataobj.inter)
        low, high = _display_range(image, voxels)

        def values(slice_id: Slice | None) -> RawImage:
            if slice_id is None:
                slice_id, *others = _slices(image, None)
                if others:
                    raise UnreadableError(f"it is a volume; name a slice, as in {path.name}{slice_id}")
            if slice_id.plane == FRAME:
                width, height = image.header["pixdim"][1:3]
                stored, aspect = voxels[:, :, slice_index(slice_id, voxels.shape[2])].swapaxes(0, 1), height / width
            else:
                stored, aspect = _geometry(image).cut(voxels, slice_id)
            check_pixel_limit(stored.shape[1], stored.shape[0])
            colours = stored.astype(np.float64) * slope + intercept
            return RawImage(colours, display=partial(apply_window, low=low, high=high), aspect=float(aspect))

        return values


def _header(path: Path) -> Any:
    import nibabel

    image = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Image):  # NIfTI-2 is one too
        raise UnreadableError("it holds no volume")
    check_voxel_limit(*image.shape)
    if (volumes := prod(image.shape[3:])) > 1:
        raise UnreadableError(f"it is a series of {volumes:,} volumes; save each that you want as a file of its own")
    if image.get_data_dtype().kind == "c":
        raise UnreadableError("its values are complex; save their magnitude")
    return image


def _shape(image: Any) -> tuple[int, ...]:
    return (*image.shape, 1, 1)[:3]


def _is_oriented(image: Any) -> bool:
    """Returns whether the header states an orientation. Without either code, nibabel's affine is a guess."""
    return bool(image.header["sform_code"] or image.header["qform_code"])


def _geometry(image: Any) -> Geometry:
    if not _is_oriented(image):
        raise UnreadableError(
            "it states no orientation; leave `orientation` unset to read its slices as they are stored"
        )
    return Geometry(_shape(image), image.affine[:3, :3])


def _slices(image: Any, plane: str | None) -> Slices:
    return _geometry(image).slices(plane) if plane or _is_oriented(image) else Slices(FRAME, _shape(image)[2])


def _voxels(path: Path, image: Any) -> np.ndarray:
    """Returns the stored (x, y, z, colours) values. nibabel would stop short of gzip's checksum, and miss damage."""
    stored, shape = image.dataobj, _shape(image)
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        file.seek(stored.offset)
        content = file.read(prod(shape) * stored.dtype.itemsize)
        file.read(1)
    voxels = np.frombuffer(content, stored.dtype).reshape(shape, order="F")
    return structured_to_unstructured(voxels)[..., :3] if voxels.dtype.names else voxels[..., None]


def _display_range(image: Any, voxels: np.ndarray) -> tuple[float, float]:
    """Returns the values shown as black and white. They hold for the whole volume, so slices stay comparable."""
    low, high = float(image.header["cal_min"]), float(image.header["cal_max"])
    if low < high and np.isfinite([low, high]).all():
        return low, high
    if voxels.shape[3] == 3:
        return 0, 255
    ends = np.array(finite_range(voxels))
    if not np.isfinite(ends).all():
        raise UnreadableError("none of its values is a number")
    low, high = sorted(ends * float(image.dataobj.slope) + float(image.dataobj.inter))
    return low, high
