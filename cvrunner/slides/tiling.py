"""Tiles a slide: finds its scale and its tissue, lays a grid on it, and reads the tiles."""

from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.slides.slide import Slide
from cvrunner.slides.slide_list import ListedSlide
from cvrunner.sources.pixel_cache import PixelCache, PixelIndex

MAX_GRID_TILES = 4_000_000
# Scanners' 20× runs from about 0.44 to 0.55 microns a pixel. Past this, tiles would be blurred enlargements.
MAX_ENLARGEMENT = 1.25
SAMPLED_BYTES = 1 << 20
OVERVIEW = 2048  # the longest side of the picture in which tissue is looked for
# Of 255. Glass, dust and the edge of a cover slip are grey, and stained tissue is not.
MIN_SATURATION, MIN_BRIGHTNESS = 15, 40
MARK = (0, 140, 70)
CHUNK_TILES = 128  # a multiple of each device's batch, so that only the last is padded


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
    def grid_tiles(self) -> int:
        return (self.size[0] // self.tile_side) * (self.size[1] // self.tile_side)


def sampled_fingerprint(path: Path) -> str:
    """Returns a hash of a file's size and its two ends, because reading all of a cohort's slides would take hours."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(SAMPLED_BYTES)
        file.seek(max(size - SAMPLED_BYTES, 0))
        return fingerprint(size, bytes_fingerprint(start + file.read()))


def scale_slide(listed: ListedSlide, tiling: Tiling, unstated_mpp: float | None) -> ScaledSlide:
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
    if found.grid_tiles > MAX_GRID_TILES:
        raise InputError(
            f"{path}: it has room for {found.grid_tiles:,} tiles, and the limit is {MAX_GRID_TILES:,}; "
            "raise --mpp or --tile-size"
        )
    return found


@dataclass(frozen=True)
class Tiles:
    slide_size: tuple[int, int]  # width and height at level 0
    side: int  # at level 0
    corners: np.ndarray  # (tiles, 2): x and y of each top left corner at level 0, row by row


def tissue_mask(overview: Image.Image) -> np.ndarray:
    """Returns where the overview shows tissue.

    The thresholds are fixed, because one that adapts would find tissue on empty glass, and glass on a slide that is
    full.
    """
    _, saturation, brightness = np.moveaxis(np.asarray(overview.convert("HSV")), 2, 0)
    return (saturation >= MIN_SATURATION) & (brightness >= MIN_BRIGHTNESS)


def tiles_on_tissue(overview: Image.Image, slide_size: tuple[int, int], side: int, min_tissue: float) -> Tiles:
    """Returns the tiles with enough tissue, on a grid from the slide's top left.

    A strip that is left over at the far edges has none.
    """
    width, height = slide_size
    columns, rows = width // side, height // side
    if not columns or not rows:
        return Tiles(slide_size, side, np.empty((0, 2), np.int64))
    covered = (0, 0, columns * side * overview.width / width, rows * side * overview.height / height)
    mask = Image.fromarray(tissue_mask(overview).astype(np.float32))
    shares = np.asarray(mask.resize((columns, rows), Image.Resampling.BOX, covered))
    return Tiles(slide_size, side, side * np.argwhere(shares >= min_tissue)[:, ::-1].astype(np.int64))


def outline_tiles(overview: Image.Image, tiles: Tiles) -> Image.Image:
    picture = overview.copy()
    pen, scale = ImageDraw.Draw(picture), np.divide(overview.size, tiles.slide_size)
    width = 2 if tiles.side * scale[0] > 80 else 1
    for corner in tiles.corners:
        pen.rectangle([*(corner * scale).round(), *((corner + tiles.side) * scale).round()], outline=MARK, width=width)
    return picture


def tile_chunks(slide: Slide, tiles: Tiles, size: int, threads: int) -> Generator[PixelCache, None, None]:
    """Yields the tiles in chunks, resized to `size`, and reads the next chunk while the last is being embedded.

    Close the generator before the slide, which its threads read.
    """

    def read(corner: list[int]) -> bytes:
        return slide.region((corner[0], corner[1], tiles.side, tiles.side), (size, size)).tobytes()

    def begin(start: int) -> list[Future[bytes]]:
        return [pool.submit(read, corner) for corner in tiles.corners[start : start + CHUNK_TILES].tolist()]

    with ThreadPoolExecutor(threads) as pool:
        pending = begin(0)
        for start in range(0, len(tiles.corners), CHUNK_TILES):
            pixels, shapes = b"".join(tile.result() for tile in pending), np.full((len(pending), 2), size)
            pending = begin(start + CHUNK_TILES)
            yield PixelCache(pixels, PixelIndex(shapes, shapes, shapes))
