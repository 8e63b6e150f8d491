import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cvrunner.audit.checks import audit_cohort
from cvrunner.audit.duplicates import ImageSummary
from cvrunner.cohort.folders import left_out_notes, list_files
from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.reader import read_cohort
from cvrunner.sources.decoding import decode_all, may_be_mask
from cvrunner.sources.scaling import IntensityScale
from tests.sources.scans import HEAD, RADIUS, mr, texture, write_dicom, write_nifti

TUMOUR = np.select([RADIUS < 0.1, RADIUS < 0.2, RADIUS < 0.3], [4, 1, 2]).astype(np.uint8)


@pytest.fixture(scope="module")
def brats(tmp_path_factory):
    """Four patients, whose masks have one slice in common. The last slice of each scan has two voxels of brain."""
    root, speck = tmp_path_factory.mktemp("brats"), np.zeros(HEAD.shape, np.uint16)
    for number, label in enumerate(["0", "0", "1", "1"]):
        stem = root / label / f"p{number}" / f"p{number}"
        speck[9 * number + 9, 5:7] = 900
        write_nifti(stem.with_name(f"{stem.name}_t1.nii.gz"), np.dstack([mr(number) * (texture(number) > 0.5), speck]))
        write_nifti(stem.with_name(f"{stem.name}_seg.nii.gz"), np.dstack([TUMOUR, 0 * TUMOUR]))
    return root


def audited(root, pattern):
    files = sorted(path.relative_to(root) for path in root.rglob(pattern))
    table = pd.DataFrame(
        [(str(file), file.parts[1], file.parts[0]) for file in files], columns=["image", "patient", "label"]
    )
    cohort = read_cohort(table, ReadOptions(image_root=root))
    audit = audit_cohort(cohort, list(decode_all(cohort.paths, IntensityScale(), ImageSummary.of)), True)
    return audit, {finding.check: finding.text for finding in audit.findings if finding.found}


def test_masks_beside_their_scans_are_left_out_and_named(brats):
    images, others = list_files(brats)
    assert [path.name for path in images] == [f"p{number}_t1.nii.gz" for number in range(4)]
    assert left_out_notes(brats, others)[0].startswith("Left out 4 segmentation masks: 0/p0/p0_seg.nii.gz, ")
    assert any("4 segmentation masks" in note for note in read_cohort(brats).notes)


def test_masks_that_a_table_lists_are_named_and_join_nobody(brats):
    audit, found = audited(brats, "*.nii.gz")
    assert list(found) == ["Masks"] and "4 files: 0/p0/p0_seg.nii.gz, 0/p1/p1_seg.nii.gz, 1/p2" in found["Masks"]
    assert audit.cohort.images["group"].nunique() == 4 and set(audit.duplicates["kind"]) == {"mask"}
    assert audited(brats, "*_t1.nii.gz")[1] == {}


def test_a_cohort_of_nothing_but_masks_keeps_its_checks(brats):
    audit, found = audited(brats, "*_seg.nii.gz")
    assert "nothing else" in found["Masks"] and audit.cohort.images["group"].nunique() == 1


def test_both_the_name_and_the_pixels_must_be_a_masks(tmp_path):
    glass = np.where(RADIUS < 0.3, 250 * texture(), 255)
    images = {"a.png": 255 * texture(), "a_roi.png": glass, "b_roi.png": 0 * glass + 250, "masked.png": TUMOUR}
    masks = {"a_mask.png": TUMOUR, "b_mask_1.png": 0 * TUMOUR, "a_gt.jpg": 255 * HEAD, "labelsTr/a.png": TUMOUR}
    masks["aseg.png"] = np.kron(np.arange(64).reshape(8, 8), np.ones((8, 8))) * HEAD
    (tmp_path / "labelsTr").mkdir()
    for name, values in (images | masks).items():
        Image.fromarray(values.astype(np.uint8)).save(tmp_path / name)
    assert [set(map(str, paths)) for paths in list_files(tmp_path)] == [set(images), set(masks)]


def test_masks_as_pictures_do_not_displace_their_scans_but_stay_if_they_are_alone(tmp_path):
    Image.fromarray(TUMOUR).save(tmp_path / "a_mask.png")
    assert [path.name for path in list_files(tmp_path)[0]] == ["a_mask.png"]
    write_dicom(tmp_path / "a.dcm", mr())
    assert [path.name for path in list_files(tmp_path)[0]] == ["a.dcm"]


def test_real_masks_are_told_from_their_scans_by_their_values(real_data):
    for folder, is_mask in (("images", False), ("masks", True)):
        assert {may_be_mask(path) for path in sorted((real_data / "acdc" / folder).iterdir())[::4]} == {is_mask}
