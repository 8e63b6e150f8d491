"""Refuses a slide whose pixels OpenSlide would misread.

OpenSlide trusts a file's header and makes RGB of whatever it finds, so it shows the first of several channels as grey,
and YCbCr under a header that says RGB in false colours.
"""

import io
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import ceil, prod
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, JpegImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from cvrunner.core.errors import InputError
from cvrunner.slides.dicom_series import is_dicom, series_of

# These are the vendors whose tiled pages are the levels. OpenSlide checks the others' layouts itself.
PLAIN_TIFFS = (None, "generic-tiff", "aperio")
COLOUR_SAMPLES = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.SEPARATED: 4, PHOTOMETRIC.PALETTE: 1}
AXES = {"C": "channels", "Z": "focal planes", "T": "time points"}
SAMPLED_TILES = 8
# A pixel is glass if it is this bright and its colours are this close. A picture shows glass if this share of it is.
GLASS_BRIGHTNESS, GLASS_RANGE, GLASS_SHARE = 180, 20, 0.02
MAX_SHAPE_RATIO, SMALL_LEVEL = 1.25, 128  # rounding and padding change the shape of a small level

# A damaged slide is refused by name, to which tifffile's own nameless lines on the terminal add nothing.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def require_plain_rgb(path: Path) -> None:
    """Raises an InputError that names the layout, unless OpenSlide would give this slide's true colours."""
    import openslide

    vendor, fault = openslide.OpenSlide.detect_format(path), None
    with suppress(Exception):  # the file is damaged, or of another format, and OpenSlide will say so
        if is_dicom(path):
            fault = next(_dicom_faults(path), None)
        elif vendor in PLAIN_TIFFS:
            with tifffile.TiffFile(path) as file:
                fault = next(_tiff_faults(file), None)
    if fault:
        raise InputError(f"{path}: {fault}")


def is_grey(overview: Image.Image) -> bool:
    """Returns whether the overview has contrast but no colour, as one channel of a slide in any format has."""
    pixels = np.asarray(overview)
    return bool((pixels == pixels[..., :1]).all() and np.ptp(pixels) > 32)


def _tiff_faults(file: tifffile.TiffFile) -> Iterator[str]:
    first, series = file.pages.first, file.series[0]
    advice = "export it as a tiled TIFF in 8-bit RGB"
    if not first.is_tiled:
        yield f"it is a TIFF in strips; {advice}"
    if not file.is_svs and prod(series.shape) > prod(first.shape):
        axis, count = next((axis, n) for axis, n in zip(series.axes, series.shape, strict=True) if n > 1)
        yield f"it is a stack of {count} {AXES.get(axis, 'pages')}, of which only the first would be read; {advice}"
    pages = (page.aspage() for page in file.pages)
    for page in (page for page in pages if page.is_tiled and (page.index == 0 or page.is_reduced or file.is_svs)):
        if layout := _tiff_layout(page):
            yield f"its pixels are {layout}; {advice}"
        ratio = (page.imagewidth / page.imagelength) / (first.imagewidth / first.imagelength)
        if max(ratio, 1 / ratio) > MAX_SHAPE_RATIO and min(page.imagewidth, page.imagelength) > SMALL_LEVEL:
            yield f"its level of {page.imagewidth} × {page.imagelength} pixels has another shape than the slide"
        if page.compression == COMPRESSION.JPEG and page.planarconfig == PLANARCONFIG.CONTIG:
            tables = page.jpegtables
            streams = (tables[:-2] + tile[2:] if tables else tile for tile in _sampled_tiles(page))
            if page.samplesperpixel == 3:
                yield from _colour_faults(streams, "RGB" if page.photometric == PHOTOMETRIC.RGB else "YCbCr")


def _tiff_layout(page: tifffile.TiffPage) -> str | None:
    """Returns the name of the page's layout, if it is one that would be misread."""
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        return "greyscale" if page.samplesperpixel == 1 else f"{page.samplesperpixel} greyscale channels"
    if page.photometric not in COLOUR_SAMPLES:
        return f"in the colour space {PHOTOMETRIC(page.photometric).name}"
    has_alpha = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    if page.samplesperpixel != COLOUR_SAMPLES[PHOTOMETRIC(page.photometric)] + has_alpha:
        return f"{page.samplesperpixel} channels"
    if page.dtype not in (np.uint8, np.uint16) or page.bitspersample not in (8, 16):
        return f"{page.bitspersample}-bit samples of the type {page.dtype}"
    if (orientation := page.tags.valueof("Orientation", 1)) != 1:
        return f"stored mirrored or rotated (orientation {int(orientation)})"
    if page.dtype == np.uint16:  # only the upper 8 bits are read
        decoded = (page.decode(tile, 0)[0] for tile in _sampled_tiles(page))
        if 0 < (bits := max(int(np.max(values)) for values in decoded if values is not None).bit_length()) < 16:
            return f"{bits}-bit values in 16-bit samples"
    return None


