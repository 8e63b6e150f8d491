"""A DICOM file's header and its frames, which pass through the transforms of the standard's part 3, section C.11."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from cvrunner.sources.dicom.library import pydicom, stored_values
from cvrunner.sources.interface import RawImage, UnreadableError, check_pixel_limit
from cvrunner.sources.scaling import apply_window
from cvrunner.sources.scan import FRAME, Geometry, Slice, Slices, check_voxel_limit, finite_range, slice_index

LARGE_VALUE = "64 KB"  # read only when it is asked for, as the pixels are
PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# DICOM's axes run to the left, to the back and upwards.
TO_RIGHT_FRONT_UP = np.diag([-1, -1, 1])
UNEVENNESS = 0.1  # of the distance between two frames, that still counts as even
AS_STORED = "leave `orientation` unset to read its frames as they are stored"
Display = Callable[[np.ndarray], np.ndarray]


class Header:
    def __init__(self, path: Path) -> None:
        # Old files lack the preamble, and with it any word on their encoding.
        dataset: Any = pydicom.dcmread(path, defer_size=LARGE_VALUE, force=True)
        self.dataset = dataset
        if not any(keyword in dataset for keyword in PIXEL_KEYWORDS):
            is_dicom = dataset.preamble is not None or "SOPClassUID" in dataset
            raise UnreadableError("it holds no image, or is cut short" if is_dicom else "it is not DICOM")
        if dataset.get("SOPClassUID") == pydicom.uid.VLWholeSlideMicroscopyImageStorage:
            raise UnreadableError("it is a whole slide; see `cvrunner embed`")
        if not dataset.file_meta.get("TransferSyntaxUID"):
            dataset.file_meta.TransferSyntaxUID = {
                (True, True): pydicom.uid.ImplicitVRLittleEndian,
                (False, True): pydicom.uid.ExplicitVRLittleEndian,
                (False, False): pydicom.uid.ExplicitVRBigEndian,
            }[dataset.original_encoding]
        self.frames = int(dataset.get("NumberOfFrames") or 1)
        self.shape = (self.frames, dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
        check_voxel_limit(*self.shape)
        check_pixel_limit(dataset.Columns, dataset.Rows)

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
                raise UnreadableError(f"its frames state no position; {AS_STORED}")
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
            raise UnreadableError(f"its frames are not one evenly spaced stack; {AS_STORED}")
        steps = np.column_stack([gap, height * down_a_column, width * along_a_row])
        return Geometry(self.shape[:3], TO_RIGHT_FRONT_UP @ steps), order


class Stack:
    def __init__(self, header: Header) -> None:
        self._header, self._dataset = header, header.dataset
        self._stored = stored_values(header.dataset).reshape(header.shape)  # (frames, height, width, samples)
        self._kind = self._dataset.PhotometricInterpretation
        self._is_grey = self._kind in ("MONOCHROME1", "MONOCHROME2")
        if not (self._is_grey or self._kind in ("PALETTE COLOR", "RGB") or self._kind.startswith("YBR")):
            raise UnreadableError("its samples are neither grey nor RGB")

    def values(self, slice_id: Slice | None) -> RawImage:
        frames = self._header.frames
        if slice_id is None and frames > 1:
            raise UnreadableError(f"it has {frames:,} frames; name one, as in {Slice(FRAME, 1)}")
        if slice_id is None or slice_id.plane == FRAME:
            frame = slice_index(slice_id, frames) if slice_id else 0
            colours, aspect = self._modality_values(frame), self._header.aspect(frame)
        else:
            geometry, order = self._header.placement
            frame = int(order[frames // 2])  # a slice may cross every frame, and needs one window
            colours, aspect = geometry.cut(self._volume, slice_id)
        # The standard has both on one image, and then they mean one inversion.
        inverted = self._kind == "MONOCHROME1" or self._dataset.get("PresentationLUTShape") == "INVERSE"
        return RawImage(colours, display=self._display(frame), inverted=inverted, aspect=aspect)

    def _modality_values(self, frame: int) -> np.ndarray:
        """Returns a frame's colours, or its values after the modality transform, such as Hounsfield units."""
        stored = self._stored[frame]
        if self._kind == "PALETTE COLOR":
            return pydicom.pixels.apply_color_lut(stored[..., 0], self._dataset)[..., :3]
        if not self._is_grey:
            return stored  # pydicom has made them RGB
        stated = self._header.of_frame(frame, "PixelValueTransformationSequence")
        if tables := stated.get("ModalityLUTSequence"):
            # Wide, since pydicom subtracts the table's start in the array's own type.
            stored, transform = stored.astype(np.int64), self._transform(ModalityLUTSequence=tables)
        else:
            slope, intercept = stated.get("RescaleSlope") or 1, stated.get("RescaleIntercept") or 0
            transform = self._transform(RescaleSlope=slope, RescaleIntercept=intercept)
        return pydicom.pixels.apply_modality_lut(stored, transform)

    @cached_property
    def _volume(self) -> np.ndarray:
        volume = np.empty((*self._header.shape[:3], 1 if self._is_grey else 3), np.float32)
        for layer, frame in zip(volume, self._header.placement[1], strict=True):
            layer[:] = self._modality_values(frame)
        return volume

    def _display(self, frame: int) -> Display:
        """Returns the VOI transform, which is the first table, else the first window, else the range of the values."""
        if not self._is_grey:
            is_palette = self._kind == "PALETTE COLOR"
            bits = self._dataset.RedPaletteColorLookupTableDescriptor[2] if is_palette else self._dataset.BitsStored
            return partial(apply_window, low=0, high=2**bits - 1)
        stated = self._header.of_frame(frame, "FrameVOILUTSequence")
        if (tables := stated.get("VOILUTSequence")) and tables[0].get("LUTData"):
            return partial(self._through_table, tables[0])
        centre, width = (_first(stated.get(keyword)) for keyword in ("WindowCenter", "WindowWidth"))
        if centre is None or width is None or width <= 0:
            return partial(apply_window, low=self._range[0], high=self._range[1])
        function = stated.get("VOILUTFunction") or "LINEAR"
        window = self._transform(
            WindowCenter=centre,
            WindowWidth=width,
            VOILUTFunction="LINEAR_EXACT" if function == "LINEAR" and width <= 1 else function,
            # These make the output run from 0 to 255, whatever bits the file's encoding claims.
            PhotometricInterpretation="MONOCHROME2",
            BitsStored=8,
            PixelRepresentation=0,
        )
        return partial(pydicom.pixels.apply_windowing, ds=window)

    def _through_table(self, table: Any, colours: np.ndarray) -> np.ndarray:
        entries, first, bits = table.LUTDescriptor
        # pydicom indexes a table in the type of its entries, which 8 bits would overflow.
        wide = pydicom.Dataset({table["LUTData"].tag: table["LUTData"]})
        wide.add(pydicom.DataElement("LUTDescriptor", "US", [entries, 0, 16]))
        indices = (np.rint(colours.astype(np.float64)) - first).clip(0, (entries or 2**16) - 1).astype(np.int64)
        return apply_window(pydicom.pixels.apply_voi(indices, self._transform(VOILUTSequence=[wide])), 0, 2**bits - 1)

    @cached_property
    def _range(self) -> tuple[float, float]:
        """Returns the range of the values without padding. It spans all frames, so that they stay comparable."""
        is_8_bit = self._stored.dtype == np.uint8 and self._dataset.BitsStored == 8
        if is_8_bit and np.array_equal(self._modality_values(0), self._stored[0]):
            return 0, 255
        ends = [
            finite_range(self._modality_values(frame)[~self._padding(frame)]) for frame in range(self._header.frames)
        ]
        low, high = min(low for low, _ in ends), max(high for _, high in ends)
        return (low, high) if low <= high else (0, 0)

    def _padding(self, frame: int) -> np.ndarray:
        stored, value = self._stored[frame], self._dataset.get("PixelPaddingValue")
        if not isinstance(value, int):
            return np.zeros(stored.shape, bool)
        limit = self._dataset.get("PixelPaddingRangeLimit")
        # Scanners write a negative value as an unsigned one, too.
        low, high = np.sort(np.array([value, value if limit is None else limit]).astype(stored.dtype))
        return (low <= stored) & (stored <= high)

    def _transform(self, **elements: object) -> Any:
        """Returns a data set that holds one transform, because pydicom looks for those only at the top of a header."""
        dataset: Any = pydicom.Dataset()
        dataset.file_meta = self._dataset.file_meta  # for a table's byte order
        dataset.update(elements)
        return dataset


def _first(value: Any) -> float | None:
    value = value[0] if isinstance(value, pydicom.multival.MultiValue) else value
    return None if value in (None, "") else float(value)
