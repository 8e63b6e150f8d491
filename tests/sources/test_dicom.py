import subprocess
import sys
from functools import partial

import imagecodecs
import numpy as np
import pytest

from cvrunner.core.errors import InputError
from cvrunner.sources.decoding import BitDepths, decode, decode_all, pixel_hash
from cvrunner.sources.dicom.library import pydicom
from cvrunner.sources.scaling import IntensityScale
from tests.sources.scans import grey, item, write_dicom, write_nifti

uid = pydicom.uid
# In Hounsfield units: -1000, -160, -60, 140, 239 and 1000
CT = np.array([[24, 864, 964], [1164, 1263, 2024]], np.uint16)
HOUNSFIELD = {"RescaleSlope": 1, "RescaleIntercept": -1024}
SOFT_TISSUE = {"WindowCenter": [40, 500], "WindowWidth": [400, 2000]}
# ((x - 39.5) / 399 + 0.5) × 255, by section C.11.2.1.2.1
WINDOWED = np.array([[0, 0, 64], [192, 255, 255]])
NOISE = np.random.default_rng(0).integers(0, 4096, (32, 40), np.uint16)


def test_the_first_window_applies_to_the_rescaled_values(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", CT, **HOUNSFIELD, **SOFT_TISSUE)
    np.testing.assert_array_equal(grey(path), WINDOWED)
    assert not BitDepths.of([path]).peak.any()


def test_a_sigmoid_window(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", CT, VOILUTFunction="SIGMOID", **HOUNSFIELD, **SOFT_TISSUE)
    np.testing.assert_array_equal(grey(path), np.round(255 / (1 + np.exp(-4 * (CT - 1024.0 - 40) / 400))))


@pytest.mark.parametrize("shape", [{}, {"PresentationLUTShape": "INVERSE"}])
def test_monochrome1_is_inverted_once_and_after_either_window(tmp_path, shape):
    path = write_dicom(tmp_path / "a.dcm", CT, "MONOCHROME1", **HOUNSFIELD, **SOFT_TISSUE, **shape)
    np.testing.assert_array_equal(grey(path), 255 - WINDOWED)
    np.testing.assert_array_equal(grey(path, window=(-60, 195)), [[255, 255, 255], [55, 0, 0]])


def test_intensity_takes_the_place_of_the_files_window_in_hounsfield_units(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", CT, **HOUNSFIELD, **SOFT_TISSUE)
    np.testing.assert_array_equal(grey(path, window=(-160, 350)), [[0, 0, 50], [150, 200, 255]])


def test_a_table_of_more_entries_than_its_bits_can_count(tmp_path):
    table = item()
    table.add_new("LUTDescriptor", "SS", [1024, -500, 8])
    table.add_new("LUTData", "US", [index // 4 for index in range(1024)])
    path = write_dicom(tmp_path / "a.dcm", CT.astype(np.int16), VOILUTSequence=[table], **HOUNSFIELD, **SOFT_TISSUE)
    np.testing.assert_array_equal(grey(path), [[0, 85, 110], [160, 184, 255]])


def test_without_a_window_the_range_of_all_frames_counts_but_not_their_padding(tmp_path):
    frames = np.array([[[-2000, 100, 150]], [[100, 200, 355]]], np.int16)
    path = write_dicom(tmp_path / "a.dcm", frames, PixelPaddingValue=-2000, WindowCenter=0, WindowWidth=0)
    assert [grey(path, f"#frame-{number}").tolist() for number in (1, 2)] == [[[0, 0, 50]], [[0, 100, 255]]]


def test_eight_bits_without_a_window_stay_as_they_are(tmp_path):
    values = np.array([[10, 20], [30, 40]], np.uint8)
    np.testing.assert_array_equal(grey(write_dicom(tmp_path / "no-extension", values)), values)


def test_each_frame_of_an_enhanced_file_has_its_own_transforms(tmp_path):
    own = [item(PixelValueTransformationSequence=[item(RescaleSlope=s, RescaleIntercept=-1024)]) for s in (1, 2)]
    path = write_dicom(
        tmp_path / "a.dcm",
        np.stack([CT - CT % 2, CT // 2]),
        PerFrameFunctionalGroupsSequence=own,
        SharedFunctionalGroupsSequence=[item(FrameVOILUTSequence=[item(**SOFT_TISSUE)])],
    )
    for piece in ("#frame-1", "#frame-2"):
        np.testing.assert_allclose(grey(path, piece), WINDOWED, atol=1)


def test_long_pixels_become_square(tmp_path):
    assert grey(write_dicom(tmp_path / "a.dcm", NOISE, PixelSpacing=[1.5, 0.5])).shape == (96, 40)


LOSSLESS = {
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True),
    uid.HTJ2KLossless: partial(imagecodecs.htj2k_encode, reversible=True),
}


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_a_compressed_copy_gives_the_same_pixels(tmp_path, syntax):
    plain = write_dicom(tmp_path / "a.dcm", NOISE)
    packed = write_dicom(tmp_path / "b.dcm", NOISE, compressed=(syntax, LOSSLESS[syntax]))
    np.testing.assert_array_equal(grey(packed), grey(plain))


def stack(path, values, heights):
    """Axial frames, as a scanner lays them out."""
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[item(PixelSpacing=[1, 1])],
    )
    own = [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])]) for z in heights]
    return write_dicom(path, values, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=own)


@pytest.mark.parametrize("piece", ["#axial-1", "#coronal-2", "#sagittal-3"])
def test_a_stack_of_frames_is_sliced_as_its_nifti_copy(tmp_path, piece):
    values, heights = NOISE.ravel()[:120].reshape(4, 5, 6), [4, 0, 6, 2]
    dicom = stack(tmp_path / "a.dcm", values, heights)
    nifti = write_nifti(tmp_path / "a.nii", values[np.argsort(heights)].T, np.diag([-1, -1, 2, 1]))
    np.testing.assert_array_equal(grey(dicom, piece), grey(nifti, piece))
    np.testing.assert_array_equal(grey(dicom, "#axial-1"), grey(dicom, "#frame-2"))


def test_each_file_that_cannot_be_read_is_named_with_its_cause(tmp_path):
    whole = write_dicom(tmp_path / "whole.dcm", NOISE).read_bytes()
    (tmp_path / "cut.dcm").write_bytes(whole[:-100])
    (tmp_path / "report.dcm").write_bytes(whole[: whole.rfind(b"\xe0\x7f\x10\x00")])
    (tmp_path / "text.dcm").write_text("patient,label\n" * 20)
    write_dicom(tmp_path / "video.dcm", NOISE, compressed=(uid.MPEG4HP41, bytes))
    write_dicom(tmp_path / "cine.dcm", np.stack([NOISE] * 2))
    stack(tmp_path / "gap.dcm", np.stack([NOISE] * 3), [0, 1, 5])
    causes = {
        "cut.dcm": "cut.dcm: it is damaged",
        "report.dcm": "report.dcm: it holds no image",
        "text.dcm": "text.dcm: it is not DICOM",
        "video.dcm": "cannot undo its compression (MPEG-4",
        "cine.dcm#frame-3": "it has no slice #frame-0003; they run from 1 to 2",
        "cine.dcm#axial-1": "its frames state no position",
        "gap.dcm#axial-1": "not one evenly spaced stack",
        "absent.dcm": "absent.dcm: No such file",
    }
    with pytest.raises(InputError) as refusal:
        list(decode_all([tmp_path / name for name in causes], IntensityScale(), pixel_hash))
    assert [cause for cause in causes.values() if cause not in str(refusal.value)] == []


def test_neither_a_warning_nor_an_error_quotes_the_header(tmp_path):
    """In a process of its own, with pydicom's warnings as a user gets them, and beside a folder that breaks GDCM."""
    path = write_dicom(tmp_path / "a.dcm", CT, SpecificCharacterSet="ISO_IR 100", RescaleSlope="1.234567")
    path.write_bytes(path.read_bytes().replace(b"ISO_IR 100", b"DOE^JANE  ").replace(b"1.234567", b"DOE^JANE"))
    script = (
        f"import logging, pathlib, sys; logging.basicConfig(); sys.path.append({str(tmp_path)!r});"
        "from cvrunner.sources.decoding import IntensityScale, decode;"
        f"decode(pathlib.Path({str(path)!r}), IntensityScale())"
    )
    (tmp_path / "dl").mkdir()
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "a.dcm: it is damaged" in said and "DOE" not in said


def test_real_copies_agree_in_every_encoding(real_data):
    def hashes(names):
        return set(decode_all([real_data / "dicom" / name for name in names], IntensityScale(), pixel_hash))

    assert len(hashes(["693_J2KR.dcm", "693_UNCR.dcm"])) == 1
    assert len(hashes(f"emri_small{kind}.dcm#frame-{n}" for kind in ("", "_RLE", "_big_endian") for n in (1, 10))) == 2


@pytest.mark.parametrize("name", ["RG3_J2KI", "MR_small", "CT_small", "mlut_18", "vlut_04", "693_UNCR"])
def test_real_files_agree_with_pydicoms_own_steps(real_data, name):
    dataset = pydicom.dcmread(path := real_data / "dicom" / f"{name}.dcm")
    shown = pydicom.pixels.apply_voi_lut(pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset), dataset)
    sign = -1 if dataset.PhotometricInterpretation == "MONOCHROME1" else 1
    assert sign * np.corrcoef(shown.ravel(), grey(path).ravel())[0, 1] > 0.9999


def test_real_colour_files_keep_their_colours(real_data):
    doppler = pydicom.dcmread(path := real_data / "dicom/US1_J2KR.dcm")
    np.testing.assert_array_equal(decode(path, IntensityScale()), doppler.pixel_array)
    cine = pydicom.dcmread(path := real_data / "dicom/OBXXXX1A_rle_2frame.dcm")
    colours = pydicom.pixels.apply_color_lut(cine.pixel_array[1], cine) / 257
    np.testing.assert_array_equal(decode(path.with_name(f"{path.name}#frame-2"), IntensityScale()), colours.round())
