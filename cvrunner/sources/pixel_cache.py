"""Images decoded once into one uint8 file, which every fit on a node maps into memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from cvrunner.sources.framing import CROP, Framing

MAX_CROP_RATIO = 4 / 3
# The long side over the short, for the longest image that the cache keeps whole
CACHED_ASPECT = 1.85


def cache_bytes(images: int, image_size: int) -> float:
    """Returns an upper bound on the size of the cache."""
    return images * 3 * CROP.side(image_size) ** 2 * CACHED_ASPECT


@dataclass(frozen=True)
class ResizedImage:
    pixels: np.ndarray  # (height, width, 3)
    original: tuple[int, int]  # height and width in the file
    resized: tuple[int, int]  # after resizing, before it was trimmed or padded about its centre


def resize_image(picture: Image.Image, image_size: int, min_crop_area: float, framing: Framing = CROP) -> ResizedImage:
    """Resizes an image so that its central `image_size` pixels are what a model is evaluated on."""
    original = picture.height, picture.width
    height, width = framing.resized(*original, image_size)
    if framing.is_whole:
        # One more pixel all round gives augmentation the colour to continue the padding in.
        pixels = _padded(np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR)), image_size + 2)
    else:
        pixels = _trimmed(picture, height, width, min_crop_area)
    return ResizedImage(pixels, original, (height, width))


def _padded(pixels: np.ndarray, side: int) -> np.ndarray:
    """Pads in the colour of the image's own border, because black bars would announce its shape to the network."""
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = np.full((side, side, 3), np.median(border, axis=0), np.uint8)
    top, left = ((side - each) // 2 for each in pixels.shape[:2])
    square[top:-top, left:-left] = pixels
    return square


def _trimmed(picture: Image.Image, height: int, width: int, min_crop_area: float) -> np.ndarray:
    """Resizes the picture, without the ends that no crop can reach."""
    short, box = min(height, width), None
    kept_height, kept_width = height, width
    # Past this shape no random crop fits, and every draw falls back to the centre.
    if max(height, width) > short * MAX_CROP_RATIO / min_crop_area * 1.1:
        # Multiples of 2 on each end, so that the centre crop rounds as it would on the whole image.
        top, left = (max(side - int(short * MAX_CROP_RATIO) - 4, 0) // 4 * 2 for side in (height, width))
        kept_height, kept_width = height - 2 * top, width - 2 * left
        across, down = picture.width / width, picture.height / height
        box = (left * across, top * down, (width - left) * across, (height - top) * down)
    return np.asarray(picture.resize((kept_width, kept_height), Image.Resampling.BILINEAR, box))


@dataclass(frozen=True)
class PixelIndex:
    """Where each image lies in the file. The three shapes are (images, 2): height, width."""

    stored: np.ndarray
    resized: np.ndarray
    original: np.ndarray

    @property
    def offsets(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(3 * self.stored.prod(axis=1))])


def write_pixels(file: BinaryIO, images: Iterable[ResizedImage]) -> PixelIndex:
    shapes = []
    for image in images:
        file.write(image.pixels.tobytes())
        shapes.append((image.pixels.shape[:2], image.resized, image.original))
    return PixelIndex(*np.array(shapes, dtype=np.int64).transpose(1, 0, 2))


class PixelCache:
    def __init__(self, source: Path | bytes, index: PixelIndex) -> None:
        self.index, self._offsets = index, index.offsets
        # A later command may write other images to the same path.
        self.identity = (source, source.stat().st_mtime_ns) if isinstance(source, Path) else object()
        content = np.memmap(source, np.uint8, mode="r") if isinstance(source, Path) else np.frombuffer(source, np.uint8)
        self._bytes = np.asarray(content)  # a plain array is quicker to slice

    def __len__(self) -> int:
        return len(self.index.stored)

    def image(self, row: int) -> np.ndarray:
        return self._bytes[self._offsets[row] : self._offsets[row + 1]].reshape(*self.index.stored[row], 3)

    def canvas_shape(self, rows: np.ndarray) -> tuple[int, ...]:
        return len(rows), *self.index.stored[rows].max(axis=0).tolist(), 3

    def padded(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Returns (rows, height, width, 3) pixels, with each image at the top left of a canvas that fits all."""
        batch = np.empty(self.canvas_shape(rows), np.uint8) if out is None else out
        for canvas, row in zip(batch, rows, strict=True):
            height, width = self.index.stored[row]
            canvas[:height, :width], canvas[:height, width:], canvas[height:] = self.image(row), 0, 0
        return batch

    def centre_crops(self, rows: np.ndarray, size: int, out: np.ndarray | None = None) -> np.ndarray:
        """Returns the (rows, size, size, 3) centre crops on which a model is evaluated."""
        corners = np.round((self.index.stored[rows] - size) / 2).astype(int)
        crops = [self.image(row)[y : y + size, x : x + size] for row, (y, x) in zip(rows, corners, strict=True)]
        return np.stack(crops, out=out)
