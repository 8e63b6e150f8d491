"""Scales a file's values to 8-bit pixels."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from cvrunner.sources.interface import RawImage, on_white, with_square_pixels
from cvrunner.sources.masks import is_label_map
from cvrunner.sources.tissue import FEW_VALUES, TissueContrast, is_padding, tissue_contrast

UINT16_MAX = 2**16 - 1
DECODING_NOTES = "cvrunner.decoding_notes"  # a key in a picture's `info`
CHOOSE_A_SCALE = "set `intensity: {window: [LOW, HIGH]}` or `intensity: {percentiles: [1, 99]}` in the config"


@dataclass(frozen=True)
class DecodingNotes:
    """What the audit needs to know of an image's values, which its 8-bit pixels no longer show."""

    contrast: TissueContrast = field(default_factory=TissueContrast)
    is_label_map: bool = False
    conflicts: tuple[str, ...] = ()
    series: Hashable = field(default=None, repr=False)

    @classmethod
    def of(cls, picture: Image.Image) -> "DecodingNotes":
        if isinstance(notes := picture.info.get(DECODING_NOTES), cls):
            return notes
        # Counting colours stops at the first too many, so it costs an ordinary picture nothing.
        return cls(is_label_map=bool(picture.getcolors(FEW_VALUES)) and is_label_map(np.asarray(picture)))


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
        # Where larger is darker, the air has the largest values.
        shown = -values.colours.astype(np.float32) if values.inverted else values.colours
        contrast = tissue_contrast(shown, pixels, values.padding)
        if values.opacity is not None:
            pixels = np.dstack([pixels, (255 * values.opacity).round().astype(np.uint8)])
        picture = on_white(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
        picture = with_square_pixels(picture, values.aspect)
        picture.info[DECODING_NOTES] = DecodingNotes(
            contrast, is_label_map(values.colours), values.conflicts, values.series
        )
        return picture

    def _levels(self, values: RawImage) -> np.ndarray:
        if self.is_by_depth and values.display:
            return np.nan_to_num(values.display(values.colours))
        if values.display and not np.isfinite(values.colours).any():  # a slice outside its volume's mask
            return np.zeros(values.colours.shape)
        low, high = self._display_range(values)
        # A depth scales in single precision, whose rounding is part of the hashes in stored runs.
        return values.colours * np.float32(255 / high) if self.is_by_depth else apply_window(values.colours, low, high)

    def _display_range(self, values: RawImage) -> tuple[float, float]:
        colours = values.colours
        if self.window:
            return self.window
        if not self.percentiles:
            if problem := lacks_a_depth(colours):
                raise ValueError(f"{problem}; {CHOOSE_A_SCALE}")
            return 0, 2**self.depth - 1
        if not np.isfinite(colours).any():
            raise ValueError("none of its values is a number")
        if not (measured := colours[~is_padding(colours, values.padding)].astype(np.float64)).size:
            return 0, 0
        low, high = np.percentile(measured, self.percentiles)
        # A few bright spots on an even ground lie wholly outside the percentiles.
        return (low, high) if low < high else (measured.min(), measured.max())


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


Scale = IntensityScale  # its name in earlier releases, which scripts that check a decoding import
