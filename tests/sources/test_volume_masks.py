"""Masks are matched to their scan in physical space, or refused by name."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from matplotlib.path import Path as Polygon

from cvrunner.core.errors import InputError
from cvrunner.sources.volumes.masks import read_mask
from cvrunner.sources.volumes.volume import read_volume
from tests.sources.scans import write_nifti
from tests.sources.volumes import (
    AXIAL,
    CORONAL,
    SAGITTAL,
    rectangle,
    write_rtstruct,
    write_seg,
    write_series,
    write_volume,
)

VALUES = np.random.default_rng(0).integers(-1000, 1000, (10, 20, 24)).astype(np.int16)
LABELS = np.zeros(VALUES.shape, np.uint8)
LABELS[2:5, 3:9, 4:12], LABELS[6, 12:15, 15:21], LABELS[8, 12:14, 1:3] = 1, 2, 2


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return read_volume(write_series(tmp_path_factory.mktemp("scan"), VALUES)[0].parent)


def mask(path, scan, *structures):
    image = read_mask(path, scan, structures)
    assert image.GetPixelID() == sitk.sitkUInt8
    assert image.IsSameImageGeometryAs(scan.image)
    return sitk.GetArrayFromImage(image)


def refusal(path, scan, *structures):
    with pytest.raises(InputError) as error:
        read_mask(path, scan, structures)
    assert str(error.value).startswith(f"{path}: ")
    return str(error.value)


def test_nifti_labels_are_chosen_by_number_on_any_grid(tmp_path, scan):
    same = write_volume(tmp_path / "same.nii.gz", LABELS)
    nibabel.load(same).as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(tmp_path / "turned.nii")
    cropped = write_volume(tmp_path / "cropped.nii", LABELS[2:, 3:, 1:].astype(np.float32), origin=(1, 3, 6))
    finer = write_volume(tmp_path / "finer.nii", LABELS.repeat(3, axis=0), (1, 1, 1), (0, 0, -1))
    for path in (same, tmp_path / "turned.nii", cropped, finer):
        assert np.array_equal(mask(path, scan), LABELS > 0)
        assert np.array_equal(mask(path, scan, "2"), LABELS == 2)
    assert np.array_equal(mask(same, scan, "1", "2", "4"), LABELS > 0)


def test_a_nifti_mask_that_cannot_be_right_says_why(tmp_path, scan):
    path = write_volume(tmp_path / "a.nii", LABELS)
    assert refusal(path, scan, "3").endswith("it has no label 3; it has 1, 2")
    assert "labels are numbers" in refusal(path, scan, "GTV")
    assert "is empty" in refusal(write_volume(path, 0 * LABELS), scan)
    assert "it is no mask" in refusal(write_volume(path, VALUES), scan)
    assert "lies elsewhere" in refusal(write_volume(path, LABELS, origin=(0, 0, 500)), scan)
    assert "largely outside its scan: 75 %" in refusal(write_volume(path, LABELS, origin=(-10, 0, 0)), scan, "1")
    assert "smaller than a voxel" in refusal(write_volume(path, LABELS, (0.01, 0.01, 0.01), (5.3, 5.3, 4)), scan)
    assert "affine is the identity" in refusal(write_nifti(path, LABELS.T), scan)
    nibabel.Nifti1Image(LABELS.T, None).to_filename(path)
    assert "it states no orientation" in refusal(path, scan)


def test_contours_have_holes_and_islands_and_structures_are_united(tmp_path, scan):
    outer, hole, island = (1.5, 1.5, 12.5, 10.5), (4.5, 3.5, 8.5, 6.5), (15.5, 2.5, 18.5, 4.5)
    ring = [rectangle(*box, z) for z in (6, 9) for box in (outer, hole, island, island)]
    path = write_rtstruct(tmp_path / "rs.dcm", {"GTV-1": ring, "Node": [rectangle(0.5, 0.5, 5.5, 4.5, 9)]})
    expected = np.zeros(VALUES.shape, bool)
    expected[2:4, 2:11, 2:13] = expected[2:4, 3:5, 16:19] = True
    expected[2:4, 4:7, 5:9] = False
    assert np.array_equal(mask(path, scan, "gtv-1"), expected)
    expected[3, 1:5, 1:6] = True
    assert np.array_equal(mask(path, scan, "1", " NODE"), expected)


@pytest.mark.parametrize("seed", range(5))
def test_a_contour_holds_the_pixels_whose_centres_it_encloses(tmp_path, scan, seed):
    points = np.random.default_rng(seed).uniform(-2, 23, (9, 2))
    path = write_rtstruct(tmp_path / "rs.dcm", {"a": [np.column_stack([points, np.full(9, 12)])]})
    expected = np.zeros(VALUES.shape, bool)
    expected[4] = Polygon(points).contains_points(np.indices((24, 20)).T.reshape(-1, 2)).reshape(20, 24)
    assert np.array_equal(mask(path, scan), expected)


@pytest.mark.parametrize(
    ("heights", "slices"),
    [
        ([3, 6, 12], [1, 2, 4]),  # two lesions stay apart
        ([3, 21], [1, 7]),
        ([7, 13, 19], [2, 3, 4, 5, 6, 7]),  # drawn on thicker slices
        ([5, 6, 7, 8, 9, 10], [2, 3]),  # and on thinner ones
    ],
)
def test_a_contour_fills_the_slice_that_it_was_drawn_on(tmp_path, scan, heights, slices):
    path = write_rtstruct(tmp_path / "rs.dcm", {"a": [rectangle(1.5, 1.5, 5.5, 5.5, z) for z in heights]})
    assert np.flatnonzero(mask(path, scan).any(axis=(1, 2))).tolist() == slices


@pytest.mark.parametrize("cosines", [SAGITTAL, (0.8, 0.6, 0, -0.48, 0.64, 0.6)])
def test_a_sphere_drawn_in_another_plane_keeps_its_place_and_volume(tmp_path, cosines):
    scan = read_volume(write_volume(tmp_path / "a.nii", np.zeros((30, 30, 30), np.int16), (1, 1, 1)))
    axes, centre = np.reshape(cosines, (2, 3)), np.array([14, 15, 16])
    circle = np.column_stack([np.cos(angles := np.linspace(0, 2 * np.pi, 60, endpoint=False)), np.sin(angles)]) @ axes
    contours = [centre + depth * np.cross(*axes) + np.sqrt(100 - depth**2) * circle for depth in np.arange(-9, 10)]
    inside = np.argwhere(mask(write_rtstruct(tmp_path / "rs.dcm", {"a": contours}), scan))
    assert len(inside) == pytest.approx(4 / 3 * np.pi * 1000, rel=0.03)
    assert inside.mean(axis=0)[::-1] == pytest.approx(centre, abs=0.2)


def test_a_dicom_mask_that_cannot_be_right_says_why(tmp_path, scan):
    square, path = [rectangle(1, 1, 5, 5, 3)], tmp_path / "rs.dcm"
    write_rtstruct(path, {"GTV": square, "Lung": [], "Far": [rectangle(1, 1, 5, 5, 300)]})
    assert refusal(path, scan).endswith("name the ones to use: 'GTV' (1), 'Lung' (2), 'Far' (3)")
    assert "it has no structure 'CTV'" in refusal(path, scan, "GTV", "CTV")
    assert "is empty" in refusal(path, scan, "lung")
    assert "lies elsewhere" in refusal(path, scan, "far")
    message = refusal(write_rtstruct(path, {"GTV": square}, frame_of_reference="1.2.345"), scan)
    assert ("another frame of reference" in message, "1.2.345" in message) == (True, False)
    slices = write_series(tmp_path / "ct", VALUES[:2])
    assert all("it is no mask" in refusal(each, scan) for each in (slices[0], tmp_path / "ct"))


@pytest.mark.parametrize(
    ("kind", "cosines"), [("BINARY", AXIAL), ("BINARY", CORONAL), ("FRACTIONAL", AXIAL), ("LABELMAP", SAGITTAL)]
)
def test_a_seg_that_highdicom_wrote_marks_its_own_voxels(tmp_path, kind, cosines):
    files = write_series(tmp_path / "ct", LABELS.astype(np.int16), (0.7, 0.9, 3), (-5, 8, 40), cosines)
    structures = {"Tumour": LABELS == 1, "Nodes": LABELS == 2}
    if kind == "FRACTIONAL":
        structures = {name: np.where(each, 0.6, 0.3) for name, each in structures.items()}
    path, scan = write_seg(tmp_path / "seg.dcm", structures, files, kind), read_volume(tmp_path / "ct")
    labels = sitk.GetArrayFromImage(scan.image)
    assert np.array_equal(mask(path, scan, "nodes"), labels == 2)
    assert np.array_equal(mask(path, scan, "Tumour", "2"), labels > 0)
    assert "'Tumour' (1), 'Nodes' (2)" in refusal(path, scan)


def test_a_seg_on_a_tilted_and_uneven_series_follows_its_voxels(tmp_path):
    inside = np.zeros(VALUES.shape, bool)
    inside[2:8, 4:16, 5:15] = True
    cosines, corners = (1, 0, 0, 0, np.cos(0.2), -np.sin(0.2)), np.outer([0, 2, 4, 6, 8, 13, 18, 23, 28, 33], [0, 0, 1])
    files = write_series(tmp_path / "ct", 1000 * inside.astype(np.int16), cosines=cosines, corners=corners)
    scan = read_volume(tmp_path / "ct")
    found, bright = (
        mask(write_seg(tmp_path / "seg.dcm", {"a": inside}, files), scan),
        sitk.GetArrayFromImage(scan.image),
    )
    assert found[bright > 750].all()
    assert not found[bright < 250].any()


@pytest.mark.parametrize(("name", "millilitres"), [("GTV-1", 34.7), ("gtv-2", 39.1), ("gtv-3", 8.8)])
@pytest.mark.parametrize("stored", ["dicom", "dcm2niix.nii.gz"])
def test_a_real_rtstruct_gives_the_masks_of_dcmrtstruct2nii(real_data, stored, name, millilitres):
    folder = real_data / "dicom-series" / "lung1-003"
    scan = read_volume(folder / stored)
    found = mask(folder / "rtstruct.dcm", scan, name.upper())
    assert found.sum() * np.prod(scan.image.GetSpacing()) / 1000 == pytest.approx(millilitres, rel=0.02)
    assert np.array_equal(found, mask(folder / "dcmrtstruct2nii" / f"mask_{name}.nii.gz", scan))
