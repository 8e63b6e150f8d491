"""Finds the slide that a bag was made from, so that `explain` can draw over it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from PIL import Image

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.formats import from_json
from cvrunner.inputs.interface import Explanation, Originals
from cvrunner.slides.feature_files import slide_has_changed, slide_of
from cvrunner.slides.slide import Slide
from cvrunner.slides.slide_list import find_slide
from cvrunner.slides.tiling import ends_fingerprint
from cvrunner.sources.bag_file import TileCoordinates, is_hdf5, read_attributes
from cvrunner.sources.bag_folder import EMBED_SETTINGS, own_names

OVERVIEW_SIDE, TILE_SIDE = 2048, 224  # pixels
FIRST_KEY_SETTINGS = ("network", "image_size", "mpp", "tile_size", "min_tissue", "precision", "tiling_version")


def on_its_slide(explanation: Explanation, bag: Path, cell: str, originals: Originals) -> Explanation:
    """Returns the explanation with the slide made small, and a way to read its tiles. An InputError says why not."""
    tiles = explanation.tiles
    assert tiles
    path = _find(bag, cell, originals)
    if is_hdf5(bag) and (slide_has_changed(bag, path) or _has_key_of_another_slide(bag, path)):
        raise InputError(f"{path} has changed since {bag.name} was made from it, or is another slide.")
    with Slide(path) as slide:
        if tiles.slide_size not in (None, slide.size):
            now, then = ("{:,} × {:,}".format(*size) for size in (slide.size, tiles.slide_size or ()))
            raise InputError(f"{path} has {now} pixels, but {bag.name} was made from a slide of {then}.")
        if not (scale := slide.mpp if tiles.unit == "µm" else 1):
            raise InputError(f"{path} states no scale, and the coordinates are in µm.")
        size = slide.size[0] * scale, slide.size[1] * scale
        if (tiles.corners > size).any():
            raise InputError(f"Some tiles lie outside {path}, so the bag is not of that slide.")
        picture, read = slide.overview(OVERVIEW_SIDE), partial(_read_tiles, path, tiles, scale)
        tiles = replace(tiles, mpp=tiles.mpp or slide.mpp)
        return replace(explanation, picture=picture, picture_size=size, tiles=tiles, read_tiles=read)


def _read_tiles(path: Path, tiles: TileCoordinates, scale: float, instances: Sequence[int]) -> list[Image.Image]:
    side = max(round(tiles.side / scale), 1)
    with Slide(path) as slide:
        corners = (tiles.corners[list(instances)] / scale).round().astype(int).tolist()
        return [slide.region((x, y, side, side), (TILE_SIDE, TILE_SIDE)) for x, y in corners]


def _has_key_of_another_slide(bag: Path, slide: Path) -> bool:
    """The first files of `embed` do not state their slide's hash, but their key was made from it."""
    if "slide_hash" not in (stated := read_attributes(bag)):
        with suppress(OSError, KeyError, TypeError):
            stored = from_json((bag.parent.parent / EMBED_SETTINGS).read_bytes())
            settings = {name: stored[name] for name in FIRST_KEY_SETTINGS}
            return stated["cvrunner_key"] != fingerprint(settings, ends_fingerprint(slide), stated["level0_mpp"])
    return False


def _find(bag: Path, cell: str, originals: Originals) -> Path:
    if is_hdf5(bag) and not originals.slides and (path := slide_of(bag)):
        return path
    root, names = originals.slides or originals.image_root, own_names(cell)
    for name in (cell, *names):
        if path := find_slide(root, name):
            return path
    raise InputError(f"{root} has no slide {names[-1]}. See --slides.")
