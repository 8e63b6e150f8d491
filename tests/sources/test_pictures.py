import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from cvrunner.core.errors import InputError
from cvrunner.sources.decoding import BitDepths, decode, decode_all
from cvrunner.sources.scaling import IntensityScale

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK"])
def test_every_colour_mode_gives_the_same_rgb(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(decode(tmp_path / "a.tif", IntensityScale()), np.dstack([GREY] * 3))


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_images_scale_by_one_depth_for_the_cohort(tmp_path, bits):
    paths = [tmp_path / "bright.png", tmp_path / "dark.tif"]
    for path, grey in zip(paths, (GREY, GREY // 32), strict=True):
        Image.fromarray((grey * ((2**bits - 1) / 255)).round().astype(np.uint16)).save(path)
    assert BitDepths.of(paths).cohort_depth == bits
    bright, dark = decode_all(paths, IntensityScale(bits), lambda picture: np.asarray(picture)[..., 0])
    np.testing.assert_array_equal(bright, GREY)
    np.testing.assert_array_equal(dark, GREY // 32)


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert decode(tmp_path / "a.png", IntensityScale()).getpixel((0, 0)) == (255, 255, 255)


def test_an_oversized_image_is_refused(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="9000 × 9000 is over the limit"):
        decode(tmp_path / "a.png", IntensityScale())


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [3, 4])
def test_twelve_bit_colour_is_not_turned_black(tmp_path, suffix, channels):
    colour = np.dstack([GREY, GREY.T, 255 - GREY])
    deep = np.dstack([(colour * (4095 / 255)).round(), np.full(GREY.shape, 65535)]).astype(np.uint16)
    options = {"photometric": "rgb", **({"extrasample": 2} if channels == 4 else {})} if suffix == "tif" else {}
    imagecodecs.imwrite(path := tmp_path / f"a.{suffix}", deep[..., :channels].copy(), **options)
    assert BitDepths.of([path]).cohort_depth == 12
    np.testing.assert_array_equal(decode(path, IntensityScale(12)), colour)


def test_what_would_be_lost_in_decoding_is_refused(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "stack.tif", append_images=[Image.fromarray(GREY.T.copy())])
    Image.fromarray(GREY.astype(np.int32) - 100).save(tmp_path / "signed.tif")
    for name, message in (("stack", "a stack of pages"), ("signed", "run from -100 to 155")):
        with pytest.raises(InputError, match=message):
            decode(tmp_path / f"{name}.tif", IntensityScale())


TALL = np.arange(24 * 8, dtype=np.uint8).reshape(24, 8)
# How each orientation stores an upright image, from the TIFF specification's table
STORED_AS = {
    **{1: lambda a: a, 2: lambda a: a[:, ::-1], 3: lambda a: np.rot90(a, 2), 4: lambda a: a[::-1]},
    **{
        5: lambda a: a.swapaxes(0, 1),
        6: np.rot90,
        7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
        8: lambda a: np.rot90(a, -1),
    },
}


def deep(pixels):
    return pixels.astype(np.uint16) * 257


@pytest.mark.parametrize("orientation", STORED_AS)
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_tiff_comes_upright_in_every_mode(tmp_path, orientation, compression):
    rgb, options = np.dstack([TALL] * 3), {"compression": compression, "extratags": [(274, "H", 1, orientation)]}
    for pixels in (TALL, rgb, np.dstack([rgb, np.full_like(TALL, 255)])):
        for values in (pixels, deep(pixels)):
            tifffile.imwrite(tmp_path / "a.tif", STORED_AS[orientation](values), **options)
            np.testing.assert_array_equal(decode(tmp_path / "a.tif", IntensityScale()), rgb)


def test_a_deep_png_comes_upright(tmp_path):
    (exif := Image.Exif())[274] = 6
    Image.fromarray(deep(np.rot90(TALL))).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(np.asarray(decode(tmp_path / "a.png", IntensityScale()))[..., 0], TALL)


COLOUR, NOTHING, FULL = np.dstack([GREY, GREY.T, 255 - GREY]), np.zeros_like(GREY), np.full_like(GREY, 255)


@pytest.mark.parametrize("widen", [np.asarray, deep])
@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (255 - GREY, {"photometric": "miniswhite"}, np.dstack([GREY] * 3)),
        (255 - GREY, {"photometric": "miniswhite", "byteorder": ">", "compression": "lzw"}, np.dstack([GREY] * 3)),
        (np.dstack([COLOUR, NOTHING]), {"photometric": "rgb", "extrasamples": ["unspecified"]}, COLOUR),
        (np.dstack([COLOUR, NOTHING]), {"photometric": "rgb", "extrasamples": ["unassalpha"]}, np.dstack([FULL] * 3)),
        (
            np.dstack([COLOUR // 5, FULL // 5]),
            {"photometric": "rgb", "extrasamples": ["assocalpha"]},
            COLOUR // 5 + 204,
        ),
        (np.dstack([255 - COLOUR, NOTHING]), {"photometric": "separated"}, COLOUR),
        (np.moveaxis(COLOUR, 2, 0), {"photometric": "rgb", "planarconfig": "separate"}, COLOUR),
    ],
)
def test_a_tiffs_samples_mean_what_the_specification_says(tmp_path, widen, stored, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", widen(stored), **options)
    np.testing.assert_array_equal(decode(tmp_path / "a.tif", IntensityScale()), expected)


def test_grey_channels_and_deep_stacks_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "channels.tif", deep(COLOUR), photometric="minisblack", planarconfig="contig")
    tifffile.imwrite(tmp_path / "stack.tif", deep(np.array([GREY] * 2)), photometric="minisblack")
    for name, message in (("channels", "3 grey channels"), ("stack", "a stack of pages")):
        with pytest.raises(InputError, match=message):
            decode(tmp_path / f"{name}.tif", IntensityScale())


def test_a_png_may_have_a_large_colour_profile(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png", icc_profile=bytes(13_000_000))
    np.testing.assert_array_equal(decode(tmp_path / "a.png", IntensityScale()), COLOUR)


def test_a_colour_png_has_pillows_pixels_whatever_its_chunks_say(tmp_path):
    path, exif, chunks = tmp_path / "a.png", Image.Exif(), PngImagePlugin.PngInfo()
    exif[274] = 6
    chunks.add(b"gAMA", (10_000).to_bytes(4))
    for options in ({"pnginfo": chunks}, {"exif": exif}, {"transparency": (0, 0, 255)}):
        Image.fromarray(COLOUR).save(path, **options)
        expected = np.array(ImageOps.exif_transpose(Image.open(path)))
        expected[0, 0] = 255 if "transparency" in options else expected[0, 0]
        np.testing.assert_array_equal(decode(path, IntensityScale()), expected)
    Image.fromarray(COLOUR).save(path)
    path.write_bytes(path.read_bytes()[:-25])
    with pytest.raises(InputError, match=r"a\.png"):
        decode(path, IntensityScale())
