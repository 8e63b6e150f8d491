import numpy as np
import pytest
from PIL import Image

from cvrunner.slides.tiling import Tiling, tiles_on_tissue
from tests.slides.synthetic_slides import GLASS, STAIN

BROWN, PALE, HAEMATOXYLIN = (185, 150, 120), (218, 219, 228), (125, 135, 190)
GREEN_PEN, BLUE_PEN, BLACK_PEN = (70, 160, 120), (30, 80, 180), (52, 50, 58)


def kept(*bands, speckled=(), **thresholds):
    """Returns which of the bands, each one tile wide, have tiles, and how many tiles were left out as pen."""
    pixels = np.array(bands, np.uint8).repeat(64, 0)[None].repeat(128, 0)
    for band in speckled:
        pixels[::4, 64 * band : 64 * band + 64 : 4] = (40, 50, 150)  # nuclei, as blue as ink
    tiling = Tiling(0.5, 256, 0.25, **thresholds)
    tiles = tiles_on_tissue(Image.fromarray(pixels), (256 * len(bands), 512), 256, tiling)
    return sorted(set((tiles.corners[:, 0] // 256).tolist())), tiles.pen_tiles


def test_pale_tissue_counts_as_brown_does_unless_the_thresholds_say_otherwise():
    assert kept(GLASS, BROWN, PALE) == ([1, 2], 0)
    assert kept(GLASS, BROWN, PALE, min_contrast=30) == ([1], 0)
    assert kept(GLASS, BROWN, PALE, min_contrast=30, min_saturation=8) == ([1, 2], 0)


def test_pale_tissue_needs_no_glass_beside_it():
    assert kept(PALE, PALE, speckled=[0, 1]) == ([0, 1], 0)
    assert kept((255, 255, 255), PALE, speckled=[1]) == ([1], 0)


@pytest.mark.parametrize("glass", [(221, 215, 224), (228, 234, 226), (246, 246, 246)])
def test_dim_or_tinted_glass_is_no_tissue_beside_what_was_not_scanned_and_nor_is_a_shadow(glass):
    assert kept((255, 255, 255), glass, np.multiply(glass, 0.85).round(), STAIN) == ([3], 0)


def test_pen_marks_are_left_out_and_counted_but_blue_nuclei_are_not():
    bands = GREEN_PEN, GLASS, BLUE_PEN, STAIN, BLACK_PEN, HAEMATOXYLIN
    assert kept(*bands, speckled=[3, 5]) == ([3, 5], 6)
    assert kept(*bands, keep_pen=True) == ([0, 2, 3, 4, 5], 0)
