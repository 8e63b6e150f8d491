import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cvrunner.cohort import reader
from cvrunner.cohort.folders import list_files
from cvrunner.cohort.image_paths import FileFinder
from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.reader import read_cohort
from cvrunner.core import versions as extras
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import file_fingerprint, fingerprint
from cvrunner.core.versions import installed_versions
from cvrunner.sources.decoding import files_fingerprint
from cvrunner.sources.pictures import Pictures
from tests.sources.scans import write_dicom, write_nifti

VOLUME = np.arange(24, dtype=np.uint16).reshape(2, 4, 3)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("scans")
    write_nifti(root / "brain.nii.gz", VOLUME)
    write_nifti(root / "flat.nii", VOLUME[:, :1])
    write_nifti(root / "series.nii", np.stack([VOLUME] * 2, axis=3))
    nibabel.Nifti1Image(VOLUME, None).to_filename(root / "array.nii")
    write_dicom(root / "cine.dcm", VOLUME)
    write_dicom(root / "1.2.840.7", VOLUME[0])
    return root


def read(root, *cells, **reading):
    table = pd.DataFrame({"image": cells, "patient": list("abcd")[: len(cells)], "label": [0, 1, 0, 1][: len(cells)]})
    return read_cohort(table, ReadOptions(image_root=root, **reading))


def test_each_slice_is_a_row_of_its_patient(root):
    cohort = read(root, "BRAIN", "cine.dcm", "1.2.840.7", "flat.nii", unit=["image"])
    assert cohort.images[["image", "patient", "unit"]].to_numpy().tolist() == [
        *([f"brain.nii.gz#axial-000{number}", "a", "brain.nii.gz"] for number in (1, 2, 3)),
        *([f"cine.dcm#frame-000{number}", "b", "cine.dcm"] for number in (1, 2)),
        ["1.2.840.7", "c", "1.2.840.7"],
        ["flat.nii#coronal-0001", "d", "flat.nii"],
    ]
    assert "Read 3 files as 3 axial slices and 2 stored frames and 1 coronal slice" in cohort.notes[-1]


def test_the_orientation_chooses_the_plane_but_a_row_may_name_its_slice(root):
    names = read(root, "brain.nii.gz", "cine#Frame-2", orientation="sagittal").images["image"]
    assert names.tolist() == ["brain.nii.gz#sagittal-0001", "brain.nii.gz#sagittal-0002", "cine.dcm#frame-0002"]


def test_files_that_cannot_be_sliced_so_are_all_named(root):
    with pytest.raises(InputError) as refusal:
        read(root, "array.nii", "cine.dcm", "flat.nii", "series.nii", orientation="axial")
    for cause in ("states no orientation", "state no position", "one coronal slice", "a series of 2 volumes"):
        assert cause in str(refusal.value)
    assert read(root, "array.nii", "1.2.840.7").images["image"][2] == "array.nii#frame-0003"


@pytest.mark.parametrize("cells", [("brain.nii.gz", "brain.nii.gz#axial-2"), ("cine.dcm#frame-1", "cine#frame-01")])
def test_one_slice_cannot_belong_to_two_patients(root, cells):
    with pytest.raises(InputError, match=r"(listed both alone|listed more than once)"):
        read(root, *cells)


def test_too_many_slices_are_refused(root, monkeypatch):
    monkeypatch.setattr(reader, "MAX_IMAGES", 4)
    with pytest.raises(InputError, match="5 images, and the limit is 4"):
        read(root, "brain.nii.gz", "cine.dcm")


def test_a_missing_extra_names_its_install_command(root, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: module != "pydicom")
    with pytest.raises(InputError, match=r"^Reading DICOM needs pydicom.*pip install '.\[dicom\]'$"):
        read(root, "brain.nii.gz", "cine.dcm")


def test_pictures_beside_the_scans_that_they_were_made_of_are_read_as_ever(tmp_path):
    write_dicom(tmp_path / "a.dcm", VOLUME[0])
    write_dicom(tmp_path / "IM0001", VOLUME[0])
    assert [path.name for path in list_files(tmp_path)[0]] == ["IM0001", "a.dcm"]
    for name in ("a.png", "b.png"):
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    assert [[path.name for path in own] for own in list_files(tmp_path)] == [["a.png", "b.png"], ["IM0001", "a.dcm"]]
    finder = FileFinder(tmp_path)
    assert [finder.find(cell) for cell in ("a", "a.dcm", "b.dcm")] == [["a.png"], ["a.dcm"], ["b.png"]]
    reader = Pictures.name, Pictures.version, installed_versions(Pictures.libraries)
    assert files_fingerprint([tmp_path / "a.png"]) == fingerprint([reader], [file_fingerprint(tmp_path / "a.png")])
