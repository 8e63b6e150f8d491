"""Headers that disagree with their pixels or with themselves, and lookup tables in each of their encodings."""

import io

import imagecodecs
import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.reader import read_cohort
from cvrunner.core.errors import InputError
from cvrunner.sources import nifti
from cvrunner.sources.decoding import decode
from cvrunner.sources.dicom import dataset, lookup_table, samples
from cvrunner.sources.dicom.library import pydicom
from cvrunner.sources.scaling import IntensityScale
from tests.sources.scans import HEAD, ct, grey, item, mr, notes, texture, write_dicom, write_nifti

uid = pydicom.uid
ULTRASOUND = np.dstack([200 * texture() * HEAD] * 3).astype(np.uint8)
STAINED = (np.array([240, 225, 235]) - texture()[..., None] * [130, 180, 90]).astype(np.uint8)
# Its colours vary as much as its brightness, so that the samples alone could be of either kind.
MOTLEY = np.dstack([90 + 70 * texture(seed) for seed in range(3)]).astype(np.uint8)


def jpeg(rgb, **options):
    """Returns a baseline JPEG without the JFIF marker, and its colours as Pillow reads them."""
    Image.fromarray(rgb).save(buffer := io.BytesIO(), "JPEG", quality=95, **options)
    stream = buffer.getvalue()
    start = 4 + int.from_bytes(stream[4:6]) if stream[2:4] == b"\xff\xe0" else 2
    return stream[:2] + stream[start:], np.asarray(Image.open(buffer))


def colour_error(path, truth):
    return np.abs(np.asarray(decode(path, IntensityScale()), float) - truth).max()


