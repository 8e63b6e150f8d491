"""Scales a file's values to 8-bit pixels."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from cvrunner.sources.interface import RawImage, on_white, with_square_pixels

UINT16_MAX = 2**16 - 1
# The key in a picture's `info` that says that scaling left it nearly flat
FLATTENED = "flattened by scaling"
FEW_LEVELS, NEARLY_ONE_LEVEL, VALUES_SAMPLED = 32, 8, 100_000
CHOOSE_A_SCALE = "set `intensity: {window: [LOW, HIGH]}` or `intensity: {percentiles: [1, 99]}` in the config"


@dataclass(frozen=True)
class IntensityScale:
    """How values become 8-bit pixels.

    A window or percentiles apply to every file. Without them, files of more than 8 bits are scaled from `depth` bits.
    """

    depth: int = 16
    window: tuple[float, float] | None = None
    percentiles: tuple[float, float] | None = None

    @property
    def is_by_depth(self) -> bool:
        return not (self.window or self.percentiles)

    def __str__(self) -> str:
        """Returns the scale as the config spells it."""
        for key, ends in (("window", self.window), ("percentiles", self.percentiles)):
            if ends:
                return f"{{{key}: [{ends[0]:.10g}, {ends[1]:.10g}]}}"
        return f"{{depth: {self.depth}}}"

    def picture(self, values: RawImage) -> Image.Image:
        levels = self._levels(values)
        pixels = (255 - levels if values.inverted else levels).round().clip(0, 255).astype(np.uint8)
        flattened = _is_flattened(values.colours, pixels)
        if values.opacity is not None:
            pixels = np.dstack([pixels, (255 * values.opacity).round().astype(np.uint8)])
        picture = on_white(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
        picture = with_square_pixels(picture, values.aspect)
        picture.info[FLATTENED] = flattened
        return picture

    def _levels(self, values: RawImage) -> np.ndarray:
        if self.is_by_depth and values.display:
            return np.nan_to_num(values.display(values.colours))
        if values.display and not np.isfinite(values.colours).any():  # a slice outside its volume's mask
            return np.zeros(values.colours.shape)
        low, high = self._display_range(values.colours)
        # A depth scales in single precision, whose rounding is part of the hashes in stored runs.
        return values.colours * np.float32(255 / high) if self.is_by_depth else apply_window(values.colours, low, high)

    def _display_range(self, colours: np.ndarray) -> tuple[float, float]:
        if self.window:
            return self.window
        if not self.percentiles:
            if problem := lacks_a_depth(colours):
                raise ValueError(f"{problem}; {CHOOSE_A_SCALE}")
            return 0, 2**self.depth - 1
        if not (finite := colours[np.isfinite(colours)].astype(np.float64)).size:
            raise ValueError("none of its values is a number")
        low, high = np.percentile(finite, self.percentiles)
        # A few bright spots on an even ground lie wholly outside the percentiles.
        return (low, high) if low < high else (finite.min(), finite.max())


def lacks_a_depth(colours: np.ndarray) -> str:
    """Returns why no number of bits can scale these values, or "" if one can."""
    if colours.dtype.kind == "f":
        return "floating-point pixels have no fixed range"
    if colours.min() < 0 or colours.max() > UINT16_MAX:
        return f"its values run from {colours.min()} to {colours.max()}, not within 0 to {UINT16_MAX}"
    return ""


def apply_window(colours: np.ndarray, low: float, high: float) -> np.ndarray:
    """Maps `low` to 0 and `high` to 255, and clips the rest. NaN becomes black."""
    return np.nan_to_num((colours.astype(np.float64).clip(low, high) - low) * (255 / ((high - low) or 1)))


def _is_flattened(colours: np.ndarray, pixels: np.ndarray) -> bool:
    """Returns whether scaling left the image nearly flat.

    It counts grey levels, because padding or one hot pixel would widen their range.
    """
    step = max(1, int(np.sqrt(colours.size / VALUES_SAMPLED)))
    after = np.flatnonzero(np.bincount(pixels[::step, ::step].ravel()))
    if len(after) >= FEW_LEVELS:
        return False
    before = np.unique(colours[::step, ::step])
    return bool(len(before) >= 2 * len(after) or (len(before) > 1 and np.ptp(after) < NEARLY_ONE_LEVEL))
