import numpy as np
import pytest
import tifffile

from cvrunner.audit.duplicates import ImageSummary
from cvrunner.core.errors import InputError
from cvrunner.sources.decoding import decode
from cvrunner.sources.scaling import IntensityScale

HOUNSFIELD = np.linspace(-1024, 3071, 64 * 64).round().reshape(64, 64)
GREY = np.arange(256).reshape(16, 16)


@pytest.fixture
def scaled(tmp_path):
    def scaled(values, dtype, **scale):
        tifffile.imwrite(tmp_path / "a.tif", values.astype(dtype))
        return decode(tmp_path / "a.tif", IntensityScale(**scale))

    return scaled


@pytest.mark.parametrize(("dtype", "offset"), [("uint16", 32768), ("int16", 0), ("float32", 0), ("float64", 1e9)])
def test_a_window_maps_stored_values_linearly(scaled, dtype, offset):
    picture = scaled(HOUNSFIELD + offset, dtype, window=(offset - 160, offset + 240))
    np.testing.assert_allclose(np.asarray(picture)[..., 0], np.interp(HOUNSFIELD, [-160, 240], [0, 255]), atol=0.501)


@pytest.mark.parametrize(("dtype", "gain"), [("uint8", 1), ("uint16", 7), ("float32", 1e-3)])
def test_percentiles_are_each_images_own(scaled, dtype, gain):
    picture = scaled(GREY * gain, dtype, percentiles=(20, 80))
    np.testing.assert_allclose(np.asarray(picture)[..., 0], np.interp(GREY, [51, 204], [0, 255]), atol=0.501)


def test_a_lone_spot_an_even_image_and_missing_values_survive_percentiles(scaled):
    spot = np.where(GREY == 9, 500, np.where(GREY == 0, np.nan, 3))
    np.testing.assert_array_equal(np.asarray(scaled(spot, "float32", percentiles=(1, 99)))[..., 0], 255 * (GREY == 9))
    assert not np.asarray(scaled(GREY * 0 + 7, "uint16", percentiles=(1, 99))).any()


def test_values_without_a_depth_ask_for_a_scale(scaled):
    with pytest.raises(InputError, match=r"floating-point .* `intensity: \{window"):
        scaled(GREY / 255, "float32")


@pytest.mark.parametrize(
    ("values", "scale", "flat"),
    [
        (HOUNSFIELD + 32768, {}, True),
        (np.where(HOUNSFIELD < -900, 0, HOUNSFIELD + 32768), {}, True),  # padding outside the field of view
        (HOUNSFIELD + 32768, {"window": (-160, 240)}, True),
        (GREY % 2, {"depth": 8}, True),
        (HOUNSFIELD + 32768, {"percentiles": (1, 99)}, False),
        (HOUNSFIELD + 1024, {"depth": 12}, False),
        (GREY % 2 * 65535, {}, False),
        (GREY * 0, {}, False),
    ],
)
def test_an_image_that_scaling_leaves_nearly_flat_is_known(scaled, values, scale, flat):
    assert bool(ImageSummary.of(scaled(values, "uint16", **scale)).notes.contrast.loss) == flat
