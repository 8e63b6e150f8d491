import imagecodecs
import numpy as np
import pytest
from PIL import Image

from cvrunner.core.errors import InputError
from cvrunner.sources.decoding import decode, decode_all
from cvrunner.sources.depth import Depths

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK"])
def test_every_colour_mode_gives_the_same_rgb(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(decode(tmp_path / "a.tif"), np.dstack([GREY] * 3))


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_images_scale_by_one_depth_for_the_cohort(tmp_path, bits):
    paths = [tmp_path / "bright.png", tmp_path / "dark.tif"]
    for path, grey in zip(paths, (GREY, GREY // 32), strict=True):
        Image.fromarray((grey * ((2**bits - 1) / 255)).round().astype(np.uint16)).save(path)
    assert Depths.of(paths).of_cohort == bits
    bright, dark = decode_all(paths, bits, lambda picture: np.asarray(picture)[..., 0])
    np.testing.assert_array_equal(bright, GREY)
    np.testing.assert_array_equal(dark, GREY // 32)


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert decode(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


def test_an_oversized_image_is_refused(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="9000 × 9000 is over the limit"):
        decode(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [3, 4])
def test_twelve_bit_colour_is_not_turned_black(tmp_path, suffix, channels):
    colour = np.dstack([GREY, GREY.T, 255 - GREY])
    deep = np.dstack([(colour * (4095 / 255)).round(), np.full(GREY.shape, 65535)]).astype(np.uint16)
    options = {"photometric": "rgb", **({"extrasample": 2} if channels == 4 else {})} if suffix == "tif" else {}
    imagecodecs.imwrite(path := tmp_path / f"a.{suffix}", deep[..., :channels].copy(), **options)
    assert Depths.of([path]).of_cohort == 12
    np.testing.assert_array_equal(decode(path, 12), colour)


def test_what_would_be_lost_in_decoding_is_refused(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "stack.tif", append_images=[Image.fromarray(GREY.T.copy())])
    Image.fromarray(GREY.astype(np.int32) - 100).save(tmp_path / "signed.tif")
    for name, message in (("stack", "a stack of pages"), ("signed", "run from -100 to 155")):
        with pytest.raises(InputError, match=message):
            decode(tmp_path / f"{name}.tif")
