"""Checks what a DICOM header says of its samples against the samples themselves, and reads them as they really are."""

from typing import Any

import numpy as np

from cvrunner.sources.dicom.library import YCBCR, decoded_samples, pydicom, uid
from cvrunner.sources.tissue import FEW_VALUES, sampling_step

REALLY_YCBCR = "the header says RGB but the samples are YCbCr, so they were converted"
REALLY_RGB = "the header says YCbCr but the samples are RGB, so they were not converted"
MORE_BITS = "the values have more bits than BitsStored says, so all were kept"
OTHER_SIGN = "PixelRepresentation gives the values the wrong sign, so the other was used"
# The samples overrule the header only if another reading of them is this many times as plausible.
DECISIVE = 10
FRAMES_SAMPLED = 5
# From Y, Cb and Cr to red, green and blue, by section C.7.6.3.1.2 of part 3
TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])
JPEG_OVERSHOOT = 32  # in levels, beyond black or white


def stored_values(dataset: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, list[str]]:
    """Returns the (frames, height, width, samples) values, with colours as RGB, and where the header was wrong."""
    samples, space = decoded_samples(dataset)
    samples = samples.reshape(shape)
    conflicts: list[str] = []
    if samples.dtype.kind in "iu" and dataset.BitsAllocated > 1:
        samples, conflicts = _as_integers(samples, dataset)
    if shape[3] == 3:
        is_ycbcr = _is_ycbcr(_sampled(samples), space in YCBCR) if samples.dtype == np.uint8 else space in YCBCR
        if is_ycbcr != (dataset.PhotometricInterpretation in YCBCR):
            conflicts.append(REALLY_YCBCR if is_ycbcr else REALLY_RGB)
        if is_ycbcr:
            samples = pydicom.pixels.convert_color_space(samples, "YBR_FULL", "RGB", per_frame=True)
    return samples, conflicts


def _as_integers(samples: np.ndarray, dataset: Any) -> tuple[np.ndarray, list[str]]:
    """Returns the samples without their unused bits, which may hold anything, and with their true sign."""
    syntax, bits = dataset.file_meta.TransferSyntaxUID, dataset.BitsStored
    samples, unused = samples.astype(samples.dtype.newbyteorder("="), copy=False), dataset.BitsAllocated - bits
    # These two codecs state their own bits.
    if unused > 0 and syntax not in (*uid.JPEG2000TransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        stated = samples << unused >> unused
        return (samples, [MORE_BITS]) if _wraps_around(stated, samples, bits) else (stated, [])
    if samples.itemsize == 2 and bits == 16:
        other = samples.view(np.int16 if samples.dtype.kind == "u" else np.uint16)
        if _wraps_around(samples, other, bits):
            return other, [OTHER_SIGN]
    return samples, []


def _wraps_around(stated: np.ndarray, other: np.ndarray, bits: int) -> bool:
    """Returns whether the stated reading jumps from one end of its range to the other, where another one is smooth."""
    stated, other = _sampled(stated), _sampled(other)
    # Burnt-in text and padding jump too, but they have one value.
    if len(np.unique(other[stated != other])) < FEW_VALUES:
        return False
    jumps = [
        np.count_nonzero(np.abs(np.diff(each.astype(np.int64), axis=2)) > 2 ** (bits - 1)) for each in (stated, other)
    ]
    return bool(jumps[0] > DECISIVE * (jumps[1] + 1))


def _is_ycbcr(samples: np.ndarray, stated: bool) -> bool:
    """Returns whether 8-bit samples are YCbCr, which is as stated unless they leave no doubt.

    YCbCr gives only colours that exist, and most of an image's detail is in its brightness and not in its colour.
    """
    centred = samples - np.array([0, 128, 128], np.float64)
    is_impossible = (np.abs(centred @ TO_RGB.T - 127.5) > 127.5 + JPEG_OVERSHOOT).any(axis=3)
    if is_impossible.mean() > 0.2:
        return False
    detail = np.concatenate([np.diff(centred, axis=axis).reshape(-1, 3) for axis in (1, 2)])
    as_ycbcr, as_rgb = (_colour_over_brightness(each) for each in (detail, detail @ np.linalg.inv(TO_RGB).T))
    if stated:
        return not DECISIVE * as_rgb < as_ycbcr
    return bool(DECISIVE * as_ycbcr < as_rgb and is_impossible.mean() < 0.01)


def _colour_over_brightness(detail: np.ndarray) -> float:
    brightness, *colour = (detail**2).sum(axis=0) + 1
    return float(sum(colour) / brightness)


def _sampled(samples: np.ndarray) -> np.ndarray:
    step = sampling_step(samples[0])
    return samples[:: max(1, len(samples) // FRAMES_SAMPLED), ::step, ::step]
