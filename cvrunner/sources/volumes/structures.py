"""Reads the structures of an RTSTRUCT or a DICOM SEG file. Both are drawn on planes, which are stacked into a mask."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from cvrunner.core.phrases import truncated_list
from cvrunner.sources.dicom.dataset import Header, frame_header, raw_field
from cvrunner.sources.dicom.library import uid
from cvrunner.sources.dicom.samples import stored_values
from cvrunner.sources.interface import UnreadableError
from cvrunner.sources.scan import MAX_VALUES
from cvrunner.sources.volumes.grid import placed_image, steps_of
from cvrunner.sources.volumes.headers import MASK_CLASSES, Plane, read_header
from cvrunner.sources.volumes.volume import NO_ORIENTATION, Volume

SAME_PLANE = 0.2  # in millimetres, since contours are often rounded to a tenth
PARALLEL = 0.9999  # the cosine of an angle that counts as none
MAX_THICKNESS = 10  # in millimetres; planes further apart than this belong to separate parts
NAMES_LISTED = 50


class Section(ABC):
    """A part of one structure that lies in one plane."""

    structure: int

    @property
    @abstractmethod
    def outline(self) -> np.ndarray:
        """Returns (points, 3) places in LPS millimetres, which enclose it."""

    @abstractmethod
    def draw(self, canvas: np.ndarray, origin: np.ndarray, steps: np.ndarray) -> None:
        """Adds it to the (y, x) pixels of its structure, on a grid that is parallel to its plane."""


@dataclass(frozen=True, eq=False)
class Contour(Section):
    structure: int
    points: np.ndarray

    @property
    def outline(self) -> np.ndarray:
        return self.points

    def draw(self, canvas: np.ndarray, origin: np.ndarray, steps: np.ndarray) -> None:
        """Flips each pixel whose centre it encloses, so that a contour within another is a hole."""
        x, y, _ = np.linalg.solve(steps, (self.points - origin).T)
        next_x, next_y, rows = np.roll(x, -1), np.roll(y, -1), np.arange(len(canvas))[:, None]
        row, edge = np.nonzero((y <= rows) != (next_y <= rows))
        crossing = x[edge] + (row - y[edge]) * (next_x - x)[edge] / (next_y - y)[edge]
        crossings = np.zeros(canvas.shape, bool)
        np.logical_xor.at(crossings, (row, np.ceil(crossing).astype(int)), True)
        canvas ^= np.logical_xor.accumulate(crossings, axis=1)


@dataclass(frozen=True, eq=False)
class SegmentFrame(Section):
    """The box around a frame's labelled pixels."""

    structure: int
    pixels: np.ndarray
    plane: Plane

    @property
    def outline(self) -> np.ndarray:
        (rows, columns), plane = self.pixels.shape, self.plane
        return np.array([plane.corner + x * plane.across + y * plane.down for x in (-1, columns) for y in (-1, rows)])

    def draw(self, canvas: np.ndarray, origin: np.ndarray, steps: np.ndarray) -> None:
        plane = self.plane
        # It is made so thick that it is sure to reach the canvas.
        extruded = np.column_stack([plane.across, plane.down, 100 * MAX_THICKNESS * plane.normal])
        frame = placed_image(self.pixels[None].astype(np.uint8), plane.corner, extruded)
        grid = placed_image(canvas[None].astype(np.uint8), origin, steps)
        canvas |= sitk.GetArrayFromImage(sitk.Resample(frame, grid, interpolator=sitk.sitkNearestNeighbor))[0] > 0


class StructureFile(ABC):
    names: dict[int, str]  # of each structure, by its number
    thickness: float | None = None  # of a plane, if the file states it

    @abstractmethod
    def frame_of_reference(self, number: int) -> bytes: ...

    @abstractmethod
    def sections(self, numbers: set[int]) -> Iterator[Section]: ...


