"""A user's files that say where a slide's tiles go: masks of its tissue, or the coordinates of CLAM or TRIDENT."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import isclose
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import tifffile
from PIL import Image, ImageDraw

from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.paths import caseless_name
from cvrunner.core.phrases import truncated_list
from cvrunner.slides.tiling import MAX_GRID_TILES, OVERVIEW, ScaledSlide, Tiles, Tiling, tiles_on_mask
from cvrunner.sources.interface import check_pixel_limit

# TRIDENT takes any scan from 0.2 to 0.3 microns a pixel for 40×, and scanners' 40× starts at about 0.22.
MAX_SIZE_RATIO = 1.14
SHAPE_TOLERANCE = 0.02


@dataclass(frozen=True)
class TissueFile(ABC):
    """One slide's file. The driver reads it, so no node needs to."""

    path: Path

    flag: ClassVar[str]
    endings: ClassVar[tuple[str, ...]]  # that follow the slide's name
    subfolders: ClassVar[tuple[str, ...]] = ()  # in which the tool that wrote them keeps such files

    @classmethod
    def match(cls, folder: Path, slides: dict[str, Path]) -> dict[str, Self]:
        """Returns the file of each of these slides that has one, by the slide's name."""
        buckets.fetch(folder)
        if not folder.is_dir():
            raise InputError(f"{cls.flag}: there is no folder {folder}.")
        by_name, found = defaultdict(list), {}
        for path in sorted(path for each in ("", *cls.subfolders) for path in (folder / each).glob("*")):
            by_name[caseless_name(path.name)].append(path)
        for name, slide in slides.items():
            # `s0.ome.tif` may take `s0.png`, unless that is the mask of another slide.
            stems = {name, *({name.removesuffix(".ome"), slide.name} - slides.keys())}
            paths = [path for stem in stems for end in cls.endings for path in by_name[caseless_name(stem + end)]]
            if len(paths := [path for path in paths if path.resolve() != slide.resolve()]) > 1:
                raise InputError(f"{cls.flag}: {truncated_list(sorted(paths))} are all for the slide {name}. Keep one.")
            if paths:
                found[name] = cls(paths[0])
        if not found:
            expected = ", ".join(next(iter(slides)) + ending for ending in cls.endings)
            raise InputError(f"{cls.flag}: {folder} has a file for none of the slides. It needs one of: {expected}.")
        return found

    def tiles(self, slide: ScaledSlide, tiling: Tiling) -> Tiles:
        """Returns at least one tile. Any failure is an InputError that begins with this file's path."""
        try:
            tiles = self._read(slide, tiling)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        except Exception as error:  # each library has its own types
            raise InputError(f"{self.path}: it cannot be read for {self.flag} ({str(error)[:120]})") from None
        if not len(tiles.corners):
            raise InputError(f"{self.path}: it leaves the slide without a tile")
        return tiles

    @abstractmethod
    def _read(self, slide: ScaledSlide, tiling: Tiling) -> Tiles: ...


class MaskFile(TissueFile):
    """A picture of the whole slide, of any size, that is 0 off the tissue; or polygons in pixels of level 0."""

    flag, subfolders = "--masks", ("contours_geojson",)
    endings = tuple(mark + suffix for mark in ("", "_mask") for suffix in (".png", ".tif", ".tiff", ".geojson"))

    def _read(self, slide: ScaledSlide, tiling: Tiling) -> Tiles:
        mask = self._drawn(slide.size) if self.path.suffix.lower() == ".geojson" else self._picture(slide.size)
        return tiles_on_mask(mask, slide.size, slide.tile_side, tiling.min_tissue)

    def _picture(self, slide_size: tuple[int, int]) -> np.ndarray:
        if self.path.suffix.lower() == ".png":
            with Image.open(self.path) as picture:
                check_pixel_limit(*picture.size)
                values = np.asarray(picture.convert("RGBA") if picture.mode == "LA" else picture)
        else:
            with tifffile.TiffFile(self.path) as file:
                finest, *others = file.series[0].levels
                level = [finest, *(each for each in others if max(each.shape) >= OVERVIEW)][-1]
                check_pixel_limit(level.keyframe.imagewidth, level.keyframe.imagelength)
                values = level.asarray()
        height, width = values.shape[:2]
        if not isclose(height, width * slide_size[1] / slide_size[0], rel_tol=SHAPE_TOLERANCE, abs_tol=1):
            raise InputError(f"it is {width} × {height}, which is not the shape of {slide_size[0]} × {slide_size[1]}")
        values = np.atleast_3d(values)
        # What is transparent is no tissue.
        mask = np.asarray(values[..., :3].any(axis=2) & values[..., 3:].all(axis=2))
        if mask.all() and (values != values[0, 0]).any():
            raise InputError("none of its pixels is 0, which is how a mask marks the glass")
        return mask

    def _drawn(self, slide_size: tuple[int, int]) -> np.ndarray:
        size = np.maximum(np.round(np.multiply(slide_size, min(OVERVIEW / max(slide_size), 1))), 1).astype(int)
        mask = Image.new("1", tuple(size))
        for rings in _polygons(json.loads(self.path.read_bytes())):
            outline, *holes = (np.array(ring)[:, :2] * size / slide_size for ring in rings)
            if (outline.min(axis=0) > size).any():
                raise InputError(f"a polygon lies outside the slide's {slide_size[0]} × {slide_size[1]} pixels")
            # Each is drawn apart, so that its holes erase no island that lies in them.
            shape = Image.new("1", mask.size)
            for ring, fill in ((outline, 1), *((hole, 0) for hole in holes)):
                ImageDraw.Draw(shape).polygon(ring.ravel().tolist(), fill)
            mask.paste(1, mask=shape)
        return np.asarray(mask)


