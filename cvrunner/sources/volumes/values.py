"""Keeps a volume's values at their full depth in little memory, and recognises padding and Hounsfield units."""

from collections.abc import Iterable

import numpy as np

from cvrunner.sources.interface import UnreadableError
from cvrunner.sources.scan import finite_range
from cvrunner.sources.tissue import is_padding

NO_NUMBER = "values that are no number were set to the lowest value"
VOXELS_SAMPLED = 300_000
# The edges, in Hounsfield units, of what lies below air, of air, of lung, and of fat and soft tissue
HOUNSFIELD_BANDS = (-np.inf, -1100, -850, -200, 200)


def stacked(layers: Iterable[np.ndarray], shape: tuple[int, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns the layers as one array, of int16 where that is exact and else of float32, and notes on their values."""
    values: np.ndarray = np.empty(shape, np.int16)
    lowest, incomplete = np.inf, []
    with np.errstate(invalid="ignore", over="ignore"):
        for index, layer in enumerate(layers):
            values[index] = layer
            if values.dtype == np.int16 and not np.array_equal(values[index], layer):
                whole, values = values[:index], np.empty(shape, np.float32)
                values[:index], values[index] = whole, layer
                del whole
            lowest = min(lowest, finite_range(values[index])[0])
            if values.dtype == np.float32 and not np.isfinite(values[index]).all():
                incomplete.append(index)
    if lowest == np.inf:
        raise UnreadableError("none of its values is a number")
    for index in incomplete:
        np.nan_to_num(values[index], copy=False, nan=lowest, posinf=lowest, neginf=lowest)
    return values, (NO_NUMBER,) if incomplete else ()


def padding_of(values: np.ndarray, stated: Iterable[float] = ()) -> float | None:
    """Returns the value at or under which all is padding. `stated` are the values that a header calls padding."""
    sample = _sample(values)
    for padding in (is_padding(sample, np.isin(sample, np.array(list(stated), values.dtype))), is_padding(sample)):
        if padding.any() and not padding.all() and sample[padding].max() < sample[~padding].min():
            return float(sample[padding].max())
    return None


def is_hounsfield(values: np.ndarray, padding: float | None) -> bool:
    """Returns whether the values are plainly those of CT: there is air and soft tissue, and little lies below air."""
    sample = _sample(values)
    sample = sample if padding is None else sample[sample > padding]
    below, air, _, soft = np.histogram(sample, HOUNSFIELD_BANDS)[0] / len(sample)
    return bool(min(air, soft) > 0.01 and below < air / 4)


def _sample(values: np.ndarray) -> np.ndarray:
    step = values.size // VOXELS_SAMPLED + 1
    while np.gcd(step, values.shape[-1]) > 1:  # so as to cross the columns
        step += 1
    return values.reshape(-1)[::step]
