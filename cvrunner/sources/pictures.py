"""Reads the common image formats, including PNG and TIFF of more than 8 bits a sample."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.sources.interface import (
    IS_A_STACK,
    RawImage,
    Source,
    TechnicalTraits,
    apply_orientation,
    check_pixel_limit,
    on_white,
)

DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")
ORIENTATION, EXTRA_SAMPLES = 274, 338  # TIFF and Exif tags
SCANNER_TAGS = {"Make": 271, "Model": 272, "Software": 305}

# Pillow refuses a PNG whose colour profile is over 1 MB, and a slide scanner's may be over 10.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 64 << 20)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, CMYK = 0, 1, 2, 5
COLOURS = {WHITE_IS_ZERO: 1, BLACK_IS_ZERO: 1, RGB: 3, CMYK: 4}
PREMULTIPLIED_ALPHA, ALPHA = 1, 2
MAX_SAMPLES = 8


class Pictures(Source):
    name = "PNG, JPEG, TIFF, BMP, WebP"
    suffixes = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
    signature = rb"\x89PNG|\xff\xd8\xff|II[*+]\x00|MM\x00[*+]|BM....\x00{4}|RIFF....WEBP"
    version = 3
    libraries = ("pillow", "imagecodecs", "tifffile")

    def picture(self, path: Path) -> Image.Image:
        with _reading(path) as file, _opened(file) as opened:
            is_plain_png = opened.format == "PNG" and opened.mode == "RGB" and "transparency" not in opened.info
            # imagecodecs gives the same pixels as Pillow, sooner. It is large, so an offline machine may lack it.
            if is_plain_png and find_spec("imagecodecs") and not _may_have_orientation(content := path.read_bytes()):
                return Image.fromarray(import_module("imagecodecs").spng_decode(content))
            picture = ImageOps.exif_transpose(opened)
            # Only that tag makes a TIFF's fourth channel alpha.
            if opened.format == "TIFF" and opened.mode == "RGBA" and EXTRA_SAMPLES not in opened.tag_v2:
                return picture.convert("RGB")
            return on_white(picture)

    def deep_values(self, path: Path) -> RawImage | None:
        with _reading(path) as file:
            is_tiff = file.read(4) in TIFF_SIGNATURES
            file.seek(0)
            if is_tiff:
                return deep_tiff_values(file)
            with _opened(file) as picture:
                if picture.mode in DEEP_MODES:
                    values = np.asarray(picture)[..., None]
                elif picture.format == "PNG" and ";16" in picture.tile[0].args:
                    values = import_module("imagecodecs").png_decode(path.read_bytes())  # Pillow keeps only 8 bits
                else:
                    return None
                values = apply_orientation(values, picture.getexif().get(ORIENTATION, 1))
        if values.shape[2] in (2, 4):
            return RawImage(values[..., :-1], values[..., -1] / np.float32(2**16 - 1))
        return RawImage(values)

    def technical_traits(self, path: Path) -> TechnicalTraits:
        with suppress(InputError), _reading(path) as file:
            picture: Any = Image.open(file)
            encoding = {"format": picture.format, "mode": picture.mode, "compression": picture.info.get("compression")}
            if tables := getattr(picture, "quantization", None):  # which follow from a JPEG's quality
                encoding |= {"quality": fingerprint(str(tables)), "subsampling": str(picture.layer)}
            # Pillow would decode a whole PNG to look for Exif after its pixels.
            exif = picture.getexif() if picture.format != "PNG" or "exif" in picture.info else {}
            scanner = {name: str(exif[tag]) for name, tag in SCANNER_TAGS.items() if tag in exif}
            # Microscopes state their scale in a TIFF. In other formats the resolution is only meant for a printer.
            resolution = float(picture.info.get("dpi", [0])[0]) if picture.format == "TIFF" else None
            return TechnicalTraits(encoding, {**scanner}, {"resolution": resolution})
        return TechnicalTraits()  # of a TIFF that only tifffile reads


def _may_have_orientation(png: bytes) -> bool:
    """Returns whether a chunk before or after the pixels could hold an orientation."""
    around = png[: png.find(b"IDAT")] + png[png.rfind(b"IDAT") :]
    return any(mark in around for mark in (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp"))


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    """Opens the file, and turns any failure into an InputError.

    Pillow is given the file and not its path, because it would map an uncompressed TIFF into memory, and then scramble
    one that is stored on its side.
    """
    try:
        with path.open("rb") as file:
            yield file
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: not an image") from None
    except Exception as error:  # the decoders raise many types on damaged files
        raise InputError(f"{path}: {error}") from None


def _opened(file: BinaryIO) -> Any:
    picture: Any = Image.open(file)
    check_pixel_limit(*picture.size)
    if picture.format != "MPO" and getattr(picture, "is_animated", False):
        # Smaller pages are previews of the first. One of the same size is another image.
        size = picture.size
        picture.seek(1)
        if picture.size == size:
            raise ValueError(IS_A_STACK)
        picture.seek(0)
    return picture


def deep_tiff_values(file: BinaryIO) -> RawImage | None:
    """Returns the samples as TIFF 6.0 defines them, or None for a file of 8 bits or fewer."""
    from tifffile import TiffFile  # few cohorts need it

    with TiffFile(file) as tiff:
        page: Any = tiff.pages.first
        if np.max(page.bitspersample) <= 8:
            return None
        check_pixel_limit(page.imagewidth, page.imagelength)
        # Smaller pages are previews of the first. One of the same size is another image.
        if page.imagedepth > 1 or any(other.shape == page.shape for other in tiff.pages[1:2]):
            raise ValueError(IS_A_STACK)
        # Without the tag, tifffile says WhiteIsZero; what programs mean is the opposite.
        kind = page.photometric if "PhotometricInterpretation" in page.tags else BLACK_IS_ZERO
        if kind not in COLOURS or not COLOURS[kind] <= page.samplesperpixel <= MAX_SAMPLES:
            raise ValueError("its samples are neither grey, RGB nor CMYK")
        planes = page.asarray().reshape(page.shaped)[:, 0]  # (planes, height, width, samples)
        samples = apply_orientation(np.concatenate(list(planes), axis=2), page.tags.valueof("Orientation", 1))
        return _values(samples, kind, list(page.extrasamples), page.bitspersample)


def _values(samples: np.ndarray, kind: int, extras: list[int], bits: int) -> RawImage:
    colours, others = samples[..., : COLOURS[kind]], samples[..., COLOURS[kind] :]
    full = {"u": 2**bits - 1, "i": 2 ** (bits - 1) - 1}.get(samples.dtype.kind, 1)
    alpha = next((position for position, extra in enumerate(extras) if extra in (PREMULTIPLIED_ALPHA, ALPHA)), None)
    if COLOURS[kind] == 1 and others.shape[2] > (alpha is not None):
        raise ValueError(f"it has {samples.shape[2]} grey channels; save one of them, or three as RGB")
    opacity = None if alpha is None else (others[..., alpha] / np.float32(full)).clip(0, 1)
    if alpha is not None and opacity is not None and extras[alpha] == PREMULTIPLIED_ALPHA:
        straight = (colours / np.where(opacity > 0, opacity, 1)[..., None]).clip(max=full)
        colours = (straight if samples.dtype.kind == "f" else straight.round()).astype(samples.dtype)
    if kind == WHITE_IS_ZERO:
        colours = ~colours if samples.dtype.kind == "i" else full - colours
    elif kind == CMYK:
        colours = ((full - colours[..., :3]) * (1 - colours[..., 3:] / full)).astype(samples.dtype)
    return RawImage(colours, opacity)
