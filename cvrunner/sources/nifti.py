"""Reads NIfTI volumes."""

import gzip
from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from cvrunner.core.versions import require
from cvrunner.sources.interface import RawImage, TechnicalTraits, UnreadableError, check_pixel_limit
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
from cvrunner.sources.tissue import FEW_VALUES, is_lost, is_padding, tissue_contrast

STALE_RANGE = "cal_min and cal_max would wipe out the tissue, so they were not used"
MIRRORED = "the qform and the sform disagree on left and right, so the sform was used"
OTHER_SPACING = "pixdim and the sform disagree on the size of a voxel, so the sform was used"
SLICES_SAMPLED = 16
MAX_GZIP_RATIO = 1032
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0])
MILLIMETRES = {1: 1000, 3: 0.001}  # in a metre and in a micrometre, by their codes in xyzt_units


class Nifti(ScanSource):
    name = "NIfTI"
    suffixes = (".nii", ".nii.gz")
    version = 2
    libraries = ("nibabel",)

    def require_library(self) -> None:
        require("nibabel", "nifti", "Reading NIfTI")

    def slices(self, path: Path, plane: str | None) -> Slices:
        return _slices(_header(path), plane)

    def load(self, path: Path) -> LoadedScan:
        image = _header(path)
        voxels, slope, intercept = _voxels(path, image), float(image.dataobj.slope), float(image.dataobj.inter)
        low, high = _stated_range(image) or _range_of_values(image, voxels)
        conflicts = tuple(_conflicts(image))
        if _stated_range(image) and _wipes_out_tissue(image, voxels, low, high):
            (low, high), conflicts = _range_of_values(image, voxels), (*conflicts, STALE_RANGE)
        display = partial(apply_window, low=low, high=high)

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
            return RawImage(colours, display=display, aspect=float(aspect), conflicts=conflicts)

        return values

    def technical_traits(self, path: Path) -> TechnicalTraits:
        with self.reading_errors(path):
            image = _header(path)
            spacing = _geometry(image).spacing if _is_oriented(image) else image.header["pixdim"][1:4]
            # Sorted, so that the order of a file's axes plays no part.
            scale = dict(zip(("finest", "middle", "coarsest"), sorted(map(float, spacing)), strict=True))
            return TechnicalTraits({"type": image.get_data_dtype().name}, scale={**scale})


class NiftiVolume:
    """A file's grey values, slice by slice, and where they lie in LPS millimetres."""

    def __init__(self, path: Path) -> None:
        self._path, self._image = path, _header(path)
        if self._image.get_data_dtype().names:
            raise UnreadableError("it is in colour, and a volume must be grey")
        header, affine = self._image.header, self._image.affine
        self.shape = _shape(self._image)[::-1]  # (z, y, x)
        self.is_oriented, self.conflicts = _is_oriented(self._image), tuple(_conflicts(self._image))
        self.has_identity_affine = np.array_equal(affine, np.eye(4))
        if self.is_oriented:
            self.steps, self.origin = RAS_TO_LPS @ _geometry(self._image).steps, RAS_TO_LPS @ affine[:3, 3]
        else:  # as ITK places it
            self.steps, self.origin = np.diag([abs(float(side)) or 1 for side in header["pixdim"][1:4]]), np.zeros(3)
        millimetres = MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1)
        self.steps, self.origin = millimetres * self.steps, millimetres * self.origin

    def layers(self) -> Iterator[np.ndarray]:
        """Yields the rescaled (y, x) slices. Only one is in memory at a time."""
        stored, (count, *sides) = self._image.dataobj, self.shape
        slope, intercept = float(stored.slope), float(stored.inter)
        with _opened(self._path) as file:
            file.seek(stored.offset)
            for _ in range(count):
                layer = np.frombuffer(file.read(prod(sides) * stored.dtype.itemsize), stored.dtype).reshape(sides)
                yield layer if (slope, intercept) == (1, 0) else layer.astype(np.float64) * slope + intercept
            file.read(1)  # which reaches gzip's checksum


def _opened(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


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
    room = path.stat().st_size * (MAX_GZIP_RATIO if path.suffix.lower() == ".gz" else 1)
    stored: Any = image.dataobj
    if stored.offset + prod(image.shape) * stored.dtype.itemsize > room:
        raise UnreadableError("it is damaged or cut short: its header states more voxels than it holds")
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
    with _opened(path) as file:
        file.seek(stored.offset)
        content = file.read(prod(shape) * stored.dtype.itemsize)
        file.read(1)
    voxels = np.frombuffer(content, stored.dtype).reshape(shape, order="F")
    return structured_to_unstructured(voxels)[..., :3] if voxels.dtype.names else voxels[..., None]


def _conflicts(image: Any) -> Iterator[str]:
    """Yields where the header's two descriptions of the geometry disagree. Other programs may follow the other one."""
    header = image.header
    if not header["sform_code"]:
        return
    steps, (handedness, *sides) = header.get_sform()[:3, :3], header["pixdim"][:4]
    if header["qform_code"] and np.linalg.det(steps) * (handedness or 1) < 0:
        yield MIRRORED
    differs = ~np.isclose(np.linalg.norm(steps, axis=0), sides, rtol=0.1)
    if differs[np.array(_shape(image)) > 1].any():
        yield OTHER_SPACING


def _stated_range(image: Any) -> tuple[float, float] | None:
    """Returns the values that the header wants shown as black and white."""
    low, high = float(image.header["cal_min"]), float(image.header["cal_max"])
    return (low, high) if low < high and np.isfinite([low, high]).all() else None


def _wipes_out_tissue(image: Any, voxels: np.ndarray, low: float, high: float) -> bool:
    """Returns whether a display range is stale, as it is after a program rescales the values and copies the header."""
    sampled = np.moveaxis(voxels, 2, 0)[:: max(1, voxels.shape[2] // SLICES_SAMPLED)]
    if len(np.unique(sampled)) < FEW_VALUES:
        return False
    slices = (each.astype(np.float64) * float(image.dataobj.slope) + float(image.dataobj.inter) for each in sampled)
    return is_lost([tissue_contrast(each, apply_window(each, low, high).round().astype(np.uint8)) for each in slices])


def _range_of_values(image: Any, voxels: np.ndarray) -> tuple[float, float]:
    """Returns the range of the whole volume without its padding, so that slices stay comparable."""
    if voxels.shape[3] == 3:
        return 0, 255
    slope, intercept, values = float(image.dataobj.slope), float(image.dataobj.inter), voxels.ravel("K")
    ends = np.array(finite_range(values[~is_padding(values, None, slope, intercept)]))
    if not np.isfinite(ends).all():
        raise UnreadableError("none of its values is a number")
    low, high = sorted(ends * slope + intercept)
    return low, high
