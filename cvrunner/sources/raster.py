"""What the readers of pictures share."""

import numpy as np
from PIL import Image

MAX_PIXELS = 80_000_000
A_STACK = "it is a stack of pages; save each as a file of its own"


def require_few_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} × {height} is over the limit of {MAX_PIXELS:,} pixels")


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """TIFF's and Exif's orientation names the sides on which the first row and the first column lie."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values


def on_white(picture: Image.Image) -> Image.Image:
    """As RGB. White is like the glass around tissue; the colour under a transparent pixel is arbitrary."""
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
