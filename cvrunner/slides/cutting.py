"""Reads a slide's tiles a chunk at a time, while the last chunk is being embedded."""

from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from cvrunner.slides.slide import Slide
from cvrunner.slides.tissue import Tiles
from cvrunner.sources.pixel_cache import PixelCache, PixelIndex

TILES_A_CHUNK = 128  # a multiple of each device's batch, so that only the last is padded


def tile_chunks(slide: Slide, tiles: Tiles, size: int, threads: int) -> Generator[PixelCache, None, None]:
    """Yields the tiles in chunks, resized to `size`, and reads the next chunk while the last is being embedded.

    Close the generator before the slide, which its threads read.
    """

    def read(corner: list[int]) -> bytes:
        return slide.region((corner[0], corner[1], tiles.side, tiles.side), (size, size)).tobytes()

    def begin(start: int) -> list[Future[bytes]]:
        return [pool.submit(read, corner) for corner in tiles.corners[start : start + TILES_A_CHUNK].tolist()]

    with ThreadPoolExecutor(threads) as pool:
        pending = begin(0)
        for start in range(0, len(tiles.corners), TILES_A_CHUNK):
            pixels, shapes = b"".join(tile.result() for tile in pending), np.full((len(pending), 2), size)
            pending = begin(start + TILES_A_CHUNK)
            yield PixelCache(pixels, PixelIndex(shapes, shapes, shapes))
