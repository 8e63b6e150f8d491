"""Tiled TIFF files that OpenSlide reads."""

import numpy as np
import tifffile

GLASS, STAIN = (238, 240, 238), (190, 110, 170)


def section(width=512, height=384, tissue=(128, 64, 384, 192), seed=0):
    """Glass, with a rectangle of tissue: left, top, right, bottom. Each 16 × 16 block of that has its own shade."""
    pixels, (left, top, right, bottom) = np.full((height, width, 3), GLASS, np.uint8), tissue
    shades = np.random.default_rng(seed).integers(-30, 30, (height // 16, width // 16, 3)).repeat(16, 0).repeat(16, 1)
    pixels[top:bottom, left:right] = (STAIN + shades)[top:bottom, left:right]
    return pixels


def write_slide(path, pixels, mpp=0.25, levels=(1,)):
    """In Aperio's layout."""
    description = "Aperio synthetic" + (f"|MPP = {mpp}" if mpp else "")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        for step in levels:
            file.write(
                pixels[::step, ::step], tile=(64, 64), compression="zlib", description=description, metadata=None
            )
    return path


def damage_a_tile(path, tile):
    with tifffile.TiffFile(path) as file:
        offset = file.pages[0].dataoffsets[tile]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 12)
