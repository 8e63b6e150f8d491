"""Volumes from NIfTI files and DICOM series lie where their headers say, or are refused by name."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from cvrunner.cohort.image_paths import FileFinder
from cvrunner.core.errors import InputError
from cvrunner.sources.decoding import files_fingerprint, reader_of
from cvrunner.sources.dicom.library import pydicom, uid
from cvrunner.sources.scan import stored_path
from cvrunner.sources.volumes.grid import MISSING_SLICE, TILT, UNEVEN_GAPS, steps_of
from cvrunner.sources.volumes.series import COPIES, LOCALISER
from cvrunner.sources.volumes.values import NO_NUMBER
from cvrunner.sources.volumes.volume import NO_ORIENTATION, read_volume
from tests.sources.scans import CORNERS, ct, grey, mr, write_dicom, write_nifti
from tests.sources.volumes import (
    AXIAL,
    CORONAL,
    SAGITTAL,
    write_multiframe,
    write_rtstruct,
    write_series,
    write_volume,
)

VALUES = np.random.default_rng(0).integers(-1000, 1000, (8, 10, 12)).astype(np.int16)
GRADIENT = np.array([7, 11, 13])
TILTED = (1, 0, 0, 0, np.cos(0.3), -np.sin(0.3))


def voxels(path):
    return sitk.GetArrayFromImage(read_volume(path).image)


def refusal(path):
    with pytest.raises(InputError) as error:
        read_volume(path)
    assert str(error.value).startswith(f"{path}: ")
    return str(error.value)


def ramp(corners, cosines, spacing=(1, 1)):
    """Returns slices whose values are a linear function of their place, which linear interpolation keeps."""
    y, x = np.mgrid[:10, :12]
    in_plane = x[..., None] * spacing[0] * np.array(cosines[:3]) + y[..., None] * spacing[1] * np.array(cosines[3:])
    return np.array([(corner + in_plane) @ GRADIENT for corner in corners]).round().astype(np.int16)


def ramp_errors(image):
    places = image.GetOrigin() + np.indices(image.GetSize()).T @ steps_of(image).T
    return np.abs(sitk.GetArrayFromImage(image) - places @ GRADIENT)


@pytest.mark.parametrize("cosines", [AXIAL, CORONAL, SAGITTAL, (-1, 0, 0, 0, 1, 0), (0.8, 0.6, 0, -0.48, 0.64, 0.6)])
def test_a_series_lies_where_itk_puts_it_whatever_its_names_and_numbers(tmp_path, cosines):
    files = write_series(tmp_path, VALUES, (0.5, 0.8, 2), (5, -7, 9), cosines, RescaleSlope=2, RescaleIntercept=-9)
    for file in files:  # ITK reads the position only of some kinds of image
        dataset = pydicom.dcmread(file)
        dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = uid.CTImageStorage
        dataset.save_as(file)
    volume, expected = read_volume(tmp_path), sitk.DICOMOrient(sitk.ReadImage(files), "LPS")
    assert np.array_equal(sitk.GetArrayViewFromImage(volume.image), sitk.GetArrayViewFromImage(expected))
    assert np.allclose([*steps_of(volume.image), volume.image.GetOrigin()], [*steps_of(expected), expected.GetOrigin()])
    assert (volume.notes, volume.is_ct, volume.image.GetPixelID()) == ((), True, sitk.sitkInt16)


@pytest.mark.parametrize("seed", range(8))
def test_nifti_lies_where_itk_puts_it_however_it_orders_its_axes(tmp_path, seed):
    rng, affine = np.random.default_rng(seed), np.eye(4)
    affine[:3] = np.column_stack([np.linalg.qr(rng.normal(size=(3, 3))).Q * [0.5, 1, 3], rng.normal(0, 50, 3)])
    path = write_nifti(tmp_path / "a.nii.gz", VALUES, affine)
    image, expected = read_volume(path).image, sitk.DICOMOrient(sitk.ReadImage(path), "LPS")
    assert np.array_equal(sitk.GetArrayViewFromImage(image), sitk.GetArrayViewFromImage(expected))
    assert np.allclose([*steps_of(image), image.GetOrigin()], [*steps_of(expected), expected.GetOrigin()], atol=1e-4)


@pytest.mark.parametrize(
    ("heights", "cosines", "notes", "slices"),
    [
        ([0, 2, 4, 6, 8, 10], TILTED, (TILT,), 6),
        ([0, 2, 4, 6, 11, 16], AXIAL, (UNEVEN_GAPS,), 9),
        ([0, 2, 4, 8, 12, 16], AXIAL, (UNEVEN_GAPS,), 9),
        ([0, 2, 4, 8, 10, 12], AXIAL, (MISSING_SLICE,), 7),
        ([0, 2, 4, 6, 9, 12], TILTED, (TILT, UNEVEN_GAPS), 7),
        ([0, 2.01, 3.99, 6, 8.02, 10], AXIAL, (), 6),
    ],
)
def test_tilt_and_gaps_leave_every_value_at_its_place(tmp_path, heights, cosines, notes, slices):
    corners = np.outer(heights, [0, 0, 1]) + np.array([3, 4, 5])
    write_series(tmp_path, ramp(corners, cosines), cosines=cosines, corners=corners)
    volume = read_volume(tmp_path)
    assert (volume.notes, volume.image.GetDepth()) == (notes, slices)
    direction = np.reshape(volume.image.GetDirection(), (3, 3))
    assert np.allclose(direction.T @ direction, np.eye(3))
    in_every_slice = slice(5, -5) if TILT in notes else slice(None)
    assert ramp_errors(volume.image)[:, in_every_slice].max() <= 1


def test_a_sheared_nifti_is_corrected_as_its_series_is(tmp_path):
    corners = np.outer(np.arange(6), [0, 0, 2])
    affine = np.eye(4)
    affine[:3, :3] = np.diag([-1, -1, 1]) @ np.column_stack([TILTED[:3], TILTED[3:], (0, 0, 2)])
    volume = read_volume(write_nifti(tmp_path / "a.nii", ramp(corners, TILTED).T, affine))
    assert volume.notes == (TILT,)
    assert ramp_errors(volume.image)[:, 4:-4].max() <= 1


def test_padding_is_found_and_never_mixed_into_the_scan(tmp_path):
    values = np.array([np.where(CORNERS, -2000, ct(seed)) for seed in range(4)], np.int16)
    write_series(tmp_path / "a", values, cosines=TILTED, corners=np.outer([0, 2, 4, 7], [0, 0, 1]))
    assert read_volume(tmp_path / "a").padding == -2000
    assert voxels(tmp_path / "a")[voxels(tmp_path / "a") != -2000].min() > -1040
    write_series(tmp_path / "b", values.clip(-1050), stated={"PixelPaddingValue": -1050}, implicit=True)
    write_series(tmp_path / "c", values.clip(-1050))
    assert (read_volume(tmp_path / "b").padding, read_volume(tmp_path / "c").padding) == (-1050, None)


def test_only_hounsfield_units_make_a_nifti_ct(tmp_path):
    phase = np.random.default_rng(0).uniform(-3142, 3142, (2, 64, 64))
    scans = {"ct": np.array([ct(), np.where(CORNERS, -3024, ct())]), "mr": np.array([mr(), mr()]), "phase": phase}
    found = {name: read_volume(write_volume(tmp_path / f"{name}.nii", each)).is_ct for name, each in scans.items()}
    assert found == {"ct": True, "mr": False, "phase": False}


def test_values_keep_their_depth(tmp_path):
    late = VALUES.astype(np.float64)
    late[-1, 0, 0] = 0.5
    for values, kind in ((VALUES.astype(float), np.int16), (late, np.float32), (VALUES.astype(np.uint16), np.float32)):
        read = voxels(write_volume(tmp_path / "a.nii", values))
        assert read.dtype == kind
        assert np.array_equal(read, values)
    late[3, 2, 1] = np.nan
    assert read_volume(write_volume(tmp_path / "a.nii", late)).notes == (NO_NUMBER,)
    assert np.array_equal(voxels(tmp_path / "a.nii"), np.nan_to_num(late, nan=np.nanmin(late)))


def test_a_nifti_without_an_orientation_or_in_metres_keeps_its_size(tmp_path):
    image = nibabel.Nifti1Image(VALUES.T, None)
    image.header.set_zooms((0.001, 0.002, 0.003))
    image.header.set_xyzt_units("meter")
    image.to_filename(tmp_path / "a.nii")
    volume = read_volume(tmp_path / "a.nii")
    assert (volume.notes, volume.image.GetSpacing()) == ((NO_ORIENTATION,), pytest.approx((1, 2, 3)))


def test_compressed_slices_and_a_multiframe_file_give_the_same_volume_in_any_thread(tmp_path):
    values, order = np.abs(VALUES).astype(np.uint16), [3, 0, 7, 1, 2, 6, 5, 4]
    write_series(tmp_path / "a", values, name="IM{}", compressed=(uid.JPEGLSLossless, imagecodecs.jpegls_encode))
    frames = write_multiframe(tmp_path / "b" / "all.dcm", values[order], np.outer(order, [0, 0, 3]))
    with ThreadPoolExecutor(4) as pool:
        assert all(
            np.array_equal(each, values) for each in pool.map(voxels, [tmp_path / "a", frames, frames.parent] * 3)
        )


def test_stray_files_localisers_and_copies_are_left_out(tmp_path):
    files = write_series(tmp_path, VALUES)
    write_rtstruct(tmp_path / "rs.dcm", {})
    for name in (".DS_Store", "._1-000.dcm", "DICOMDIR", "notes.txt"):
        (tmp_path / name).write_bytes(b"\0\1other")
    assert read_volume(tmp_path).notes == ()
    write_series(tmp_path, VALUES[:1], cosines=CORONAL, name="0{}.dcm")
    assert read_volume(tmp_path).notes == (LOCALISER,)
    write_series(tmp_path, VALUES[:5], number=2, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_dicom(tmp_path / "dose.dcm", VALUES[0], SeriesInstanceUID="1.2.3")
    shutil.copy(files[2], tmp_path / "copy.dcm")
    assert read_volume(tmp_path).notes == (LOCALISER, COPIES)
    assert np.array_equal(voxels(tmp_path), VALUES)


def test_a_suffix_chooses_one_of_several_series(tmp_path):
    folder = tmp_path / "p1"
    write_series(folder, VALUES, number=2)
    write_series(folder, -VALUES[:5], number=10)
    assert refusal(folder).endswith("#series-2 (8 files), #series-10 (5 files)")
    assert np.array_equal(voxels(tmp_path / "p1#Series-010"), -VALUES[:5])
    assert "it has no #series-3" in refusal(tmp_path / "p1#series-3")
    assert stored_path(tmp_path / "p1#series-2#axial-0003") == folder
    write_series(folder, VALUES[:3], number=2, name="twin{}.dcm", SeriesInstanceUID="1.2.3")
    twin = next(each for each in refusal(folder).split(": ")[-1].split(", ") if "3 files" in each).split()[0]
    assert np.array_equal(voxels(Path(f"{folder}{twin}")), VALUES[:3])


@pytest.mark.parametrize(("field", "word"), [("EchoNumbers", "echoes"), ("TriggerTime", "time points")])
def test_two_images_at_one_position_are_named(tmp_path, field, word):
    for value in (1, 2):
        write_series(tmp_path, VALUES, name=f"{value}{{}}.dcm", **{field: value})
    assert f"it has 2 {word} at one position" in refusal(tmp_path)


@pytest.mark.parametrize("kept", [0, 140, 400, -100])
def test_a_damaged_slice_at_the_end_of_a_series_is_named(tmp_path, kept):
    last = write_series(tmp_path, VALUES, PatientName="Secret")[-1]
    last.write_bytes(last.read_bytes()[:kept])
    message = refusal(tmp_path)
    assert (last.name in message, "Secret" in message, message.count(str(tmp_path))) == (True, False, 1)


def test_what_is_no_volume_says_why(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "a.png")
    files = write_series(tmp_path / "p" / "gap", VALUES, corners=np.outer([0, 1, 2, 3, 9, 10, 11, 12], [0, 0, 3]))
    write_series(tmp_path / "planes", VALUES)
    write_series(tmp_path / "planes", VALUES, cosines=CORONAL, name="c{}.dcm")
    whole = write_volume(tmp_path / "cut.nii.gz", VALUES)
    whole.write_bytes(whole.read_bytes()[:-200])
    for path, cause in {
        tmp_path / "a.png": "it is no volume",
        tmp_path / "none.nii": "no such file",
        tmp_path / "p": "no DICOM image",
        tmp_path / "p" / "gap": "slices in a row are missing, over 18 mm",
        tmp_path / "planes": "differ in their plane",
        files[0]: "it is one slice",
        write_dicom(tmp_path / "cine.dcm", VALUES): "state no position",
        write_nifti(tmp_path / "4d.nii", np.zeros((4, 4, 4, 2))): "a series of 2 volumes",
        whole: "damaged",
        tmp_path / "4d.nii#axial-1": "names one slice",
    }.items():
        assert cause in refusal(path)


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
def test_a_series_is_sliced_as_its_nifti_is(tmp_path, plane):
    write_series(tmp_path / "a", VALUES)
    nifti = write_volume(tmp_path / "a.nii", VALUES)
    slices = reader_of(tmp_path / "a").slices(tmp_path / "a", plane)
    assert slices == reader_of(nifti).slices(nifti, plane)
    assert all(np.array_equal(grey(tmp_path / "a", str(each)), grey(nifti, str(each))) for each in list(slices)[::3])


def test_by_default_a_series_is_shown_as_its_files_are(tmp_path):
    files = write_series(tmp_path / "a", VALUES, cosines=SAGITTAL, kind="MONOCHROME1", WindowCenter=40, WindowWidth=400)
    assert reader_of(tmp_path / "a").slices(tmp_path / "a", None).plane == "sagittal"
    assert np.array_equal(grey(tmp_path / "a", "#sagittal-3"), grey(files[2]))


def test_a_row_finds_a_series_in_any_spelling_and_no_other_folder(tmp_path):
    write_series(tmp_path / "P1" / "CT 1.5", VALUES[:2], name="IM{}")
    finder = FileFinder(tmp_path)
    for cell in ("P1/CT 1.5", "p1\\ct 1.5\\", "P1/ct 1.5/"):
        assert finder.find(cell) == ["P1/CT 1.5"]
    assert finder.find("p1/ct 1.5/#SERIES-01#axial-2") == ["P1/CT 1.5#series-1#axial-0002"]
    assert finder.find("P1") == finder.find("x" * 300) == []
    assert FileFinder(tmp_path, lambda name: None).find("P1/CT 1.5") == []


def test_a_folders_fingerprint_follows_its_slices_and_not_their_names(tmp_path):
    files = write_series(tmp_path / "a", VALUES)
    first = files_fingerprint([tmp_path / "a"])
    files[0].rename(tmp_path / "a" / "z.dcm")
    (tmp_path / "a" / ".DS_Store").write_text("x")
    assert files_fingerprint([tmp_path / "a"]) == first != files_fingerprint([tmp_path / "a#series-1"])
    files[1].write_bytes(files[1].read_bytes()[:-1] + b"\x7f")
    assert files_fingerprint([tmp_path / "a"]) != first


@pytest.mark.parametrize(
    ("name", "converted", "notes", "mean_error"),
    [
        ("lung1-003", "dcm2niix", (), 0),
        ("philips-tilt", "dcm2niix_Tilt_1", (TILT,), 1),
        # dcm2niix evens the gaps to 2.6 mm and cvrunner to 4 mm, so comparing them interpolates once more.
        ("ge-tilt-uneven", "dcm2niix_Tilt_Eq_1", (TILT, UNEVEN_GAPS), 6),
    ],
)
def test_real_series_agree_with_dcm2niix(real_data, name, converted, notes, mean_error):
    from cvrunner.sources.volumes.series import read_series

    folder = real_data / "dicom-series" / name
    uncorrected = nibabel.load(folder / "dcm2niix.nii.gz").get_fdata().T[:, ::-1]
    assert np.array_equal(read_series(folder / "dicom").decode()[0], uncorrected)

    volume, theirs = read_volume(folder / "dicom"), sitk.DICOMOrient(sitk.ReadImage(folder / f"{converted}.nii.gz"))
    ours = volume.image
    assert (volume.notes, volume.is_ct, ours.GetSize()[:2]) == (notes, True, theirs.GetSize()[:2])
    for corner in np.ndindex(2, 2, 2):
        ends = [
            each.TransformIndexToPhysicalPoint((corner * (np.array(each.GetSize()) - 1)).tolist())
            for each in (ours, theirs)
        ]
        assert np.allclose(*ends, atol=0.01)
    if ours.GetSize() != theirs.GetSize():
        theirs = sitk.Resample(theirs, ours)
    errors = np.abs(sitk.GetArrayFromImage(ours).clip(-1024) - sitk.GetArrayFromImage(theirs).clip(-1024))
    assert errors.mean() <= mean_error
