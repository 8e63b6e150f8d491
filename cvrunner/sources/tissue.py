"""Tells tissue from the air and the padding around it, and checks that scaling to 8 bits has kept the tissue."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

WHITE, BLACK, FLAT = "mostly white", "mostly black", "nearly flat"
PIXELS_SAMPLED = 30_000
# With fewer distinct values than this, pixels have no detail that scaling could lose, as in a mask.
FEW_VALUES = 16
FEW_LEVELS, NEARLY_ONE_LEVEL = 32, 8
# A brain window clips the skull and the fat on purpose, and they may be over half of a head.
MAX_CLIPPED = 0.75
AIR_LEVELS = 64  # air is shown within this many levels of black, and glass of white
# The edges, in Hounsfield units, of a scanner's padding, of the gap above that, and of air
BELOW_AIR = (-np.inf, -1300, -1100, -900)
VALLEY = 5  # padding and air each have over this many times the pixels of the gap between them


@dataclass(frozen=True)
class TissueContrast:
    """What scaling to 8 bits did to an image's tissue."""

    loss: str = ""  # WHITE, BLACK or FLAT, or empty if the tissue kept its contrast
    spread: float = 0  # the standard deviation of the values before scaling, which is small in a slice of air


def tissue_contrast(values: np.ndarray, levels: np.ndarray, padding: np.ndarray | None = None) -> TissueContrast:
    """Compares an image's (height, width, colours) values with the 8-bit levels that they became.

    `padding` marks the pixels that the file itself says are no part of the image.
    """
    step = sampling_step(values)
    values, levels = values[::step, ::step].astype(np.float64), levels[::step, ::step]
    inside = ~is_padding(values, None if padding is None else padding[::step, ::step]).max(axis=2)
    if not inside.any():
        return TissueContrast()
    tissue = inside & ~_air(values, levels.mean(axis=2), inside)
    is_one_level = np.ptp(values[inside]) > 0 and np.ptp(levels[inside]) < NEARLY_ONE_LEVEL
    loss = _loss(values[tissue], levels[tissue]) or (FLAT if is_one_level else "")
    return TissueContrast(loss, float(values[inside].std()))


def is_lost(slices: Sequence[TissueContrast]) -> bool:
    """Returns whether a volume has lost its tissue, which is so if half of its slices have.

    Each slice counts by its spread, because a window rightly leaves a slice of air black.
    """
    lost = sum(each.spread for each in slices if each.loss)
    return lost > 0 and 2 * lost >= sum(each.spread for each in slices)


def sampling_step(values: np.ndarray) -> int:
    """Returns the step between the rows, and between the columns, that are enough to judge an image by."""
    return max(1, round(np.sqrt(values.shape[0] * values.shape[1] / PIXELS_SAMPLED)))


def is_padding(
    values: np.ndarray, stated: np.ndarray | None = None, slope: float = 1, intercept: float = 0
) -> np.ndarray:
    """Returns which values are no measurement: those that are `stated` to be padding, are no number, or look like it.

    Few files state their padding. So the lowest value is padding if the gap above it is wider than the range of all
    others. In CT, so is all that lies well below air, once `slope` and `intercept` have made Hounsfield units of it.
    """
    padding = ~np.isfinite(values) if stated is None else stated | ~np.isfinite(values)
    measured = values[~padding]
    sample = measured[:: len(measured) // PIXELS_SAMPLED | 1].astype(np.float64)  # odd, so as to cross the columns
    if len(np.unique(sample)) <= FEW_VALUES:
        return padding
    below, between, air = np.histogram(sample * slope + intercept, BELOW_AIR)[0]
    if slope > 0 and min(below, air) > VALLEY * (between + 1):
        return padding | (values < (BELOW_AIR[2] - intercept) / slope)
    lowest = measured.min()
    low, high = float(measured[measured > lowest].min()), float(measured.max())
    return padding | (values == lowest) if low - float(lowest) > high - low else padding


def _air(values: np.ndarray, levels: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Returns the pixels of the air or glass around the tissue, which are none in an image that has only tissue."""
    grey = np.where(inside[..., None], values, 0).mean(axis=2)
    is_bright = grey > _threshold(grey[inside])
    border = np.concatenate([is_bright[0], is_bright[-1], is_bright[:, 0], is_bright[:, -1]])
    is_glass = values.shape[2] == 3 and border.mean() > 0.5
    air = inside & (is_bright == is_glass)
    # What is shown in the middle greys is what the window was chosen for, such as soft tissue beside bone.
    is_at_its_end = air.any() and abs(np.median(levels[air]) - 255 * is_glass) < AIR_LEVELS
    return air if is_at_its_end and (inside & ~air).any() else np.zeros_like(air)


def _threshold(values: np.ndarray) -> float:
    """Returns Otsu's threshold. The brightest hundredth is clipped first, or metal would be a class of its own."""
    ordered = np.sort(values)
    ordered = np.minimum(ordered, ordered[int(0.99 * (len(ordered) - 1))])
    below = np.arange(1, len(ordered) + 1)
    between = np.cumsum(ordered - ordered.mean()) ** 2 / (below * np.maximum(len(ordered) - below, 1))
    return float(ordered[between.argmax()])


def _loss(values: np.ndarray, levels: np.ndarray) -> str:
    white, black = (levels == 255).all(axis=1), (levels == 0).all(axis=1)
    if (white | black).mean() >= MAX_CLIPPED and len(np.unique(values[white | black])) >= FEW_VALUES:
        return WHITE if white.sum() >= black.sum() else BLACK
    # Levels are counted, because one hot pixel would widen their range.
    kept = np.count_nonzero(np.bincount(levels.ravel()))
    return FLAT if kept < FEW_LEVELS and len(np.unique(values)) >= 2 * kept else ""
