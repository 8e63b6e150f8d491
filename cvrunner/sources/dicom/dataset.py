"""A DICOM file's header and its frames, which pass through the transforms of the standard's part 3, section C.11."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from cvrunner.core.phrases import counted
from cvrunner.sources.dicom.frame_count import frames_held
from cvrunner.sources.dicom.library import YCBCR, pydicom, require_decoder
from cvrunner.sources.dicom.lookup_table import WRONG_BITS, WRONG_LENGTH, LookupTable, entry_bits
from cvrunner.sources.dicom.samples import stored_values
from cvrunner.sources.interface import RawImage, TechnicalTraits, UnreadableError, check_pixel_limit
from cvrunner.sources.scaling import apply_window
from cvrunner.sources.scan import FRAME, Geometry, Slice, Slices, check_voxel_limit, finite_range, slice_index
from cvrunner.sources.tissue import is_padding

LARGE_VALUE = "64 KB"  # read only when it is asked for, as the pixels are
PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# DICOM's axes run to the left, to the back and upwards.
TO_RIGHT_FRONT_UP = np.diag([-1, -1, 1])
UNEVENNESS = 0.1  # of the distance between two frames, that still counts as even
AS_STORED = "leave `orientation` unset to read its frames as they are stored"
GREY = ("MONOCHROME1", "MONOCHROME2")
SAMPLES = dict.fromkeys((*GREY, "PALETTE COLOR"), 1) | dict.fromkeys(("RGB", *YCBCR, "YBR_ICT", "YBR_RCT"), 3)
ENCODING = ("PhotometricInterpretation", "BitsStored", "PixelRepresentation", "LossyImageCompression")
SCANNER = (
    *("Modality", "Manufacturer", "ManufacturerModelName", "DeviceSerialNumber", "StationName", "InstitutionName"),
    *("SoftwareVersions", "MagneticFieldStrength", "ConvolutionKernel"),
)
SPARE_DATA = 0.05  # of a frame, that may be filling at the end of the pixel data
MORE_DATA = "there are more pixels or frames than the header states, and the rest were not read"
TWO_POLARITIES = "PhotometricInterpretation and PresentationLUTShape disagree on which end is white, so it was inverted"
Display = Callable[[np.ndarray], np.ndarray]


def raw_field(dataset: Any, keyword: str) -> bytes:
    """Returns a field for comparing. It is not parsed, so it may be in any character set, or malformed."""
    element = dataset.get_item(keyword)
    value = b"" if element is None or element.value is None else element.value
    return value.strip(b" \0") if isinstance(value, bytes) else str(value).encode()


def frame_header(dataset: Any, frame: int, macro: str) -> Any:
    """Returns the part of a header that describes a frame. An enhanced file keeps it in a functional group."""
    for keyword, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        if (groups := dataset.get(keyword)) and (items := groups[index].get(macro)):
            return items[0]
    return dataset


class Header:
    def __init__(self, path: Path) -> None:
        # Old files lack the preamble, and with it any word on their encoding.
        dataset: Any = pydicom.dcmread(path, defer_size=LARGE_VALUE, force=True)
        self.dataset = dataset
        if not (pixels := next((keyword for keyword in PIXEL_KEYWORDS if keyword in dataset), None)):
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
        require_decoder(dataset.file_meta.TransferSyntaxUID)
        check_voxel_limit(*self.shape[1:])
        check_pixel_limit(dataset.Columns, dataset.Rows)
        if (samples := SAMPLES.get(dataset.PhotometricInterpretation)) is None:
            raise UnreadableError("its samples are neither grey, RGB nor full-range YCbCr")
        if samples != dataset.SamplesPerPixel:
            raise UnreadableError("its PhotometricInterpretation and its SamplesPerPixel disagree")
        # Before the frames become rows of the cohort, which would take long if there were very many.
        self._held = frames_held(path, dataset, pixels)
        if self._held < self.frames:
            raise UnreadableError(
                f"it is damaged or cut short: it states {counted(self.frames, 'frame')}, but holds {int(self._held):,}"
            )
        check_voxel_limit(*self.shape)

    def conflicts(self) -> Iterator[str]:
        """Yields what is wrong with the header that can be seen without decoding the pixels."""
        dataset = self.dataset
        # One byte may make an odd length even.
        if (
            self._held - self.frames
            > max(SPARE_DATA, 8 / (dataset.Rows * dataset.Columns * dataset.BitsAllocated)) + 1e-9
        ):
            yield MORE_DATA
        polarity = dataset.PhotometricInterpretation, dataset.get("PresentationLUTShape")
        if polarity in (("MONOCHROME1", "IDENTITY"), ("MONOCHROME2", "INVERSE")):
            yield TWO_POLARITIES

    @property
    def technical_traits(self) -> TechnicalTraits:
        encoding, scanner = ({keyword: self._bytes(keyword) for keyword in each} for each in (ENCODING, SCANNER))
        measures, scale = self.of_frame(0, "PixelMeasuresSequence"), {}
        for keyword in ("PixelSpacing", "ImagerPixelSpacing", "SliceThickness"):
            with suppress(ValueError):  # a field that the pixels do not need may be malformed
                scale[keyword] = _first(measures.get(keyword))
        return TechnicalTraits(
            {"syntax": str(self.dataset.file_meta.TransferSyntaxUID), **encoding}, {**scanner}, {**scale}
        )

    @property
    def patient_id(self) -> bytes:
        return self._bytes("PatientID")

    @property
    def series(self) -> bytes | None:
        """Returns what the slices of one volume share, or None for an image with no position, such as a radiograph."""
        return self._bytes("SeriesInstanceUID") if "ImagePositionPatient" in self.dataset else None

    def _bytes(self, keyword: str) -> bytes:
        return raw_field(self.dataset, keyword)

    def of_frame(self, frame: int, macro: str) -> Any:
        return frame_header(self.dataset, frame, macro)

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
        self._stored, conflicts = stored_values(header.dataset, header.shape)  # (frames, height, width, samples)
        self._kind = self._dataset.PhotometricInterpretation
        self._is_grey = self._kind in GREY
        self.conflicts = (*header.conflicts(), *conflicts)

    @property
    def is_inverted(self) -> bool:
        # The standard has both on one image, and then they mean one inversion.
        return self._kind == "MONOCHROME1" or self._dataset.get("PresentationLUTShape") == "INVERSE"

    def stated_display(self, frame: int) -> Display | None:
        """Returns a grey frame's VOI transform, if the header has one."""
        stated = self._header.of_frame(frame, "FrameVOILUTSequence")
        has_window = _first(stated.get("WindowCenter")) is not None and (_first(stated.get("WindowWidth")) or 0) > 0
        return self._display(frame)[0] if has_window or stated.get("VOILUTSequence") else None

    def values(self, slice_id: Slice | None) -> RawImage:
        frames = self._header.frames
        if slice_id is None and frames > 1:
            raise UnreadableError(f"it has {frames:,} frames; name one, as in {Slice(FRAME, 1)}")
        if slice_id is None or slice_id.plane == FRAME:
            frame = slice_index(slice_id, frames) if slice_id else 0
            colours, aspect = self.modality_values(frame), self._header.aspect(frame)
            padding = self.padding(frame)
        else:
            geometry, order = self._header.placement
            frame = int(order[frames // 2])  # a slice may cross every frame, and needs one window
            colours, aspect = geometry.cut(self._volume, slice_id)
            padding = geometry.cut(self._volume_padding, slice_id)[0]
        display, conflicts = self._display(frame)
        if (table := self._modality_table(frame)) and WRONG_LENGTH in table.conflicts:
            conflicts += (WRONG_LENGTH,)
        conflicts += self.conflicts
        return RawImage(colours, None, display, self.is_inverted, aspect, padding, conflicts, self._header.series)

    def modality_values(self, frame: int) -> np.ndarray:
        """Returns a frame's colours, or its values after the modality transform, such as Hounsfield units."""
        stored = self._stored[frame]
        if self._kind == "PALETTE COLOR":
            return pydicom.pixels.apply_color_lut(stored[..., 0], self._dataset)[..., :3]
        if not self._is_grey:
            return stored
        if table := self._modality_table(frame):
            return table(stored)
        slope, intercept = self._rescaling(frame)
        return stored.astype(np.float64) * slope + intercept

    def _modality_table(self, frame: int) -> LookupTable | None:
        tables = self._header.of_frame(frame, "PixelValueTransformationSequence").get("ModalityLUTSequence")
        return self._table(tables[0], self._stored.dtype.kind == "i") if tables and self._is_grey else None

    def _rescaling(self, frame: int) -> tuple[float, float]:
        stated = self._header.of_frame(frame, "PixelValueTransformationSequence")
        return float(stated.get("RescaleSlope") or 1), float(stated.get("RescaleIntercept") or 0)

    def _may_be_negative(self, frame: int) -> bool:
        """Returns whether the modality transform can give a negative value, as Hounsfield units always can."""
        if self._modality_table(frame):
            return False
        slope, intercept = self._rescaling(frame)
        is_signed = self._stored.dtype.kind != "u" or self._dataset.get("Modality") == "CT"
        return is_signed or min(intercept, slope * (2**self._dataset.BitsStored - 1) + intercept) < 0

    def _table(self, item: Any, has_signed_input: bool) -> LookupTable:
        return LookupTable.read(item, has_signed_input, self._dataset.file_meta.TransferSyntaxUID.is_little_endian)

    @cached_property
    def _volume(self) -> np.ndarray:
        volume = np.empty((*self._header.shape[:3], 1 if self._is_grey else 3), np.float32)
        for layer, frame in zip(volume, self._header.placement[1], strict=True):
            layer[:] = self.modality_values(frame)
        return volume

    @cached_property
    def _volume_padding(self) -> np.ndarray:
        return np.stack([self.padding(frame) for frame in self._header.placement[1]])

    def _display(self, frame: int) -> tuple[Display, tuple[str, ...]]:
        """Returns the VOI transform and its conflicts. It is the first table, the first window or the full range."""
        if self._kind == "PALETTE COLOR":
            stated_bits = self._dataset.RedPaletteColorLookupTableDescriptor[2]
            bits = self._palette_bits
            return partial(apply_window, low=0, high=2**bits - 1), () if bits == stated_bits else (WRONG_BITS,)
        if not self._is_grey:
            return partial(apply_window, low=0, high=2**self._dataset.BitsStored - 1), ()
        stated = self._header.of_frame(frame, "FrameVOILUTSequence")
        if (tables := stated.get("VOILUTSequence")) and tables[0].get("LUTData"):
            table = self._table(tables[0], self._may_be_negative(frame))
            return table.display, table.conflicts
        return self._window(stated), ()

    @cached_property
    def _palette_bits(self) -> int:
        """Returns 8 or 16, whichever the palette's entries really have."""
        count, first, stated = self._dataset.RedPaletteColorLookupTableDescriptor
        every_index = (first + np.arange(count or 2**16)).astype(self._stored.dtype)
        entries = pydicom.pixels.apply_color_lut(every_index, self._dataset)
        return 8 if entry_bits(entries, stated) == 8 else 16

    def _window(self, stated: Any) -> Display:
        centre, width = (_first(stated.get(keyword)) for keyword in ("WindowCenter", "WindowWidth"))
        if centre is None or width is None or width <= 0:
            return partial(apply_window, low=self._range[0], high=self._range[1])
        function = stated.get("VOILUTFunction") or "LINEAR"
        # pydicom looks for a window only at the top of a header, and an enhanced file keeps it deeper.
        window: Any = pydicom.Dataset()
        window.WindowCenter, window.WindowWidth = centre, width
        window.VOILUTFunction = "LINEAR_EXACT" if function == "LINEAR" and width <= 1 else function
        # These make the output run from 0 to 255, whatever bits the file's encoding claims.
        window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = "MONOCHROME2", 8, 0
        return partial(pydicom.pixels.apply_windowing, ds=window)

    @cached_property
    def _range(self) -> tuple[float, float]:
        """Returns the range of the values without padding. It spans all frames, so that they stay comparable."""
        is_8_bit = self._stored.dtype == np.uint8 and self._dataset.BitsStored == 8
        if is_8_bit and np.array_equal(self.modality_values(0), self._stored[0]):
            return 0, 255
        frames = range(self._header.frames)
        ends = [
            finite_range(values[~is_padding(values, self.padding(frame))])
            for frame, values in enumerate(map(self.modality_values, frames))
        ]
        low, high = min(low for low, _ in ends), max(high for _, high in ends)
        return (low, high) if low <= high else (0, 0)

    def padding(self, frame: int) -> np.ndarray:
        """Returns which of a frame's pixels the header says are padding."""
        stored, value = self._stored[frame, ..., :1], self._dataset.get("PixelPaddingValue")
        if not (self._is_grey and isinstance(value, int)):
            return np.zeros(stored.shape, bool)
        limit = self._dataset.get("PixelPaddingRangeLimit")
        # Scanners write a negative value as an unsigned one, too.
        low, high = np.sort(np.array([value, value if limit is None else limit]).astype(stored.dtype))
        return (low <= stored) & (stored <= high)


def _first(value: Any) -> float | None:
    value = value[0] if isinstance(value, pydicom.multival.MultiValue) else value
    return None if value in (None, "") else float(value)
