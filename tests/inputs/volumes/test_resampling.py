"""What an arm takes of a scan, against values that are known at every place."""

import numpy as np
import pandas as pd
import pytest

from cvrunner.config.config import Config
from cvrunner.core.errors import InputError
from cvrunner.inputs.volumes.explaining import shown_slices
from cvrunner.inputs.volumes.preparation import Preparation
from cvrunner.inputs.volumes.resampling import prepare
from cvrunner.inputs.volumes.scan import Scan
from tests.sources.scans import write_nifti
from tests.sources.volumes import SAGITTAL, write_series, write_volume

SHAPE, SPACING = (20, 40, 48), (1.0, 1.0, 3.0)
Z, Y, X = np.indices(SHAPE) * np.array(SPACING[::-1])[:, None, None, None]  # in millimetres
RAMPS = {"x": X, "y": Y, "z": Z}


def how(is_volume=False, focus="none", sequences=("",), **settings):
    return Preparation.of(Config(**{"image_size": 32} | settings), sequences, is_volume, focus)


def row_of(mask=None, point=(0, 0, 0), **files):
    row = {f"file:{name}".removesuffix("only"): file for name, file in files.items()}
    return row | {"image": "scan", "mask:": mask} | {f"point:{axis}": at for axis, at in zip("xyz", point, strict=True)}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each ramp's value is its voxel's place. The mask is a box with one wider slice, and the label 2 lies apart."""
    root, mask = tmp_path_factory.mktemp("ramps"), np.zeros(SHAPE, np.uint8)
    for name, values in RAMPS.items():
        write_volume(root / f"{name}.nii", values.astype(np.float32), SPACING)
    mask[5:10, 12:20, 20:30], mask[8, 10:22, 20:30], mask[15:17, 30:34, 5:9] = 1, 1, 2
    write_volume(root / "mask.nii", mask, SPACING)
    return root


def places(root, is_volume=False, focus="none", point=(0, 0, 0), **settings):
    """Returns the x, y and z from which each of the arm's values came."""
    scan = Scan(root, row_of("mask.nii", point, **{name: f"{name}.nii" for name in RAMPS}))
    values = prepare(scan, how(is_volume, focus, list(RAMPS), window=[0, 64], **settings)).values
    return 64 * np.moveaxis(values.astype(float), 1, 0)


def near(expected):
    return pytest.approx(expected, abs=0.04)  # the values are kept in half precision


def test_a_volume_with_a_spacing_is_centred_on_its_structure(root):
    x, y, z = places(root, True, "mask", crop="mask", structure="1", spacing=[2, 1.5, 4], size=[8, 6, 5])
    assert x.shape == (5, 6, 8)
    assert x[0, 0] == near(24.5 + 2 * (np.arange(8) - 3.5))
    assert y[0, :, 0] == near(15.5 + 1.5 * (np.arange(6) - 2.5))
    assert z[:, 0, 0] == near(21 + 4 * (np.arange(5) - 2))


def test_without_a_spacing_the_box_and_its_margin_fill_the_volume(root):
    x, y, z = places(root, True, "mask", crop="mask", structure="2", crop_margin=3, size=10)
    for values, (low, high) in ((x[0, 0], (1.5, 11.5)), (y[0, :, 0], (26.5, 36.5)), (z[:, 0, 0], (40.5, 52.5))):
        assert values == near(low + (high - low) * (np.arange(10) + 0.5) / 10)


def test_the_largest_slice_and_three_planes_pass_through_the_mask_as_a_radiologist_sees_them(root):
    given = {"focus": "mask", "crop": "mask", "structure": "1", "crop_margin": 2}
    assert places(root, slices="largest", **given)[2] == near(24)
    x, y, z = places(root, slices="three_planes", **given)
    assert (z[0], y[1], x[2]) == (near(24), near(16), near(25))
    # The patient's left is on the right, and the front or the head is at the top.
    for across in (x[0], x[1], y[2]):
        assert (np.diff(across, axis=1) > 0).all()
    assert (np.diff(y[0], axis=0) > 0).all() and (np.diff(z[1:], axis=1) < 0).all()
    assert np.ptp(x[0]) == near(np.ptp(y[0]))  # the pixels are square


def test_all_slices_are_the_scans_own_within_the_margin(root):
    z = places(root, focus="mask", slices="all", crop="mask", structure="1", crop_margin=3)[2]
    assert z[:, 16, 16] == near(np.arange(12, 31, 3))
    assert places(root, slices="all", plane="coronal")[1][:, 16, 16] == near(np.arange(39, -1, -1))


