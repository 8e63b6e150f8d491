"""TIFF files of more than 8 bits a sample, as the TIFF 6.0 specification defines their samples."""

from typing import Any, BinaryIO

import numpy as np

from cvrunner.sources.interface import Values
from cvrunner.sources.raster import A_STACK, require_few_pixels, upright

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, CMYK = 0, 1, 2, 5
COLOURS = {WHITE_IS_ZERO: 1, BLACK_IS_ZERO: 1, RGB: 3, CMYK: 4}
PREMULTIPLIED_ALPHA, ALPHA = 1, 2
MAX_SAMPLES = 8


def deep_tiff_values(file: BinaryIO) -> Values | None:
    """Returns the samples as TIFF 6.0 defines them, or None for a file of 8 bits or fewer."""
    from tifffile import TiffFile  # few cohorts need it

    with TiffFile(file) as tiff:
        page: Any = tiff.pages.first
        if np.max(page.bitspersample) <= 8:
            return None
        require_few_pixels(page.imagewidth, page.imagelength)
        # Smaller pages are previews of the first. One of the same size is another image.
        if page.imagedepth > 1 or any(other.shape == page.shape for other in tiff.pages[1:2]):
            raise ValueError(A_STACK)
        # Without the tag, tifffile says WhiteIsZero; what programs mean is the opposite.
        kind = page.photometric if "PhotometricInterpretation" in page.tags else BLACK_IS_ZERO
        if kind not in COLOURS or not COLOURS[kind] <= page.samplesperpixel <= MAX_SAMPLES:
            raise ValueError("its samples are neither grey, RGB nor CMYK")
        planes = page.asarray().reshape(page.shaped)[:, 0]  # (planes, height, width, samples)
        samples = upright(np.concatenate(list(planes), axis=2), page.tags.valueof("Orientation", 1))
        return _values(samples, kind, list(page.extrasamples), page.bitspersample)


def _values(samples: np.ndarray, kind: int, extras: list[int], bits: int) -> Values:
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
    return Values(colours, opacity)
