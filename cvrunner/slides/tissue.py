"""Finds tissue and pen marks in a small picture of a slide, by their colours.

The thresholds are fixed, because one that adapts would find tissue on empty glass, and glass on a slide that is full.
All are out of 255, but for hues, which are in degrees.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

MIN_SATURATION, MIN_CONTRAST = 15, 15  # the defaults of the flags
MIN_BRIGHTNESS = 40
# Pale tissue is light and has a tint. Dust, shadows and the edge of a cover slip are grey.
PALE_BRIGHTNESS, PALE_SATURATION = 150, 4
GLASS_BLOCK, GLASS_NOISE, WHITE = 16, 3, 254
# Each ink has a range of hues and a least saturation. Blue's is high, because haematoxylin has the same hue.
INKS = {"green": (70, 190, 40), "blue": (190, 245, 128)}
BLACK_INK_BRIGHTNESS, BLACK_INK_SATURATION = 100, 70
# A stroke is at least this wide, and what is narrower is a nucleus or a speck. Pixels are those of the overview.
STROKE_MICRONS, STROKE_PIXELS, EDGE_PIXELS = 25, 5, 2


def stained(overview: Image.Image, min_saturation: float, min_contrast: float) -> np.ndarray:
    """Returns where the overview is coloured, or is faintly tinted and darker than the glass. Pen marks count."""
    _, saturation, brightness = np.moveaxis(np.asarray(overview.convert("HSV")), 2, 0)
    pixels = np.asarray(overview, np.float32)
    # The glass has the tint of the scanner's lamp, which dividing by it removes.
    transmitted = np.moveaxis(255 * pixels / _glass_colour(pixels), 2, 0)
    least, most = transmitted.min(axis=0), transmitted.max(axis=0)
    is_tinted = 255 * (most - least) >= PALE_SATURATION * most
    is_pale = (255 - least >= min_contrast) & is_tinted & (brightness >= PALE_BRIGHTNESS)
    return ((saturation >= min_saturation) & (brightness >= MIN_BRIGHTNESS)) | is_pale


def pen_marks(overview: Image.Image, overview_mpp: float) -> np.ndarray:
    """Returns where the overview has broad strokes of green, blue or black, with their blurred edges."""
    hue, saturation, brightness = np.moveaxis(np.asarray(overview.convert("HSV")), 2, 0)
    degrees = hue * (360 / 255)
    is_ink = (brightness < BLACK_INK_BRIGHTNESS) & (saturation < BLACK_INK_SATURATION)
    for low, high, min_saturation in INKS.values():
        is_ink |= (low <= degrees) & (degrees < high) & (saturation >= min_saturation)
    stroke = max(round(STROKE_MICRONS / overview_mpp), STROKE_PIXELS) | 1  # an odd width has a centre
    return ndimage.maximum_filter(ndimage.minimum_filter(is_ink, stroke), stroke + 2 * EDGE_PIXELS)


def _glass_colour(pixels: np.ndarray) -> np.ndarray:
    """Returns the colour of the brightest even areas, or white if there is none. What was not scanned is white too."""
    rows, columns = (side // GLASS_BLOCK for side in pixels.shape[:2])
    blocks = pixels[: rows * GLASS_BLOCK, : columns * GLASS_BLOCK].reshape(rows, GLASS_BLOCK, columns, GLASS_BLOCK, 3)
    even = blocks.mean(axis=(1, 3))[blocks.std(axis=(1, 3)).max(axis=2) <= GLASS_NOISE]
    even = even[(even.min(axis=1) >= PALE_BRIGHTNESS) & (even.min(axis=1) < WHITE)]
    return even[even.sum(axis=1).argsort()[int(0.9 * len(even))]] if len(even) else np.full(3, 255, np.float32)
