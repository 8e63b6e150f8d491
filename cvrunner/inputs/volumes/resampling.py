"""Cuts a network's input out of one scan, and measures the scan for the audit. SimpleITK does the geometry."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.inputs.volumes.preparation import Preparation
from cvrunner.inputs.volumes.scan import Scan, image_hash
from cvrunner.inputs.volumes.summary import ScanSummary
from cvrunner.inputs.volumes.views import Grid, Region


@dataclass(frozen=True)
class Prepared:
    values: np.ndarray  # float16 (slices, channels, height, width), from 0 to 1
    grids: list[Grid]
    summary: ScanSummary


def prepare(scan: Scan, how: Preparation) -> Prepared:
    reference = scan.volume(how.sequences[0]).image
    mask = scan.mask(how.sequences, how.structure) if how.uses_mask else None
    profiles = _profiles(mask) if mask else []
    try:
        grids = how.view.grids(_region(scan, how, reference, profiles))
    except ValueError as error:
        raise InputError(f"{scan.name}: {error}") from None
    sampled = {name: _sampled(scan, name, reference, grids) for name in how.sequences}
    channels = []
    for name, window in how.channels:
        low, high = window or scan.percentiles(name)
        channels.append(((sampled[name] - low) / ((high - low) or 1)).clip(0, 1).astype(np.float16))
    values, spacing = np.nan_to_num(np.stack(channels, axis=1), copy=False), np.array(reference.GetSpacing())

    volumes, voxels = list(map(scan.volume, how.sequences)), list(map(scan.voxels_hash, how.sequences))
    places = [_index_of(reference, each.image.GetOrigin()).round(2).tolist() for each in volumes[1:]]
    point = _index_of(reference, scan.point).round(2).tolist() if how.uses_point else None
    is_cut = bool(mask) and how.crop == "mask" and not all(grid.holds(*_box(profiles, spacing)) for grid in grids)
    summary = ScanSummary(
        voxels_hash=fingerprint(sorted(voxels)),
        content_hash=fingerprint(voxels, places, mask and image_hash(mask), point),
        slices=len(values),
        is_blank=all(np.ptp(scan.percentiles(name)) == 0 for name in how.sequences),
        is_flat=any(np.ptp(each) == 0 for each in channels),
        is_unwindowed_ct=any(scan.volume(name).is_ct and not window for name, window in how.channels),
        is_cut=is_cut,
        notes=list(dict.fromkeys(note for each in volumes for note in each.notes)),
        spacing=sorted(spacing.tolist()),
        extent=(spacing * reference.GetSize()).tolist(),
        brightest=scan.percentiles(how.sequences[0])[1],
        mask_ml=float(profiles[0].sum() * spacing.prod() / 1000) if profiles else None,
    )
    return Prepared(values, grids, summary)


def mask_on_grids(scan: Scan, how: Preparation, grids: list[Grid]) -> np.ndarray:
    """Returns the (slices, height, width) mask, for drawing."""
    mask = scan.mask(how.sequences, how.structure)
    return np.concatenate([_resampled(mask, mask, grid, 0) for grid in grids]) >= 0.5


def _profiles(mask: sitk.Image) -> list[np.ndarray]:
    """Returns the mask's voxels in each slice across each axis."""
    values = sitk.GetArrayViewFromImage(mask)
    across_z = values.sum(axis=(1, 2), dtype=np.int64)
    of_slices = values[across_z > 0].sum(axis=0, dtype=np.int64)
    return [of_slices.sum(axis=0), of_slices.sum(axis=1), across_z]


def _box(profiles: list[np.ndarray], spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, last = np.array([np.flatnonzero(each)[[0, -1]] for each in profiles]).T
    return (first - 0.5) * spacing, (last + 0.5) * spacing


def _index_of(image: sitk.Image, point: tuple[float, ...]) -> np.ndarray:
    return np.array(image.TransformPhysicalPointToContinuousIndex(point))


def _region(scan: Scan, how: Preparation, reference: sitk.Image, profiles: list[np.ndarray]) -> Region:
    spacing = np.array(reference.GetSpacing())
    first, last = -spacing / 2, spacing * reference.GetSize() - spacing / 2
    point = focus = (first + last) / 2
    if how.uses_point:
        point = focus = _index_of(reference, scan.point) * spacing
        if (point < first).any() or (point > last).any():
            raise ValueError(
                "its point lies outside it. A point is in millimetres towards the patient's left, back and head, as in "
                "DICOM, and NIfTI's first two have the other sign"
            )
    if how.focus == "mask":
        # Of several that are equally large, the middle one
        largest = [np.flatnonzero(each == each.max()) for each in profiles]
        focus = np.array([each[len(each) // 2] for each in largest]) * spacing
    if how.crop == "none":
        return Region(first, last, focus, spacing, first, last)
    low, high = _box(profiles, spacing) if how.crop == "mask" else (point - spacing / 2, point + spacing / 2)
    if how.crop == "point" and how.margin:
        low = high = point
    return Region(low - how.margin, high + how.margin, focus, spacing, first, last)


def _sampled(scan: Scan, sequence: str, reference: sitk.Image, grids: list[Grid]) -> np.ndarray:
    """Returns the sequence's (slices, height, width) values, which are NaN outside it."""
    image = scan.volume(sequence).image
    values = np.concatenate([_resampled(_averaged(image, grid), reference, grid, np.nan) for grid in grids])
    if np.isnan(values).all():
        raise InputError(f"{scan.name}: the sequence {sequence} lies elsewhere. Register the sequences to one another.")
    return values


def _averaged(image: sitk.Image, grid: Grid) -> sitk.Image:
    """Averages the voxels that fall into one of the grid's, or a small lesion could lie between two samples."""
    factors = np.clip(np.floor(grid.spacing / image.GetSpacing() + 1e-3), 1, image.GetSize()).astype(int)
    # The mean of whole numbers would be rounded.
    return sitk.BinShrink(sitk.Cast(image, sitk.sitkFloat32), factors.tolist()) if factors.max() > 1 else image


def _resampled(image: sitk.Image, reference: sitk.Image, grid: Grid, outside: float) -> np.ndarray:
    origin = reference.TransformContinuousIndexToPhysicalPoint((grid.first / reference.GetSpacing()).tolist())
    placed = origin, grid.spacing.tolist(), reference.GetDirection()
    sampled = sitk.Resample(
        image, grid.size.tolist(), sitk.Transform(), sitk.sitkLinear, *placed, outside, sitk.sitkFloat32
    )
    return grid.as_slices(sitk.GetArrayFromImage(sampled))
