"""The microns a pixel that a slide's header states, and whether its other fields agree."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import isclose, nan
from typing import Self
from xml.etree import ElementTree

from cvrunner.sources.bag_origin import MPP_AT_1X

# These are in microns a pixel. A 100× objective gives about 0.065 or more, and a 20× scan that is out by a factor of
# ten states 0.055 or less. Past the coarsest, a TIFF states a printer's resolution, such as 72 dots an inch.
FINEST_STATED, COARSEST = 0.06, 10
FINEST = 0.01  # that a user may give
TOLERANCE = 0.05
MAX_OBJECTIVE_RATIO = 3  # a doubler, or a camera with small pixels, makes a 20× objective give 0.2 microns a pixel
MICRONS = {"nm": 1e-3, "µm": 1, "um": 1, "mm": 1e3, "cm": 1e4, "m": 1e6, "centimeter": 1e4, "inch": 25_400}


@dataclass(frozen=True)
class StatedScale:
    """A pixel's width and height in microns, which are NaN where the header has none."""

    across: float
    down: float
    contradiction: str = ""  # what another field of the header implies, if that is another scale

    @classmethod
    def of(cls, properties: Mapping[str, str]) -> Self:
        """Reads OpenSlide's properties. An OME-TIFF's own scale comes before that of its TIFF tags."""
        across, down = _ome_scale(properties) or (_number(properties, f"openslide.mpp-{axis}") for axis in "xy")
        return cls(across, down, _contradiction(properties, across))

    @property
    def fault(self) -> str:
        """Returns why the scale cannot be used, or nothing if it can."""
        if not (self.across > 0 and self.down > 0):
            return "it states no scale"
        if not FINEST_STATED <= self.across <= COARSEST:
            return f"it states {self.across:.3g} microns a pixel, which no slide scanner has"
        if not isclose(self.across, self.down, rel_tol=TOLERANCE):
            return f"it states pixels of {self.across:.3g} × {self.down:.3g} microns, which are not square"
        return ""

    @property
    def mpp(self) -> float | None:
        return None if self.fault else (self.across + self.down) / 2


def _number(properties: Mapping[str, str], name: str) -> float:
    """Returns a positive number, or NaN, for which every comparison is false."""
    with suppress(KeyError, ValueError):
        if (value := float(properties[name])) > 0:
            return value
    return nan


def _ome_scale(properties: Mapping[str, str]) -> tuple[float, float] | None:
    with suppress(ElementTree.ParseError, KeyError, ValueError):
        for pixels in ElementTree.fromstring(properties["tiff.ImageDescription"]).iterfind("{*}Image/{*}Pixels"):
            across, down = (
                float(pixels.attrib[name]) * MICRONS[pixels.get(f"{name}Unit", "µm")]
                for name in ("PhysicalSizeX", "PhysicalSizeY")
            )
            return across, down
    return None


def _contradiction(properties: Mapping[str, str], mpp: float) -> str:
    unit = MICRONS.get(properties.get("tiff.ResolutionUnit", ""), nan)
    width, columns = (_number(properties, f"dicom.{name}") for name in ("ImagedVolumeWidth", "TotalPixelMatrixColumns"))
    power = _number(properties, "openslide.objective-power")
    for field, implied, ratio in (
        ("TIFF resolution", unit / _number(properties, "tiff.XResolution"), 1 + TOLERANCE),
        ("imaged width", MICRONS["mm"] * width / columns, 1 + TOLERANCE),
        (f"{power:g}× objective", MPP_AT_1X / power, MAX_OBJECTIVE_RATIO),
    ):
        if FINEST_STATED <= implied <= COARSEST and (implied > ratio * mpp or mpp > ratio * implied):
            return f"its {field} implies {implied:.3g}"
    return ""
