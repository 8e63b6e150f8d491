"""What the readers of pictures share."""

import numpy as np
from PIL import Image

MAX_PIXELS = 80_000_000
NEARLY_SQUARE = 0.01
A_STACK = "it is a stack of pages; save each as a file of its own"


class Unreadable(ValueError):
    """A file cannot be read. The message is cvrunner's own, so it never quotes the file's header."""


def require_few_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unreadable(f"{width} × {height} is over the limit of {MAX_PIXELS:,} pixels")


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Applies a TIFF or Exif orientation, which names the sides on which the first row and the first column lie."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values


def with_square_pixels(picture: Image.Image, aspect: float) -> Image.Image:
    """Stretches the side along which pixels are longer. `aspect` is their height over their width."""
    if abs(aspect - 1) <= NEARLY_SQUARE:
        return picture
    size = round(picture.width / min(aspect, 1)), round(picture.height * max(aspect, 1))
    require_few_pixels(*size)
    return picture.resize(size, Image.Resampling.BILINEAR)


def on_white(picture: Image.Image) -> Image.Image:
    """Returns the image as RGB on white, like the glass around tissue, because a transparent pixel's colour is
    arbitrary.
    """
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
