"""A slide gives its true colours, or is refused with the name of its layout."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from cvrunner.core.errors import InputError
from cvrunner.slides.slide import Slide
from cvrunner.slides.slide_list import ListedSlide
from cvrunner.slides.tiling import Tiling, scale_slide
from tests.slides.synthetic_slides import section, write_dicom_slide, write_tiff

RGB = section()
PLANES, NO_GLASS = np.moveaxis(RGB, 2, 0), section(tissue=(0, 0, 512, 384))
OPAQUE = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
JPEG = {"compression": "jpeg"}
JPEG_IN_RGB = JPEG | {"compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)}
SAYS_RGB, SAYS_YCBCR = ({"tags": {"PhotometricInterpretation": code}} for code in (2, 6))


def read(path):
    scale_slide(ListedSlide(path), Tiling(0.5, 32, 0.25), None)
    with Slide(path) as slide:
        return np.asarray(slide.overview(512), int)


@pytest.mark.parametrize(
    ("pixels", "layout"),
    [
        (PLANES, {"photometric": "rgb", "planarconfig": "separate"}),
        (RGB.astype(np.uint16) * 257, {}),
        (OPAQUE, {}),
        (np.asarray(Image.fromarray(RGB).convert("CMYK")), {"photometric": "separated"}),
        (RGB, {"ome": True}),
        (RGB, JPEG),
        (RGB, JPEG_IN_RGB),
    ],
)
def test_a_layout_that_is_accepted_gives_the_true_colours(tmp_path, pixels, layout):
    assert np.abs(read(write_tiff(tmp_path / "a.tif", pixels, **layout)) - RGB).mean() < 1


@pytest.mark.parametrize(
    ("pixels", "layout", "name"),
    [
        (RGB[..., 0], {}, "are greyscale"),
        (RGB, {"photometric": "minisblack", "planarconfig": "contig"}, "3 greyscale channels"),
        (PLANES, {"photometric": "minisblack"}, "stack of 3 pages"),
        (PLANES, {"photometric": "minisblack", "ome": True, "metadata": {"axes": "CYX"}}, "stack of 3 channels"),
        (np.stack([RGB, RGB]), {"ome": True, "metadata": {"axes": "ZYXS"}}, "stack of 2 focal planes"),
        (OPAQUE, {"photometric": "rgb", "extrasamples": [0]}, "are 4 channels"),
        (RGB, {"photometric": "cielab"}, "colour space CIELAB"),
        (RGB.astype(np.uint16) * 16, {}, "12-bit values in 16-bit samples"),
        (RGB.astype(np.float32), {"photometric": "rgb"}, "float32"),
        (RGB, {"extratags": [(274, "H", 1, 3)]}, r"rotated \(orientation 3\)"),
        (RGB, {"tile": None}, "in strips"),
        (RGB, {"compression": "jpegxl"}, r"cannot decode it \(Unsupported TIFF compression"),
        (RGB, JPEG | SAYS_RGB, "says RGB, but its JPEG tiles hold YCbCr"),
        (NO_GLASS, JPEG | SAYS_RGB, "says RGB, but its JPEG tiles hold YCbCr"),
        (RGB, JPEG_IN_RGB | SAYS_YCBCR, "says YCbCr, but its JPEG tiles hold RGB"),
        (NO_GLASS, JPEG_IN_RGB | SAYS_YCBCR, "says YCbCr, but its JPEG tiles hold RGB"),
    ],
)
def test_any_other_layout_is_refused_by_name(tmp_path, pixels, layout, name):
    with pytest.raises(InputError, match=rf"a\.tif: .*{name}"):
        read(write_tiff(tmp_path / "a.tif", pixels, **layout))


def test_a_level_that_is_another_picture_is_refused(tmp_path):
    tifffile.imwrite(write_tiff(tmp_path / "a.tif", RGB), RGB[:, :192], tile=(64, 64), subfiletype=1, append=True)
    with pytest.raises(InputError, match="level of 192 × 384 pixels has another shape"):
        read(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ({"PhotometricInterpretation": "RGB"}, "says RGB, but its JPEG tiles hold YCbCr"),
        ({"PhotometricInterpretation": "MONOCHROME2", "SamplesPerPixel": 1}, "8-bit MONOCHROME2"),
        ({"NumberOfOpticalPaths": 4}, "stack of 4 channels"),
        ({"TotalPixelMatrixColumns": 128}, "has 4 frames, but 128 × 192 pixels need 2"),
    ],
)
def test_every_level_of_a_slide_in_dicom_is_checked(tmp_path, header, name):
    finest = write_dicom_slide(tmp_path, RGB)
    assert np.abs(read(finest) - RGB).mean() < 1
    write_dicom_slide(tmp_path, RGB, levels=(2,), **header)
    with pytest.raises(InputError, match=name):
        read(finest)
