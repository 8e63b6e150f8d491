"""The scale and size of tiles, and what they come to on one slide."""

from dataclasses import dataclass
from pathlib import Path

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.slides.slide import Slide
from cvrunner.slides.slide_list import ListedSlide

MAX_GRID_TILES = 4_000_000
# Scanners' 20× runs from about 0.44 to 0.55 microns a pixel. Past this, tiles would be blurred enlargements.
MAX_ENLARGEMENT = 1.25
SAMPLED_BYTES = 1 << 20


@dataclass(frozen=True)
class Tiling:
    """The scale and size of the tiles. docs/slides.md explains the flags of the same names."""

    mpp: float
    tile_size: int
    min_tissue: float


@dataclass(frozen=True)
class ScaledSlide:
    name: str  # of its feature files
    path: Path  # absolute
    content: str  # see `sampled_fingerprint`
    size: tuple[int, int]
    mpp: float
    tile_side: int  # at level 0

    @property
    def tile_places(self) -> int:
        return (self.size[0] // self.tile_side) * (self.size[1] // self.tile_side)


def sampled_fingerprint(path: Path) -> str:
    """Returns a hash of a file's size and its two ends, because reading all of a cohort's slides would take hours."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(SAMPLED_BYTES)
        file.seek(max(size - SAMPLED_BYTES, 0))
        return fingerprint(size, bytes_fingerprint(start + file.read()))


def scaled(listed: ListedSlide, tiling: Tiling, unstated_mpp: float | None) -> ScaledSlide:
    """Returns the slide with its scale and tile side, and reads no pixel.

    The table's scale comes first, then the file's, then `unstated_mpp`.
    """
    path = listed.path.absolute()
    try:
        content = sampled_fingerprint(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    with Slide(path) as slide:
        mpp = listed.mpp or slide.mpp or unstated_mpp
    if not mpp:
        raise InputError(f"{path}: it states no scale; give its microns a pixel as --slide-mpp, or in an `mpp` column")
    if mpp > MAX_ENLARGEMENT * tiling.mpp:
        raise InputError(f"{path}: it has {mpp:.3g} microns a pixel, which is too coarse for --mpp {tiling.mpp:g}")
    found = ScaledSlide(listed.name, path, content, slide.size, mpp, round(tiling.tile_size * tiling.mpp / mpp))
    if found.tile_places > MAX_GRID_TILES:
        raise InputError(
            f"{path}: it has room for {found.tile_places:,} tiles, and the limit is {MAX_GRID_TILES:,}; "
            "raise --mpp or --tile-size"
        )
    return found
