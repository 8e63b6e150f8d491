"""Tiles a slide: finds its scale and its tissue, lays a grid on it, and reads the tiles."""

from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.slides.dicom_series import is_dicom, series_of
from cvrunner.slides.layouts import require_plain_rgb
from cvrunner.slides.scale import StatedScale
from cvrunner.slides.slide import Slide
from cvrunner.slides.slide_list import ListedSlide
from cvrunner.slides.tissue import MIN_CONTRAST, MIN_SATURATION, pen_marks, stained
from cvrunner.sources.pixel_cache import PixelCache, PixelIndex

MAX_GRID_TILES = 4_000_000
# Scanners' 20× runs from about 0.44 to 0.55 microns a pixel. Past this, tiles would be blurred enlargements.
MAX_ENLARGEMENT = 1.25
SAMPLED_BYTES = 1 << 20
OVERVIEW = 2048  # the longest side of the picture in which tissue is looked for
MARK = (0, 140, 70)
CHUNK_TILES = 128  # a multiple of each device's batch, so that only the last is padded


@dataclass(frozen=True)
class Tiling:
    """The tiles' scale and size, and what counts as tissue. docs/slides.md explains the flags of the same names."""

    mpp: float
    tile_size: int
    min_tissue: float
    min_saturation: float = MIN_SATURATION
    min_contrast: float = MIN_CONTRAST
    keep_pen: bool = False


@dataclass(frozen=True)
class ScaledSlide:
    name: str  # of its feature files
    path: Path  # absolute
    content: str  # see `sampled_fingerprint`
    size: tuple[int, int]
    mpp: float
    tile_side: int  # at level 0
    stated: StatedScale = field(compare=False)
    is_scale_given: bool  # by the user, in place of the stated one
    tissue_hash: str = ""  # of the tiles that a user's mask or coordinates give it

    @property
    def grid_tiles(self) -> int:
        return (self.size[0] // self.tile_side) * (self.size[1] // self.tile_side)


def sampled_fingerprint(path: Path) -> str:
    """Returns a hash of the size and the two ends of each of a slide's files, because reading them would take hours."""
    if is_dicom(path):
        return fingerprint(sorted(map(ends_fingerprint, series_of(path))))
    if path.suffix.lower() == ".mrxs":  # it is a preview, and the slide is in the folder of its name
        parts = (part for part in path.with_suffix("").glob("*") if part.suffix.lower() in (".dat", ".ini"))
        return fingerprint(sorted(map(ends_fingerprint, [path, *parts])))
    return ends_fingerprint(path)


def ends_fingerprint(path: Path) -> str:
    """Returns the hash of one file. In tiling version 1, that of the named file stood for the whole slide."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(SAMPLED_BYTES)
        file.seek(max(size - SAMPLED_BYTES, 0))
        return fingerprint(size, bytes_fingerprint(start + file.read()))


def scale_slide(listed: ListedSlide, tiling: Tiling, slide_mpp: float | None) -> ScaledSlide:
    """Returns the slide with its scale and tile side, or refuses it.

    The table's scale comes first, then `slide_mpp`, then the file's.
    """
    path = listed.path.absolute()
    try:
        content = sampled_fingerprint(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    require_plain_rgb(path)
    with Slide(path) as slide:
        given = listed.mpp or slide_mpp
    if not (mpp := given or slide.mpp):
        raise InputError(f"{path}: {slide.scale.fault}; give its microns a pixel in an `mpp` column, or as --slide-mpp")
    if mpp > MAX_ENLARGEMENT * tiling.mpp:
        raise InputError(f"{path}: it has {mpp:.3g} microns a pixel, which is too coarse for --mpp {tiling.mpp:g}")
    side = round(tiling.tile_size * tiling.mpp / mpp)
    found = ScaledSlide(listed.name, path, content, slide.size, mpp, side, slide.scale, bool(given))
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
    corners: np.ndarray  # (tiles, 2): x and y of each top left corner at level 0
    pen_tiles: int = 0  # how many more there would be if pen marks counted as tissue
    overlap: int = 0  # in a tile's own pixels, as a user's coordinates state it

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.side, self.overlap, bytes_fingerprint(self.corners.tobytes()))


def tiles_on_tissue(overview: Image.Image, slide_size: tuple[int, int], side: int, tiling: Tiling) -> Tiles:
    """Returns the tiles with enough of the tissue that the overview shows."""
    mask = stained(overview, tiling.min_saturation, tiling.min_contrast)
    with_pen = tiles_on_mask(mask, slide_size, side, tiling.min_tissue)
    if tiling.keep_pen:
        return with_pen
    overview_mpp = tiling.tile_size * tiling.mpp / side * slide_size[0] / overview.width
    tiles = tiles_on_mask(mask & ~pen_marks(overview, overview_mpp), slide_size, side, tiling.min_tissue)
    return replace(tiles, pen_tiles=len(with_pen.corners) - len(tiles.corners))


def tiles_on_mask(mask: np.ndarray, slide_size: tuple[int, int], side: int, min_tissue: float) -> Tiles:
    """Returns the tiles with enough tissue, row by row on a grid from the slide's top left.

    A strip that is left over at the far edges has none.
    """
    width, height = slide_size
    columns, rows = width // side, height // side
    if not columns or not rows:
        return Tiles(slide_size, side, np.empty((0, 2), np.int64))
    covered = (0, 0, columns * side * mask.shape[1] / width, rows * side * mask.shape[0] / height)
    shares = np.asarray(Image.fromarray(mask.astype(np.float32)).resize((columns, rows), Image.Resampling.BOX, covered))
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
