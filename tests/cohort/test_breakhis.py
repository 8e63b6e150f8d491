import shutil

import pytest
from PIL import Image

from cvrunner.cohort.reader import read_cohort
from cvrunner.core.errors import InputError
from tests.cohort.tables import read_with

NAMES = [
    "SOB_B_A-14-22549AB-100-001",
    "SOB_B_A-14-22549G-40-002",
    "SOB_M_DC-14-13412-400-001",
    "SOB_M_LC-14-13412-40-001",
]
EXPECTED = [
    ["A-14-22549AB", "14-22549", 0, "100X"],
    ["A-14-22549G", "14-22549", 0, "40X"],
    ["DC-14-13412", "14-13412", 1, "400X"],
    ["LC-14-13412", "14-13412", 1, "40X"],
]


def lay_out(root, *patterns):
    for pattern in patterns:
        for index, name in enumerate(NAMES):
            path = root / pattern.format(name=name, lower=name.lower(), index=9 - index)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (4, 4), (index, 0, 0)).save(path)
    return root


@pytest.mark.parametrize(
    "patterns",
    [
        ["{name}.png"],
        ["BreaKHis_v1/BreaKHis_v1/{index}/{name}.png"],
        ["train {index}/{lower}.JPG"],
        ["fold1/{name}.png", "fold2/{index}/{name}.png", "fold3/{name}.bmp"],
    ],
)
def test_any_layout_gives_the_same_cohort(tmp_path, patterns):
    (lay_out(tmp_path, *patterns) / f"._{NAMES[0]}.png").write_bytes(b"resource fork")
    (tmp_path / "Thumbs.db").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert read_cohort(tmp_path).images[["patient", "group", "label", "magnification"]].to_numpy().tolist() == EXPECTED


def test_copies_and_other_images_are_reported(tmp_path):
    Image.new("RGB", (4, 4)).save(lay_out(tmp_path, "a/{name}.png", "b/{name}.png") / "logo.png")
    copies, others = read_cohort(tmp_path).notes
    assert copies.startswith("4 files had the name and pixels of another")
    assert "logo.png" in others


def test_one_name_on_two_pictures_is_refused(tmp_path):
    Image.new("RGB", (4, 4), "white").save(lay_out(tmp_path, "a/{name}.png") / f"{NAMES[0]}.png")
    with pytest.raises(InputError, match="have different pixels"):
        read_cohort(tmp_path)


def test_a_patient_with_two_labels_is_refused(tmp_path):
    shutil.copy(lay_out(tmp_path, "{name}.png") / f"{NAMES[0]}.png", tmp_path / "SOB_M_A-14-22549AB-100-002.png")
    with pytest.raises(InputError, match="both benign and malignant file names: A-14-22549AB"):
        read_cohort(tmp_path)


def test_a_column_gives_sites_that_hold_whole_groups(tmp_path):
    by_subtype = read_with(lay_out(tmp_path, "{name}.png"), group_by="subtype").units
    assert by_subtype["site"].tolist() == ["A", "A", "DC+LC", "DC+LC"]
    assert by_subtype["group"].tolist() == [row[1] for row in EXPECTED]
    assert read_with(tmp_path, group_by="patient").images["group"].nunique() == 4
    assert read_with(tmp_path, positive="benign").images["label"].tolist() == [1, 1, 0, 0]


def test_one_such_name_among_other_images_does_not_make_a_folder_breakhis(tmp_path):
    for name in ("benign/a/1.png", "malignant/b/1.png", f"malignant/b/{NAMES[0]}.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert read_cohort(tmp_path).images["patient"].tolist() == ["a", "b", "b"]