def _polygons(item: Any) -> Iterator[list]:
    """Yields the rings of each polygon in a GeoJSON object, or in a list of them as QuPath exports it."""
    if isinstance(item, list):
        for each in item:
            yield from _polygons(each)
    elif item and item["type"] in ("Polygon", "MultiPolygon"):
        yield from [item["coordinates"]] if item["type"] == "Polygon" else item["coordinates"]
    elif item:
        yield from _polygons(item.get("features") or item.get("geometries") or item.get("geometry"))


class CoordinatesFile(TissueFile):
    """The top left corners of tiles at level 0, with attributes that give the tiles' size."""

    flag, endings, subfolders = "--coords", (".h5", "_patches.h5"), ("patches",)

    def _read(self, slide: ScaledSlide, tiling: Tiling) -> Tiles:
        import h5py

        with h5py.File(self.path, locking=False) as file:
            if "coords" not in file:
                raise InputError("it has no `coords`")
            coords, stated = file["coords"], dict(file["coords"].attrs)
            if coords.size and (coords.shape[1:] != (2,) or len(coords) > MAX_GRID_TILES):
                raise InputError(f"its `coords` have the shape {coords.shape}, not (at most {MAX_GRID_TILES:,}, 2)")
            corners = coords[()].reshape(-1, 2)
        side, size = _side_and_slide_size(stated)
        if size is not None and not np.allclose(size, slide.size, rtol=SHAPE_TOLERANCE):
            raise InputError(
                f"it is for a slide of {size[0]:.0f} × {size[1]:.0f} pixels, not {slide.size[0]} × {slide.size[1]}"
            )
        if not ((corners > -side) & (corners < slide.size)).all():
            raise InputError(f"some of its tiles lie outside the slide's {slide.size[0]} × {slide.size[1]} pixels")
        if not 1 / MAX_SIZE_RATIO <= side / slide.tile_side <= MAX_SIZE_RATIO:
            pixels, microns = int(stated["patch_size"]), side * slide.mpp
            raise InputError(
                f"its tiles are {microns:.0f} microns wide, not {tiling.tile_size * tiling.mpp:.0f}; "
                f"they need --tile-size {pixels} --mpp {microns / pixels:.2g}"
            )
        overlap = round(stated.get("overlap", 0) * tiling.tile_size / stated["patch_size"])
        return Tiles(slide.size, side, corners.round().astype(np.int64), overlap=overlap)


def _side_and_slide_size(stated: dict[str, Any]) -> tuple[int, np.ndarray | None]:
    """Returns a tile's side and, if the attributes give it, the slide's size, both at level 0."""
    if {"patch_size", "patch_size_level0"} <= set(stated):  # TRIDENT's
        size = np.array([stated["level0_width"], stated["level0_height"]]) if "level0_width" in stated else None
        return int(stated["patch_size_level0"]), size
    if "patch_size" in stated and ("downsample" in stated or stated.get("patch_level") == 0):  # CLAM's
        downsample = np.asarray(stated.get("downsample", 1))
        size = stated["level_dim"] * downsample if "level_dim" in stated else None
        return int(stated["patch_size"]) * round(float(downsample.mean())), size
    raise InputError("its `coords` do not state the tiles' size, as the files in CLAM's and TRIDENT's patches/ do")