def test_a_point_is_in_dicoms_millimetres(root):
    x, y, z = places(root, True, "point", (20, 25, 30), crop="point", crop_margin=8, size=4)
    assert np.array([x[0, 0], y[0, :, 0], z[:, 0, 0]]) == near(np.add.outer([20, 25, 30], [-6, -2, 2, 6]))
    with pytest.raises(InputError, match="its point lies outside it"):
        places(root, True, "point", (-20, -25, 30), crop="point")


def test_a_scan_gives_the_same_values_however_its_file_is_laid_out(tmp_path):
    values = np.random.default_rng(0).integers(0, 4000, SHAPE).astype(np.int16)
    write_volume(tmp_path / "axial.nii", values, SPACING)
    write_series(tmp_path / "series", values, SPACING)
    sagittal = values.transpose(2, 0, 1)[::-1, ::-1]
    write_series(tmp_path / "sagittal", sagittal, (1.0, 3.0, 1.0), (47, 0, 57), SAGITTAL)
    affine = np.array([[1, 0, 0, -47], [0, 1, 0, -39], [0, 0, -3, 57], [0, 0, 0, 1.0]])
    write_nifti(tmp_path / "flipped.nii", values[::-1, ::-1, ::-1].T, affine)
    whole = how(True, size=SHAPE[::-1], window=[0, 4000])
    prepared = [
        prepare(Scan(tmp_path, row_of(only=name)), whole) for name in ("axial.nii", "series", "sagittal", "flipped.nii")
    ]
    for each in prepared:
        assert each.values[:, 0] == pytest.approx(values / 4000, abs=3e-4)
    assert len({each.summary.content_hash for each in prepared}) == 1
    assert len(np.unique(prepared[0].values)) > 2000  # far more than 8 bits hold


def test_sequences_meet_in_physical_space_and_each_window_is_a_channel(root, tmp_path):
    write_volume(tmp_path / "coarse.nii", (X[::2, ::2, 4::2] + 0.0).astype(np.float32), (2.0, 2.0, 6.0), (4, 0, 0))
    write_volume(tmp_path / "far.nii", X.astype(np.float32), SPACING, (500, 0, 0))
    channels = [{"sequence": "A", "window": [0, 64]}, {"sequence": "b", "window": [0, 64]}]
    channels.append({"sequence": "a", "window": [20, 24]})
    own = how(True, sequences=["a", "b"], channels=channels, spacing=[1, 1, 3], size=[8, 8, 4])
    first, second, narrow = prepare(Scan(tmp_path, row_of(a=root / "x.nii", b="coarse.nii")), own).values[0, :, 0]
    assert 64 * second == near(64 * first) and narrow == near([0, 0.25, 0.5, 0.75, 1, 1, 1, 1])
    with pytest.raises(InputError, match="the sequence b lies elsewhere"):
        prepare(Scan(tmp_path, row_of(a=root / "x.nii", b="far.nii")), own)


def test_without_a_window_a_scan_is_scaled_by_itself(tmp_path):
    values = np.random.default_rng(0).gamma(2, size=SHAPE).astype(np.float32)
    low, high = np.percentile(values, [0.5, 99.5])
    for gain in (1, 700):
        write_volume(tmp_path / f"{gain}.nii", gain * values, SPACING)
        scaled = prepare(Scan(tmp_path, row_of(only=f"{gain}.nii")), how(True, size=SHAPE[::-1])).values[:, 0]
        assert scaled == pytest.approx(((values - low) / (high - low)).clip(0, 1), abs=5e-4)


def test_a_small_lesion_survives_a_coarse_grid(tmp_path):
    for x in range(20, 24):
        values = np.zeros(SHAPE, np.float32)
        values[10, 20, x] = 16
        write_volume(tmp_path / f"{x}.nii", values, SPACING)
        coarse = how(True, size=[12, 10, 20], window=[0, 1])
        assert prepare(Scan(tmp_path, row_of(only=f"{x}.nii")), coarse).values.sum() == pytest.approx(1, abs=0.01)


def test_the_summary_measures_the_mask_and_notices_that_it_is_cut(root):
    scan = Scan(root, row_of("mask.nii", only="x.nii"))
    summaries = [
        prepare(scan, how(True, "mask", crop="mask", structure="1", spacing=1, size=side)).summary for side in (16, 12)
    ]
    assert [each.is_cut for each in summaries] == [False, True]
    assert summaries[0].mask_ml == pytest.approx((5 * 8 * 10 + 4 * 10) * 3 / 1000)


def test_a_shown_slice_has_the_number_and_the_outline_that_it_has_in_its_scan(root):
    largest = how(focus="mask", slices="largest", structure="1", spacing=1)
    (shown,) = shown_slices(largest, pd.Series(row_of("mask.nii", only="x.nii")), None, root)[1]
    assert (shown.plane, shown.number, shown.mask.sum()) == ("axial", 9, 12 * 10)
