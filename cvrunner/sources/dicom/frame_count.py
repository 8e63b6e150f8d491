"""Counts the frames that a DICOM file really holds, without decoding any."""

from pathlib import Path
from typing import Any

from cvrunner.sources.dicom.library import pydicom, uid

ITEM_HEADER = 8  # bytes of tag and length
FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff", b"\0\0\0\x0cjP")  # JPEG and JPEG-LS, JPEG 2000, and its JP2 box


def frames_held(path: Path, dataset: Any, keyword: str) -> float:
    """Returns the number of frames in the element `keyword`, with a fraction if uncompressed data end within one."""
    element, syntax = dataset.get_item(keyword, keep_deferred=True), dataset.file_meta.TransferSyntaxUID
    if syntax.is_encapsulated:
        with path.open("rb") as file:
            file.seek(element.value_tell)
            pydicom.encaps.parse_basic_offsets(file)
            count, offsets = pydicom.encaps.parse_fragments(file)
            if syntax == uid.RLELossless:  # which has one fragment a frame
                return count
            starts = 0
            for offset in offsets:
                file.seek(offset + ITEM_HEADER)
                starts += file.read(ITEM_HEADER).startswith(FRAME_STARTS)
            return starts or count
    length = element.length if syntax.is_deflated else min(element.length, path.stat().st_size - element.value_tell)
    # Two pixels of YBR_FULL_422 share their two colour samples.
    samples = 2 if dataset.PhotometricInterpretation == "YBR_FULL_422" else dataset.SamplesPerPixel
    return 8 * length / (dataset.Rows * dataset.Columns * samples * dataset.BitsAllocated)