class StructureSet(StructureFile):
    """An RTSTRUCT file."""

    def __init__(self, dataset: Any) -> None:
        self._rois = {int(roi.ROINumber): roi for roi in dataset.get("StructureSetROISequence") or ()}
        self._contours = dataset.get("ROIContourSequence") or ()
        self.names = {number: str(roi.get("ROIName") or "").strip() for number, roi in self._rois.items()}

    def frame_of_reference(self, number: int) -> bytes:
        return raw_field(self._rois[number], "ReferencedFrameOfReferenceUID")

    def sections(self, numbers: set[int]) -> Iterator[Section]:
        for roi in (roi for roi in self._contours if int(roi.ReferencedROINumber) in numbers):
            closed = (
                each for each in roi.get("ContourSequence") or () if each.ContourGeometricType.startswith("CLOSED")
            )
            # A contour that is stored twice would be its own hole.
            for text in dict.fromkeys(raw_field(each, "ContourData") for each in closed):
                if len(points := np.array(text.split(b"\\") if text else [], float).reshape(-1, 3)) > 2:
                    yield Contour(int(roi.ReferencedROINumber), points)


class Segmentation(StructureFile):
    """A DICOM SEG file, which is binary, fractional or a label map."""

    def __init__(self, path: Path) -> None:
        self._header = Header(path)
        self._dataset = dataset = self._header.dataset
        segments = (each for each in dataset.SegmentSequence if each.SegmentNumber)  # 0 is a label map's background
        self.names = {int(each.SegmentNumber): str(each.get("SegmentLabel") or "").strip() for each in segments}
        self.thickness = abs(float(self._header.of_frame(0, "PixelMeasuresSequence").get("SpacingBetweenSlices") or 0))

    def frame_of_reference(self, number: int) -> bytes:
        return raw_field(self._dataset, "FrameOfReferenceUID")

    def sections(self, numbers: set[int]) -> Iterator[Section]:
        dataset, frames = self._dataset, stored_values(self._dataset, self._header.shape)[0][..., 0]
        for index in range(self._header.frames):
            if dataset.SegmentationType == "LABELMAP":
                number, inside = 0, np.isin(frames[index], list(numbers))
            else:
                number = int(frame_header(dataset, index, "SegmentIdentificationSequence").ReferencedSegmentNumber)
                if number not in numbers:
                    continue
                inside = frames[index] >= (dataset.get("MaximumFractionalValue") or 1) / 2
            if inside.any():
                if not (plane := Plane.of(dataset, index)):
                    raise UnreadableError("the mask cannot be matched to its scan, because it states no position")
                rows, columns = (np.flatnonzero(inside.any(axis=axis)) for axis in (1, 0))
                corner = plane.corner + columns[0] * plane.across + rows[0] * plane.down
                box = inside[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy()
                yield SegmentFrame(number, box, Plane(corner, plane.across, plane.down))


def dicom_mask(path: Path, scan: Volume, wanted: Sequence[str]) -> sitk.Image:
    """Returns the union of the wanted structures, on a grid that just holds them."""
    dataset = None if path.is_dir() else read_header(path)
    if dataset is None or dataset.get("SOPClassUID") not in MASK_CLASSES:
        raise UnreadableError("it is no mask; in DICOM, a mask is one RTSTRUCT or SEG file")
    file = StructureSet(dataset) if dataset.SOPClassUID == uid.RTStructureSetStorage else Segmentation(path)
    numbers = _chosen(file.names, wanted)
    if NO_ORIENTATION in scan.notes:
        raise UnreadableError("the mask cannot be matched to its scan, because its scan states no orientation")
    if scan.frame_of_reference and set(map(file.frame_of_reference, numbers)) - {b"", scan.frame_of_reference}:
        raise UnreadableError("the mask belongs to another frame of reference, so it was drawn on another scan")
    if not (sections := list(file.sections(numbers))):
        raise UnreadableError("the mask is empty")
    return _stacked(sections, scan, file.thickness)


def _chosen(names: dict[int, str], wanted: Sequence[str]) -> set[int]:
    if not names:
        raise UnreadableError("the mask is empty: it has no structure")
    listed = truncated_list((f"'{name}' ({number})" for number, name in sorted(names.items())), NAMES_LISTED)
    if not wanted and len(names) > 1:
        raise UnreadableError(f"it has {len(names):,} structures, so name the ones to use: {listed}")
    chosen = set() if wanted else set(names)
    for each in wanted:
        found = (
            {number for number, name in names.items() if name == each}
            or {number for number, name in names.items() if name.casefold() == each.casefold()}
            or {number for number in names if each.isdecimal() and number == int(each)}
        )
        if not found:
            raise UnreadableError(f"it has no structure '{each}'; it has {listed}")
        chosen |= found
    return chosen


def _stacked(sections: Sequence[Section], scan: Volume, thickness: float | None) -> sitk.Image:
    """Returns the sections as a mask, in which each fills the thickness of the slice that it was drawn on."""
    anchor, steps = _drawing_grid(sections, scan.image)
    pitch = float(np.linalg.norm(steps[:, 2]))
    outlines = [np.linalg.solve(steps, (each.outline - anchor).T).T for each in sections]  # as indices of the grid
    depths = pitch * np.array([outline[:, 2].mean() for outline in outlines])
    if max(np.ptp(outline[:, 2]) for outline in outlines) > 1:
        raise UnreadableError("its contours do not lie in parallel planes")
    order = np.argsort(depths)
    planes = np.split(order, 1 + np.flatnonzero(np.diff(depths[order]) > min(SAME_PLANE, pitch / 4)))
    acquired = None
    if scan.acquired and abs(_unit(scan.acquired.steps[:, 2]) @ steps[:, 2]) > PARALLEL * pitch:
        acquired = np.sort((scan.acquired.corners - anchor) @ steps[:, 2] / pitch)
    slabs = _slabs(np.array([depths[each].mean() for each in planes]), acquired, thickness, pitch) / pitch

    points = np.concatenate(outlines)[:, :2]
    first = np.floor([*points.min(axis=0), slabs.min()]) - 1
    size = np.ceil([*points.max(axis=0), slabs.max()]) + 2 - first
    if not size.prod() <= MAX_VALUES:
        raise UnreadableError("the mask lies largely outside its scan")
    mask, origin = np.zeros(size[::-1].astype(int), bool), anchor + steps @ first
    for plane, (start, end) in zip(planes, np.ceil(slabs - first[2] - 1e-3).astype(int), strict=True):
        canvases: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(mask.shape[1:], bool))
        for section in (sections[each] for each in plane):
            section.draw(canvases[section.structure], origin + start * steps[:, 2], steps)
        mask[start:end] |= np.any(list(canvases.values()), axis=0)
    return placed_image(mask.view(np.uint8), origin, steps)


