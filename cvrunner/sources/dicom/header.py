"""A DICOM file's header and its frames, which pass through the transforms of the standard's part 3, section C.11."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cvrunner.sources.dicom.library import pydicom
from cvrunner.sources.raster import Unreadable, require_few_pixels
from cvrunner.sources.scan import require_few_values
from cvrunner.sources.slice_names import FRAME, Slices
from cvrunner.sources.volume import Geometry

LARGE_VALUE = "64 KB"  # read only when it is asked for, as the pixels are
PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# DICOM's axes run to the left, to the back and upwards.
TO_RIGHT_FRONT_UP = np.diag([-1, -1, 1])
UNEVENNESS = 0.1  # of the distance between two frames, that still counts as even
AS_STORED = "leave `orientation` unset to read its frames as they are stored"


class Header:
    def __init__(self, path: Path) -> None:
        # Old files lack the preamble, and with it any word on their encoding.
        dataset: Any = pydicom.dcmread(path, defer_size=LARGE_VALUE, force=True)
        self.dataset = dataset
        if not any(keyword in dataset for keyword in PIXEL_KEYWORDS):
            is_dicom = dataset.preamble is not None or "SOPClassUID" in dataset
            raise Unreadable("it holds no image, or is cut short" if is_dicom else "it is not DICOM")
        if dataset.get("SOPClassUID") == pydicom.uid.VLWholeSlideMicroscopyImageStorage:
            raise Unreadable("it is a whole slide; see `cvrunner embed`")
        if not dataset.file_meta.get("TransferSyntaxUID"):
            dataset.file_meta.TransferSyntaxUID = {
                (True, True): pydicom.uid.ImplicitVRLittleEndian,
                (False, True): pydicom.uid.ExplicitVRLittleEndian,
                (False, False): pydicom.uid.ExplicitVRBigEndian,
            }[dataset.original_encoding]
        self.frames = int(dataset.get("NumberOfFrames") or 1)
        self.shape = (self.frames, dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
        require_few_values(*self.shape)
        require_few_pixels(dataset.Columns, dataset.Rows)

    @property
    def patient_id(self) -> bytes:
        element = self.dataset.get_item("PatientID")  # its bytes, whatever their character set
        return bytes(element.value or b"").strip(b" \0") if element else b""

    def of_frame(self, frame: int, macro: str) -> Any:
        """Returns the part of the header that describes a frame. An enhanced file keeps it in a functional group."""
        for keyword, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
            if (groups := self.dataset.get(keyword)) and (items := groups[index].get(macro)):
                return items[0]
        return self.dataset

    def aspect(self, frame: int) -> float:
        """Returns a pixel's height over its width."""
        measures = self.of_frame(frame, "PixelMeasuresSequence")
        for keyword in ("PixelSpacing", "ImagerPixelSpacing", "PixelAspectRatio"):
            sides = np.array(measures.get(keyword) or [], float)
            if sides.shape == (2,) and (sides > 0).all():
                return sides[0] / sides[1]
        return 1

    def slices(self, plane: str | None) -> Slices | None:
        if self.frames == 1:
            return None
        return self.placement[0].slices(plane) if plane else Slices(FRAME, self.frames)

    @cached_property
    def placement(self) -> tuple[Geometry, np.ndarray]:
        """Returns the geometry of the frames as one volume, and the order in which they make it."""

        def each(macro: str, keyword: str) -> np.ndarray:
            values = [self.of_frame(frame, macro).get(keyword) for frame in range(self.frames)]
            if not all(values):
                raise Unreadable(f"its frames state no position; {AS_STORED}")
            return np.array(values, float)

        cosines = each("PlaneOrientationSequence", "ImageOrientationPatient")
        corners = each("PlanePositionSequence", "ImagePositionPatient")
        height, width = each("PixelMeasuresSequence", "PixelSpacing")[0]
        along_a_row, down_a_column = cosines[0].reshape(2, 3)
        order = np.argsort(corners @ np.cross(along_a_row, down_a_column))
        gaps = np.diff(corners[order], axis=0)
        gap = gaps.mean(axis=0) if len(gaps) else np.zeros(3)
        is_even = gap.any() and np.abs(gaps - gap).max() <= UNEVENNESS * np.linalg.norm(gap)
        if not is_even or not np.allclose(cosines, cosines[0], atol=0.01):
            raise Unreadable(f"its frames are not one evenly spaced stack; {AS_STORED}")
        steps = np.column_stack([gap, height * down_a_column, width * along_a_row])
        return Geometry(self.shape[:3], TO_RIGHT_FRONT_UP @ steps), order
