from itertools import permutations, product

import nibabel
import numpy as np
import pytest

from cvrunner.core.errors import InputError
from cvrunner.sources.decoding import decode, decode_all, files_fingerprint, pixel_hash
from cvrunner.sources.nifti import Nifti
from cvrunner.sources.scaling import IntensityScale
from tests.sources.scans import grey, write_nifti

VOLUME = np.random.default_rng(0).integers(0, 1000, (4, 5, 6), np.int16)


def test_slices_lie_as_a_radiologist_expects(tmp_path):
    volume = np.zeros((4, 5, 6), np.int16)
    volume[-1, -1, -1] = 1  # on the patient's right, at the front and at the top
    path = write_nifti(tmp_path / "a.nii", volume)
    for piece, shape in (("#axial-6", (5, 4)), ("#coronal-5", (6, 4)), ("#sagittal-4", (6, 5))):
        assert grey(path, piece).shape == shape and np.argwhere(grey(path, piece)).tolist() == [[0, 0]]


def test_all_48_orders_of_the_axes_give_the_same_slices(tmp_path):
    image, seen = nibabel.Nifti1Image(VOLUME, np.diag([1, 1, 3, 1])), set()
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        image.as_reoriented(np.column_stack([order, signs])).to_filename(tmp_path / "a.nii")
        paths = [tmp_path / f"a.nii#{plane}-2" for plane in ("axial", "coronal", "sagittal")]
        seen.add(tuple(decode_all(paths, IntensityScale(), lambda picture: (picture.size, pixel_hash(picture)))))
    assert [[size for size, _ in each] for each in seen] == [[(4, 5), (4, 18), (5, 18)]]


def test_black_and_white_are_the_volumes_unless_the_file_or_the_config_states_them(tmp_path):
    volume = np.array([[[100, 355]], [[150, 200]]], np.int16)
    path = write_nifti(tmp_path / "a.nii.gz", volume)
    assert grey(path, "#axial-1").tolist() == [[50, 0]]
    path = write_nifti(path, volume, scl_slope=2, scl_inter=-200, cal_min=-55, cal_max=200)
    assert grey(path, "#axial-1").tolist() == [[155, 55]]
    assert grey(path, "#axial-1", window=(0, 510)).tolist() == [[50, 0]]


@pytest.mark.parametrize("scale", [{}, {"percentiles": (1, 99)}])
def test_a_masked_slice_is_black(tmp_path, scale):
    volume = VOLUME.astype(np.float32)
    volume[..., 0] = np.nan
    assert not grey(write_nifti(tmp_path / "a.nii", volume), "#axial-1", **scale).any()


def test_colour_voxels(tmp_path):
    volume = np.full((2, 2, 2), np.array((10, 20, 30), [(name, "u1") for name in "RGB"]))
    write_nifti(tmp_path / "a.nii", volume)
    assert decode(tmp_path / "a.nii#axial-1", IntensityScale()).getpixel((0, 0)) == (10, 20, 30)


def test_a_volume_is_read_once_for_all_its_slices(tmp_path, monkeypatch):
    loaded, load = [], Nifti.load
    monkeypatch.setattr(Nifti, "load", lambda self, path: loaded.append(path) or load(self, path))
    files = [write_nifti(tmp_path / f"{name}.nii", np.resize(VOLUME, (2, 2, 300))) for name in "ab"]
    paths = [tmp_path / f"{file.name}#axial-{number}" for file in files for number in range(1, 301)]
    assert len(list(decode_all(paths, IntensityScale(), pixel_hash))) == 600 and sorted(loaded) == files


def test_the_fingerprint_follows_the_file_and_the_slice(tmp_path):
    def of(piece):
        return files_fingerprint([tmp_path / f"a.nii{piece}"])

    write_nifti(tmp_path / "a.nii", VOLUME)
    before = {of("#axial-1"), of("#axial-2"), of("#coronal-1")}
    write_nifti(tmp_path / "a.nii", VOLUME + 1)
    assert len(before) == 3 and of("#axial-1") not in before


def test_damage_that_only_the_checksum_shows_is_named_once(tmp_path):
    content = bytearray(write_nifti(tmp_path / "a.nii.gz", np.resize(VOLUME, (40, 40, 20))).read_bytes())
    content[-6] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match=r"Cannot decode 1 file:\n.*a.nii.gz: it is damaged"):
        list(decode_all([tmp_path / f"a.nii.gz#axial-{number}" for number in (1, 2)], IntensityScale(), pixel_hash))


def test_a_header_that_claims_too_much_is_refused_before_any_reading(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    with pytest.raises(InputError, match="the limit is 1,000,000,000"):
        grey(tmp_path / "a.nii", "#frame-1")


def test_real_files(real_data):
    for name in ("anatomical.nii", "reoriented_anat_moved.nii"):
        volume = nibabel.as_closest_canonical(nibabel.load(path := real_data / "nifti" / name)).get_fdata()
        expected = np.fliplr(np.rot90(volume[:, :, 9] - volume.min())) * 255 / np.ptp(volume)
        np.testing.assert_allclose(grey(path, "#axial-10"), expected, atol=0.501)
    with pytest.raises(InputError, match="a series of 2 volumes"):
        grey(real_data / "nifti/example4d.nii.gz", "#axial-1")