@pytest.mark.parametrize("stated", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize(
    ("rgb", "options"),
    [
        *((rgb, {"subsampling": "4:4:4"}) for rgb in (ULTRASOUND, STAINED)),
        *((rgb, {"subsampling": "4:2:2"}) for rgb in (ULTRASOUND, MOTLEY)),
        *((rgb, {"keep_rgb": True}) for rgb in (STAINED, MOTLEY)),
    ],
)
def test_a_jpeg_has_its_true_colours_whatever_the_header_says(tmp_path, rgb, options, stated):
    stream, truth = jpeg(rgb, **options)
    path = write_dicom(tmp_path / "a.dcm", rgb, stated, (uid.JPEGBaseline8Bit, lambda _: stream))
    assert colour_error(path, truth) <= 1
    wrong = {(False, "RGB"): (samples.REALLY_YCBCR,), (True, "YBR_FULL"): (samples.REALLY_RGB,)}
    assert notes(path).conflicts == wrong.get(("keep_rgb" in options, stated), ())


@pytest.mark.parametrize("stated", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("stored", ["RGB", "YCbCr"])
@pytest.mark.parametrize("rgb", [ULTRASOUND, STAINED], ids=["ultrasound", "stained"])
def test_so_has_a_file_that_was_decompressed_without_mending_its_header(tmp_path, rgb, stored, stated):
    path = write_dicom(tmp_path / "a.dcm", np.asarray(Image.fromarray(rgb).convert(stored)), stated)
    assert colour_error(path, rgb) <= 3
    assert bool(notes(path).conflicts) == ((stored == "RGB") != (stated == "RGB"))


@pytest.mark.parametrize("rgb", [MOTLEY, ULTRASOUND * np.uint8([1, 0, 0])], ids=["motley", "red"])
def test_unusual_colours_do_not_overrule_a_right_header(tmp_path, rgb):
    assert colour_error(write_dicom(tmp_path / "a.dcm", rgb, "RGB"), rgb) == 0


def test_real_pictures_have_their_true_colours_under_either_header(real_data, tmp_path):
    files = [*sorted((real_data / "breakhis-sample").rglob("*.png"))[::40], *sorted(real_data.glob("odir/*/*"))[::200]]
    assert len(files) > 10
    for file in files:
        rgb = np.asarray(Image.open(file).convert("RGB"))
        stream, truth = jpeg(rgb, subsampling="4:4:4")
        for stated in ("RGB", "YBR_FULL"):
            assert colour_error(write_dicom(tmp_path / "a.dcm", rgb, stated), rgb) == 0
            path = write_dicom(tmp_path / "a.dcm", rgb, stated, (uid.JPEGBaseline8Bit, lambda _, own=stream: own))
            assert colour_error(path, truth) <= 1


def table(entries, descriptor, vr="SS"):
    lut = item()
    lut.add_new("LUTDescriptor", vr, descriptor)
    lut.add_new("LUTData", "OW", entries.tobytes() + bytes(entries.nbytes % 2))
    return [lut]


@pytest.mark.parametrize("implicit", [True, False], ids=["implicit", "explicit"])
@pytest.mark.parametrize(
    ("dtype", "top", "stated", "conflicts"),
    [
        ("<u2", 65535, [401, -160, 16], ()),
        ("<u2", 4095, [401, -160, 12], ()),
        ("u1", 255, [401, -160, 8], ()),
        ("<u2", 255, [401, -160, 8], ()),
        ("<u2", 4095, [401, -160, 16], (lookup_table.WRONG_BITS,)),
        ("<u2", 65535, [401, -160, 12], (lookup_table.WRONG_BITS,)),
        ("<u2", 65535, [4096, -160, 16], (lookup_table.WRONG_LENGTH,)),
    ],
)
def test_a_voi_table_from_minus_160_on_unsigned_ct(tmp_path, implicit, dtype, top, stated, conflicts):
    tables = table(np.linspace(0, top, 401).round().astype(dtype), stated)
    stored = (ct().clip(-1024) + 1024).astype(np.uint16)
    rescale = {"RescaleSlope": 1, "RescaleIntercept": -1024}
    path = write_dicom(tmp_path / "a.dcm", stored, implicit=implicit, VOILUTSequence=tables, **rescale)
    np.testing.assert_allclose(grey(path), np.interp(ct(), [-160, 240], [0, 255]), atol=0.6)
    assert notes(path).conflicts == conflicts


def test_a_table_of_values_that_cannot_be_negative_may_start_above_32767(tmp_path):
    tables = table(np.arange(256, dtype="u1"), [256, 40_000, 8], "US")
    path = write_dicom(tmp_path / "a.dcm", np.uint16([[0, 40_007, 50_000]]), implicit=True, VOILUTSequence=tables)
    assert grey(path).tolist() == [[0, 7, 255]]


def test_a_modality_table_of_one_byte_an_entry(tmp_path):
    tables = table(np.uint8([50, 7, 200]), [3, -1, 8])
    path = write_dicom(tmp_path / "a.dcm", np.int16([[-9, -1, 0, 1, 9]]), implicit=True, ModalityLUTSequence=tables)
    assert grey(path, window=(0, 255)).tolist() == [[50, 50, 7, 200, 200]]


def test_a_palette_of_8_bits_that_states_16(tmp_path):
    palette = {}
    for colour in ("Red", "Green", "Blue"):
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = np.arange(256, dtype="<u2")[::-1].tobytes()
    path = write_dicom(tmp_path / "a.dcm", np.uint8([[0, 55]]), "PALETTE COLOR", **palette)
    assert grey(path).tolist() == [[255, 200]] and notes(path).conflicts == (lookup_table.WRONG_BITS,)


OVERLAY = np.where(np.arange(64) % 16 == 0, 1 << 15, 0).astype(np.uint16)
WIDE = (9000 * texture()).astype(np.uint16)


@pytest.mark.parametrize(
    ("stored", "stated", "truth", "conflicts"),
    [
        (ct(), {"PixelRepresentation": 0}, ct(), (samples.OTHER_SIGN,)),
        (WIDE * 7, {"PixelRepresentation": 1}, WIDE * 7, (samples.OTHER_SIGN,)),
        (WIDE, {"BitsStored": 12, "HighBit": 11}, WIDE, (samples.MORE_BITS,)),
        (mr() | OVERLAY, {"BitsStored": 12, "HighBit": 11}, mr(), ()),
        (ct() & 0xFFF, {"BitsStored": 12, "HighBit": 11}, ct(), ()),
        (np.where(OVERLAY, 65535, mr()), {}, np.where(OVERLAY, 65535, mr()), ()),  # burnt-in lines
    ],
)
def test_the_sign_and_the_bits_are_the_headers_unless_the_values_would_wrap(tmp_path, stored, stated, truth, conflicts):
    path, ends = write_dicom(tmp_path / "a.dcm", stored, stated=stated), (int(truth.min()), int(truth.max()))
    np.testing.assert_allclose(grey(path, window=ends), np.interp(truth, ends, [0, 255]), atol=0.501)
    assert notes(path).conflicts == conflicts


def test_frames_that_are_not_read_and_two_polarities_are_named(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", np.stack([mr()] * 3), stated={"NumberOfFrames": 1})
    assert notes(path).conflicts == (dataset.MORE_DATA,)
    assert notes(write_dicom(path, mr(), PresentationLUTShape="INVERSE")).conflicts == (dataset.TWO_POLARITIES,)
    assert notes(write_dicom(path, np.uint8([[1, 2, 3]]))).conflicts == ()  # with a byte to make its length even


def cohort_of(path):
    table = pd.DataFrame({"image": [path.name], "patient": ["a"]})
    return read_cohort(table, ReadOptions(image_root=path.parent, may_lack=("label",)))


@pytest.mark.parametrize("compressed", [None, (uid.JPEGLSLossless, imagecodecs.jpegls_encode)])
def test_a_false_number_of_frames_is_refused_before_the_frames_are_listed(tmp_path, compressed):
    path = write_dicom(tmp_path / "a.dcm", mr(), compressed=compressed, stated={"NumberOfFrames": 200_000})
    with pytest.raises(InputError, match=r"a.dcm: .* it states 200,000 frames, but holds 1$"):
        cohort_of(path)


def test_so_is_a_false_number_of_slices(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((64, 64, 30_000))
    (path := tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    with pytest.raises(InputError, match="states more voxels than it holds"):
        cohort_of(path)


def test_a_frame_may_lie_in_several_fragments(tmp_path):
    frames = [bytes(imagecodecs.jpegls_encode(mr(seed))) for seed in (0, 1)]
    stated = {"NumberOfFrames": 2, "PixelData": pydicom.encaps.encapsulate(frames, 3, has_bot=False)}
    path = write_dicom(tmp_path / "a.dcm", mr(), compressed=(uid.JPEGLSLossless, bytes), stated=stated)
    assert len(cohort_of(path).images) == 2 and notes(path, "#frame-2").conflicts == ()


@pytest.mark.parametrize(
    ("kind", "cause"), [("MONOCHROME2", "SamplesPerPixel disagree"), ("YBR_PARTIAL_420", "full-range")]
)
def test_samples_that_cannot_be_read_as_stated_are_refused(tmp_path, kind, cause):
    with pytest.raises(InputError, match=cause):
        grey(write_dicom(tmp_path / "a.dcm", STAINED, "RGB", stated={"PhotometricInterpretation": kind}))


@pytest.mark.parametrize("stale", [(0, 255), (5000, 9000), (0, 1e6)])
def test_a_stale_display_range_gives_way_to_the_range_of_the_values(tmp_path, stale):
    volume = np.dstack([mr(seed) for seed in range(3)])
    path = write_nifti(tmp_path / "a.nii.gz", volume, cal_min=stale[0], cal_max=stale[1])
    expected = np.interp(volume[::-1, ::-1, 1].T, [volume.min(), volume.max()], [0, 255])
    np.testing.assert_allclose(grey(path, "#axial-2"), expected, atol=0.501)
    assert notes(path, "#axial-2").conflicts == (nifti.STALE_RANGE,)


def test_a_display_range_that_clips_only_the_air_is_kept(tmp_path):
    air = np.random.default_rng(0).normal(-1000, 9, (64, 64, 8))
    path = write_nifti(tmp_path / "a.nii", np.dstack([ct(), air]), cal_min=-160, cal_max=240)
    np.testing.assert_allclose(grey(path, "#axial-1"), np.interp(ct()[::-1, ::-1].T, [-160, 240], [0, 255]), atol=0.501)
    assert notes(path, "#axial-1").conflicts == ()


@pytest.mark.parametrize(
    ("qform", "conflicts"), [([1, 1, 3], ()), ([-1, 1, 3], (nifti.MIRRORED,)), ([1, 1, 1], (nifti.OTHER_SPACING,))]
)
def test_a_nifti_files_two_geometries_are_compared(tmp_path, qform, conflicts):
    image = nibabel.Nifti1Image(np.dstack([mr()] * 2), np.diag([1, 1, 3, 1]))
    image.header.set_qform(np.diag([*qform, 1]), code=1)
    image.to_filename(tmp_path / "a.nii")
    assert notes(tmp_path / "a.nii", "#axial-1").conflicts == conflicts