def _drawing_grid(sections: Sequence[Section], scan: sitk.Image) -> tuple[np.ndarray, np.ndarray]:
    """Returns a point and the steps of a grid whose third axis crosses the sections. It is the scan's, if that does."""
    outlines = np.concatenate([each.outline - each.outline.mean(axis=0) for each in sections])
    if not np.isfinite(outlines).all():
        raise UnreadableError("its contours are damaged")
    axes, steps = np.linalg.eigh(outlines.T @ outlines).eigenvectors[:, ::-1], steps_of(scan)
    cosines = np.abs(axes[:, 2] @ steps) / scan.GetSpacing()
    if cosines.max() > PARALLEL:
        return np.array(scan.GetOrigin()), np.roll(steps, 2 - cosines.argmax(), axis=1)
    return sections[0].outline[0], min(scan.GetSpacing()) * axes


def _slabs(depths: np.ndarray, acquired: np.ndarray | None, thickness: float | None, pitch: float) -> np.ndarray:
    """Returns the depths at which each plane's slice begins and ends.

    Planes on the slices of an unevenly spaced scan reach halfway to the next slice. Others are as thick as their file
    says or as they lie apart, so a structure that was drawn on every second slice has no gaps.
    """
    if acquired is not None and np.ptp(gaps := np.diff(acquired)) > SAME_PLANE:
        nearest = np.abs(depths[:, None] - acquired).argmin(axis=1)
        if np.abs(depths - acquired[nearest]).max() <= SAME_PLANE:
            edges = np.concatenate([acquired[:1] - gaps[0] / 2, acquired[:-1] + gaps / 2, acquired[-1:] + gaps[-1] / 2])
            return np.column_stack([edges[nearest], edges[nearest + 1]])
    gaps = np.diff(depths)
    if not thickness:
        narrowest = gaps.min(initial=np.inf)
        thickness = narrowest if len(gaps) > 1 and narrowest <= MAX_THICKNESS else min(narrowest, pitch)
    # Neighbours meet exactly, although their positions are rounded.
    reach = np.where(gaps < 1.5 * thickness, gaps, thickness) / 2
    return np.column_stack([depths - np.append(thickness / 2, reach), depths + np.append(reach, thickness / 2)])


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
