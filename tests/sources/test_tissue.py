"""Padding counts for nothing, and a window that wipes out the tissue is known in every format."""

import numpy as np
import pytest
import tifffile

from cvrunner.sources.tissue import BLACK, FLAT, WHITE, is_lost, is_padding
from tests.sources.scans import CORNERS, HEAD, RADIUS, ct, grey, mr, notes, texture, write_dicom, write_nifti


def as_tiff(folder, values):
    tifffile.imwrite(folder / "a.tif", values)
    return folder / "a.tif"


WRITERS = {
    "DICOM": lambda folder, values: write_dicom(folder / "a.dcm", values),
    "NIfTI": lambda folder, values: write_nifti(folder / "a.nii", values[::-1, ::-1].T),
    "TIFF": as_tiff,
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("padding", [-32768, -3024, -2000, -1500])
def test_padding_that_no_header_states_does_not_count_for_percentiles(tmp_path, kind, padding):
    values = np.where(CORNERS, padding, ct()).astype(np.int16)
    expected = np.interp(values, np.percentile(values[~CORNERS], [1, 99]), [0, 255])
    np.testing.assert_allclose(grey(WRITERS[kind](tmp_path, values), percentiles=(1, 99)), expected, atol=0.501)


@pytest.mark.parametrize("kind", ["DICOM", "NIfTI"])
def test_nor_for_the_range_of_a_file_without_a_window(tmp_path, kind):
    values = np.where(CORNERS, -32768, mr().astype(np.int16))
    expected = np.interp(values, [values[~CORNERS].min(), values.max()], [0, 255])
    np.testing.assert_allclose(grey(WRITERS[kind](tmp_path, values)), expected, atol=0.501)


def test_stated_padding_does_not_count_even_where_it_lies_close(tmp_path):
    values = np.where(CORNERS, 0, mr() + 50)
    path = write_dicom(tmp_path / "a.dcm", np.stack([values, 0 * values]), PixelPaddingValue=0)
    expected = np.interp(values, np.percentile(values[~CORNERS], [5, 95]), [0, 255])
    np.testing.assert_allclose(grey(path, "#frame-1", percentiles=(5, 95)), expected, atol=0.501)
    assert not grey(path, "#frame-2", percentiles=(5, 95)).any()


def test_air_a_black_ground_and_signed_values_are_no_padding():
    phase = np.random.default_rng(0).integers(-4096, 4096, HEAD.shape)
    assert not any(is_padding(values).any() for values in (ct(), ct().clip(-1000), mr() * HEAD, phase))


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    ("values", "window", "loss"),
    [
        (mr(), (0, 255), WHITE),  # though the air's noise keeps some 90 levels
        (mr(head=RADIUS < 0.3), (0, 255), WHITE),
        (mr(), (3500, 8000), BLACK),
        (mr(), (0, 60_000), FLAT),
        (mr(), (0, 4000), ""),
        (ct(), (-1100, -500), WHITE),
        (ct(), (-160, 240), ""),  # though the air, which is most of the image, is black
        (np.where(RADIUS < 0.4, 900 * (1 + texture()), 200 * texture()).astype(np.int16), (-160, 240), ""),  # bone
    ],
)
def test_the_tissue_is_judged_and_not_the_air(tmp_path, kind, values, window, loss):
    assert notes(WRITERS[kind](tmp_path, values), window=window).contrast.loss == loss


@pytest.mark.parametrize(("centre", "loss"), [(2000, ""), (4900, WHITE)])
def test_in_monochrome1_the_air_has_the_largest_values(tmp_path, centre, loss):
    window = {"WindowCenter": centre, "WindowWidth": 3000 if centre == 2000 else 200}
    path = write_dicom(tmp_path / "a.dcm", 5000 - mr(head=RADIUS < 0.4), "MONOCHROME1", **window)
    assert notes(path).contrast.loss == loss


@pytest.mark.parametrize(("window", "loss"), [((0, 3500), ""), ((3500, 4100), BLACK)])
def test_in_a_stained_section_the_glass_is_the_air(tmp_path, window, loss):
    values = np.where(RADIUS < 0.4, 800 + 2000 * texture(), 3950 + 100 * texture(1)).astype(np.uint16)
    assert notes(as_tiff(tmp_path, np.dstack([values] * 3)), window=window).contrast.loss == loss


@pytest.mark.parametrize("series", ["ge-tilt-uneven", "lung1-003"])
def test_real_ct_passes_under_the_usual_windows_and_fails_under_wrong_ones(real_data, series):
    files = sorted((real_data / "dicom-series" / series / "dicom").iterdir())[::3]
    windows = [None, (0, 80), (-160, 240), (-1350, 150), (-500, 1300), (-1000, -500), (1000, 3000)]
    lost = [is_lost([notes(file, window=window).contrast for file in files]) for window in windows]
    assert lost == [False] * 5 + [True] * 2