def _evenly(count: int) -> list[int]:
    return np.unique(np.linspace(0, count - 1, min(SAMPLED_TILES, count)).astype(int)).tolist()


def _sampled_tiles(page: tifffile.TiffPage) -> Iterator[bytes]:
    stored = np.flatnonzero(page.databytecounts)
    for index in stored[_evenly(len(stored))]:
        page.parent.filehandle.seek(page.dataoffsets[index])
        yield page.parent.filehandle.read(page.databytecounts[index])


def _dicom_faults(path: Path) -> Iterator[str]:
    from cvrunner.sources.dicom.library import pydicom

    for level in series_of(path):
        with level.open("rb") as file:
            header = pydicom.dcmread(file, stop_before_pixels=True)
            if "VOLUME" not in header.ImageType:  # the label, or a photograph of the glass
                continue
            if (header.SamplesPerPixel, header.BitsAllocated) != (3, 8):
                yield f"its pixels are {header.BitsAllocated}-bit {header.PhotometricInterpretation}, not 8-bit RGB"
            for name, noun in (("NumberOfOpticalPaths", AXES["C"]), ("TotalPixelMatrixFocalPlanes", AXES["Z"])):
                if (header.get(name) or 1) > 1:
                    yield f"it is a stack of {header.get(name)} {noun}"
            width, height = header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows
            needed = ceil(width / header.Columns) * ceil(height / header.Rows)
            is_whole = header.get("DimensionOrganizationType") == "TILED_FULL" and "ConcatenationUID" not in header
            if is_whole and needed != header.NumberOfFrames:
                yield f"{level.name} has {header.NumberOfFrames} frames, but {width} × {height} pixels need {needed}"
            if header.file_meta.TransferSyntaxUID == pydicom.uid.JPEGBaseline8Bit:
                file.seek(12, io.SEEK_CUR)  # past the tag, type and length of the pixel data
                frames = pydicom.encaps.generate_frames(file, number_of_frames=header.NumberOfFrames)
                streams = (frame for _, frame in zip(range(SAMPLED_TILES), frames, strict=False))
                yield from _colour_faults(streams, "RGB" if header.PhotometricInterpretation == "RGB" else "YCbCr")


def _colour_faults(streams: Iterable[bytes], stated: str) -> Iterator[str]:
    tiles = list(streams)
    if tiles and (found := _space_by_pixels(tiles) or _space_by_markers(tiles[0])) and found != stated:
        yield f"its header says {stated}, but its JPEG tiles hold {found}, so its colours would be false"


def _space_by_pixels(tiles: list[bytes]) -> str | None:
    """Returns the one colour space in which the tiles show glass. In the wrong one, glass is red or magenta."""

    def shows_glass(space: str) -> bool:
        decoded = [imagecodecs.jpeg8_decode(tile, colorspace=space, outcolorspace="RGB")[::4, ::4] for tile in tiles]
        pixels = np.concatenate([each.reshape(-1, 3) for each in decoded])
        is_glass = (pixels.min(axis=1) >= GLASS_BRIGHTNESS) & (np.ptp(pixels, axis=1) <= GLASS_RANGE)
        return bool(is_glass.mean() >= GLASS_SHARE)

    spaces = list(filter(shows_glass, ("RGB", "YCbCr")))
    return spaces[0] if len(spaces) == 1 else None


def _space_by_markers(tile: bytes) -> str | None:
    picture = JpegImagePlugin.JpegImageFile(io.BytesIO(tile))
    transform, names = picture.info.get("adobe_transform"), bytes(layer[0] for layer in picture.layer)
    if transform == 0 or names == b"RGB":
        return "RGB"
    is_subsampled = len({layer[1:3] for layer in picture.layer}) > 1
    return "YCbCr" if is_subsampled or transform == 1 or "jfif" in picture.info else None
