"""Finds a slide's tissue by its colour, and lays tiles on it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

OVERVIEW = 2048  # the longest side of the picture in which tissue is looked for
# Of 255. Glass, dust and the edge of a cover slip are grey, and stained tissue is not.
MIN_SATURATION, MIN_BRIGHTNESS = 15, 40
MARK = (0, 140, 70)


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


def marked(overview: Image.Image, tiles: Tiles) -> Image.Image:
    picture = overview.copy()
    pen, scale = ImageDraw.Draw(picture), np.divide(overview.size, tiles.slide_size)
    width = 2 if tiles.side * scale[0] > 80 else 1
    for corner in tiles.corners:
        pen.rectangle([*(corner * scale).round(), *((corner + tiles.side) * scale).round()], outline=MARK, width=width)
    return picture
