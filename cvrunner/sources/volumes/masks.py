"""Reads a segmentation from NIfTI, RTSTRUCT or DICOM SEG, and matches it to its scan in physical space."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cvrunner.core.phrases import truncated_list
from cvrunner.sources.interface import UnreadableError
from cvrunner.sources.nifti import Nifti, NiftiVolume
from cvrunner.sources.volumes.grid import placed_image, steps_of
from cvrunner.sources.volumes.volume import NO_ORIENTATION, Volume, scan_source

if TYPE_CHECKING:
    import SimpleITK as sitk

MAX_OUTSIDE = 0.5  # of a mask's volume
MAX_LABELS = 1000
ROUNDING = 0.01  # by which a rescaled label may miss its whole number


def read_mask(path: Path, scan: Volume, structures: Sequence[str] = ()) -> "sitk.Image":
    """Returns the union of the structures, as a uint8 image of 0 and 1 on the scan's grid. A fault is an InputError.

    Structures are named by their numbers or, in DICOM, by their names in any letter case. Naming none means every
    label of a NIfTI file, or the only structure of a DICOM file.
    """
    source = scan_source(path, "mask", "NIfTI, RTSTRUCT or DICOM SEG")
    wanted = [str(each).strip() for each in structures]
    with source.reading_errors(path):
        if isinstance(source, Nifti):
            return _on_grid(_nifti_mask(path, scan, wanted), scan.image)
        from cvrunner.sources.volumes.structures import dicom_mask

        return _on_grid(dicom_mask(path, scan, wanted), scan.image)


def _nifti_mask(path: Path, scan: Volume, wanted: Sequence[str]) -> "sitk.Image":
    file = NiftiVolume(path)
    _check_placement(file, scan)
    if words := [each for each in wanted if not each.isdecimal()]:
        raise UnreadableError(f"it has no structure '{words[0]}', because NIfTI's labels are numbers")
    numbers, found, mask = list(map(int, wanted)), set(), np.zeros(file.shape, np.uint8)
    for inside, layer in zip(mask, file.layers(), strict=True):
        labelled = layer != 0
        values = np.nan_to_num(layer[labelled])
        labels = values.round()
        found.update(np.unique(labels[labels != 0]).tolist())
        if len(found) > MAX_LABELS or (labels < 0).any() or (np.abs(values - labels) > ROUNDING).any():
            raise UnreadableError("it is no mask: its values are not a few whole numbers, from 0 up")
        inside[labelled] = np.isin(labels, numbers) if numbers else labels != 0
    if not found:
        raise UnreadableError("the mask is empty")
    # Not every tumour has each of its parts, so a union needs only one of its labels.
    if not mask.any():
        held = truncated_list(int(label) for label in sorted(found))
        raise UnreadableError(f"it has no label {' or '.join(wanted)}; it has {held}")
    return placed_image(mask, file.origin, file.steps)


def _check_placement(file: NiftiVolume, scan: Volume) -> None:
    """Refuses a mask that was saved without its scan's geometry, and so could overlap the scan only by chance."""
    if file.is_oriented == (NO_ORIENTATION in scan.notes):
        which = "its scan" if file.is_oriented else "it"
        raise UnreadableError(f"the mask cannot be matched to its scan, because {which} states no orientation")
    if file.has_identity_affine and sorted(file.shape) == sorted(scan.image.GetSize()):
        centre = file.origin + file.steps @ (np.array(file.shape[::-1]) - 1) / 2
        scans = scan.image.GetOrigin() + steps_of(scan.image) @ (np.array(scan.image.GetSize()) - 1) / 2
        if not np.allclose(centre, scans, atol=0.5):
            raise UnreadableError("the mask lies elsewhere: its affine is the identity; save it with its scan's affine")


def _on_grid(mask: "sitk.Image", scan: "sitk.Image") -> "sitk.Image":
    """Returns the mask on the scan's grid, and refuses one that is empty or lies mostly outside it."""
    import SimpleITK as sitk

    values = sitk.GetArrayViewFromImage(mask)
    used = [np.flatnonzero(values.any(axis=others)) for others in ((0, 1), (0, 2), (1, 2))]
    if not used[0].size:
        raise UnreadableError("the mask is empty on its scan's grid")
    mask = mask[tuple(slice(int(each[0]), int(each[-1]) + 1) for each in used)]
    # One voxel as large as the scan marks what the scan covers.
    size, steps = np.array(scan.GetSize()), steps_of(scan)
    box = placed_image(np.ones((1, 1, 1), np.uint8), scan.GetOrigin() + steps @ (size - 1) / 2, steps * size)
    covered = sitk.Resample(box, mask, interpolator=sitk.sitkNearestNeighbor) & mask
    inside, whole = (np.count_nonzero(sitk.GetArrayViewFromImage(each)) for each in (covered, mask))
    if not inside:
        raise UnreadableError("the mask lies elsewhere: none of it is inside its scan")
    if (outside := 1 - inside / whole) > MAX_OUTSIDE:
        raise UnreadableError(f"the mask lies largely outside its scan: {100 * outside:.0f} % of it does")
    matched = sitk.Resample(mask, scan, interpolator=sitk.sitkNearestNeighbor)
    if not sitk.GetArrayViewFromImage(matched).any():
        raise UnreadableError("the mask is empty on its scan's grid, because it is smaller than a voxel")
    return matched
