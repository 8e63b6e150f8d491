"""Rows whose file is missing."""

import pytest

from cvrunner.cohort.cohort import Exclusion
from cvrunner.core.errors import InputError
from tests.cohort.tables import CLEAN, labelled, touch

GONE = CLEAN["image"][[1, 2]].tolist()  # one of 007's two images, and the only one of 1e3


def test_a_missing_image_is_an_error_that_names_the_way_out(read, tmp_path):
    (tmp_path / GONE[0]).unlink()
    with pytest.raises(InputError, match=r"row 3: there is no file scans/é1.png\n`--missing-files exclude`"):
        read(CLEAN)


def test_missing_images_are_left_out_named_and_counted(read, tmp_path):
    for name in GONE:
        (tmp_path / name).unlink()
    table = labelled("normal", "tumour").astype({"image": object})
    table.loc[2, "label"], table.loc[5, "image"] = "a word that no other row has", ""
    cohort = read(table, missing_files="exclude", positive=["tumour"])
    assert sorted(cohort.images["image"]) == CLEAN["image"][[0, 3, 4]].tolist()
    assert cohort.left_out == [Exclusion("the image file is missing", 3, 1)]
    assert cohort.label_words == ["normal", "tumour"]
    assert cohort.notes == [
        "Missing: scans/é1.png, scans/é2.png, row 7 (blank).",
        "Left out 3 images, because the image file is missing. That is all of 1 patient: 1e3.",
    ]


def test_a_row_is_counted_under_one_reason_and_a_patient_once(read, tmp_path):
    for row in (0, 1):
        (tmp_path / CLEAN["image"][row]).unlink()
    table = CLEAN.assign(label=["", "1", "0", "1", "0", "0"])
    assert read(table, missing_files="exclude", blank_labels="exclude").left_out == [
        Exclusion("the label is blank", 1, 0),
        Exclusion("the image file is missing", 1, 1),
    ]


def test_a_wrong_root_and_an_ambiguous_name_stay_errors(read, tmp_path):
    with pytest.raises(InputError, match=r"none of the 6 files .* See --image-root"):
        read(CLEAN, missing_files="exclude", image_root=tmp_path / "scans")
    touch(tmp_path, ["scans/é0.jpg"])
    with pytest.raises(InputError, match="could be any of"):
        read(CLEAN.replace("scans/é0.png", "scans/é0"), missing_files="exclude")


def test_a_row_that_one_arm_lacks_is_left_out_of_all(read, tmp_path):
    touch(tmp_path, [f"a/é{row}.h5" for row in range(1, 6)] + [f"b/é{row}.pt" for row in (0, 2, 3, 4, 5)])
    (tmp_path / CLEAN["image"][5]).unlink()
    arms = [{"name": "a"}, {"name": "b", "features": tmp_path / "b"}, {"name": "c", "backbone": "test_resnet"}]
    cohort = read(CLEAN, missing_files="exclude", features=tmp_path / "a", arms=arms)
    assert sorted(cohort.images["image"]) == CLEAN["image"][[2, 3, 4]].tolist()
    assert cohort.left_out == [
        Exclusion("the image file is missing", 1, 0),
        Exclusion("the feature file is missing", 2, 1),
    ]
    assert f"Missing from {tmp_path / 'b'}: scans/é1.png." in cohort.notes
