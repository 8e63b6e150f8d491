"""Reads from a DICOM header which series its file belongs to, and where its frames lie. It reads no pixels."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from cvrunner.sources.dicom.dataset import GREY, frame_header, raw_field
from cvrunner.sources.dicom.library import pydicom, uid

MASK_CLASSES = (uid.RTStructureSetStorage, uid.SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7")  # a label map
HEADERS_KEPT = 30_000  # which take about 50 MB, if each is one slice
# How the frames at one position may differ, and the fields that show it
REPEATS = {
    "echoes": ("EchoNumbers", "EchoTime", "EffectiveEchoTime"),
    "b-values": ("DiffusionBValue",),
    "time points": ("TemporalPositionIdentifier", "TemporalPositionIndex", "TriggerTime", "AcquisitionNumber"),
}
MACROS = {
    "EffectiveEchoTime": "MREchoSequence",
    "DiffusionBValue": "MRDiffusionSequence",
    "TemporalPositionIndex": "FrameContentSequence",
}


@dataclass(frozen=True, eq=False)
class Plane:
    """Where a frame lies, in LPS millimetres."""

    corner: np.ndarray  # the centre of its first pixel
    across: np.ndarray  # one step along a row
    down: np.ndarray  # one step down a column

    @classmethod
    def of(cls, dataset: Any, frame: int) -> "Plane | None":
        with suppress(ValueError, TypeError, IndexError):
            corner, cosines, (height, width) = (
                np.array(frame_header(dataset, frame, macro).get(keyword), float)
                for macro, keyword in (
                    ("PlanePositionSequence", "ImagePositionPatient"),
                    ("PlaneOrientationSequence", "ImageOrientationPatient"),
                    ("PixelMeasuresSequence", "PixelSpacing"),
                )
            )
            across, down = cosines.reshape(2, 3)
            if np.isfinite([corner.reshape(3), across, down]).all() and np.cross(across, down).any() and height * width:
                return cls(corner, width * across, height * down)
        return None

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(self.across, self.down)
        return normal / np.linalg.norm(normal)


@dataclass(frozen=True, eq=False)
class DicomFile:
    """What a series needs to know of one file. The uids are only for comparing, and must reach no output."""

    path: Path
    series: bytes = field(default=b"", repr=False)
    instance: bytes = field(default=b"", repr=False)
    frame_of_reference: bytes = field(default=b"", repr=False)
    series_number: int = 0
    modality: str = ""
    size: tuple[int, int] | None = None  # its rows and columns, if it is an image
    planes: tuple[Plane, ...] = ()  # one for each frame, if all state their position
    is_grey: bool = False
    is_localiser: bool = False
    is_mask: bool = False
    is_damaged: bool = False

    @classmethod
    def of(cls, path: Path) -> "DicomFile":
        try:
            status = path.stat()
            return _remembered(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except Exception:  # pydicom raises many types on damaged files
            return cls(path, is_damaged=True)

    @classmethod
    def described(cls, path: Path, dataset: Any) -> "DicomFile":
        kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
        series = raw_field(dataset, "SeriesInstanceUID")
        if kind in MASK_CLASSES:
            return cls(path, series, is_mask=True)
        if "Columns" not in dataset:
            return cls(path, series, is_damaged=not kind or "Image Storage" in kind.name)
        frames, number = int(dataset.get("NumberOfFrames") or 1), raw_field(dataset, "SeriesNumber")
        is_placed = frames == 1 or len(dataset.get("PerFrameFunctionalGroupsSequence") or ()) >= frames
        planes = [Plane.of(dataset, frame) for frame in range(frames)] if is_placed else []
        return cls(
            path,
            series,
            raw_field(dataset, "SOPInstanceUID"),
            raw_field(dataset, "FrameOfReferenceUID"),
            int(number) if number.isdigit() else 0,
            raw_field(dataset, "Modality").decode("ascii", "replace"),
            (dataset.Rows, dataset.Columns),
            tuple(filter(None, planes)) if all(planes) else (),
            dataset.get("PhotometricInterpretation") in GREY,
            b"LOCALIZER" in raw_field(dataset, "ImageType"),
        )


@lru_cache(HEADERS_KEPT)
def _remembered(path: Path, version: tuple[int, ...]) -> DicomFile:
    """Describes a file once, because each series in a folder needs the headers of all its files."""
    return DicomFile.described(path, read_header(path))


def read_header(path: Path) -> Any:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def kind_of_repeat(frames: list[tuple[Path, int]]) -> str:
    """Returns the word for frames that share a position, such as "echoes", given each one's file and index."""
    datasets = {path: read_header(path) for path in dict(frames)}
    for word, keywords in REPEATS.items():
        for keyword in keywords:
            headers = (
                frame_header(datasets[path], index, MACROS.get(keyword, "FrameContentSequence"))
                for path, index in frames
            )
            if len({raw_field(header, keyword) for header in headers}) > 1:
                return word
    return "images"
