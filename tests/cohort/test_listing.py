import pandas as pd
import pytest

from cvrunner.cohort.cohort import Exclusion
from cvrunner.core.errors import InputError
from tests.cohort.tables import CLEAN, EXPECTED, read_with, touch

IMAGES = CLEAN.drop(columns="label")
PATIENTS = pd.DataFrame(
    {"Patient": ["NA", "7", "1e3", "007"], "Label": [0, 1, 0, 1], "Age": ["61", "[Not Available]", "48", "70"]}
)


@pytest.fixture
def join(read, tmp_path):
    def join(patients, images=IMAGES, **settings):
        patients.to_csv(tmp_path / "clinical.csv", index=False, sep=";")
        return read(images, patients=tmp_path / "clinical.csv", **settings)

    return join


def test_the_label_comes_from_the_patients_table_and_every_other_column_is_kept(join):
    cohort = join(pd.concat([PATIENTS, PATIENTS[:1]]))
    assert (cohort.images.to_dict("list"), cohort.notes) == (EXPECTED, [])
    kept = cohort.patient_columns.fillna("missing").to_dict("list")
    assert kept == {"patient": ["007", "1e3", "7", "NA"], "age": ["70", "48", "missing", "61"]}


def test_rows_without_a_partner_are_counted_and_named(join):
    cohort = join(PATIENTS.replace("NA", "na"))
    assert cohort.left_out == [Exclusion("clinical.csv lacks the patient", 2, 1)]
    assert cohort.notes[0] == "clinical.csv has 1 patient without an image: na."
    assert "kept apart: 'NA' and 'na'" in cohort.notes[1]
    assert cohort.notes[2].endswith("because clinical.csv lacks the patient. That is all of 1 patient: NA.")
    labelled_already = join(PATIENTS[1:].drop(columns="Label"), CLEAN)
    assert labelled_already.images.to_dict("list") == EXPECTED
    assert labelled_already.notes == ["clinical.csv lacks 1 patient, whose images stay: NA."]


def test_groups_and_sites_may_come_from_it_under_any_names(join):
    patients = PATIENTS.rename(columns={"Patient": "MRN", "Label": "dx"}).assign(family=list("abbc"), unit=list("xyyx"))
    settings = {"label_column": "dx", "group_column": "family", "group_by": "unit"}
    with pytest.raises(InputError, match="Try: --patients-id-column MRN"):
        join(patients, **settings)
    units = join(patients, patients_id_column="mrn", **settings).units
    assert units.to_numpy().tolist() == [
        ["007", "c", 1, "x"],
        ["1e3", "b", 0, "y"],
        ["7", "b", 1, "y"],
        ["NA", "a", 0, "x"],
    ]


@pytest.mark.parametrize(
    ("patients", "images", "message"),
    [
        (pd.concat([PATIENTS, PATIENTS[:1].assign(Age=9)]), IMAGES, "patient NA has rows 2, 6, which differ in age"),
        (PATIENTS.assign(Label=[0, 1, 1, 1]), CLEAN, "disagree on the `label` of these patients: 1e3"),
        (PATIENTS.assign(Label=[0, 1, ".", 1]), IMAGES, "patient 1e3: `label` is blank in clinical.csv"),
        (PATIENTS.assign(Patient=list("abcd")), IMAGES, "No patient of .* is in clinical.csv"),
        (PATIENTS.rename(columns={"Label": "Diagnosis"}), IMAGES, "Try: --label-column Diagnosis"),
    ],
)
def test_a_faulty_patients_table_is_refused(join, patients, images, message):
    with pytest.raises(InputError, match=message):
        join(patients, images)


def test_both_tables_may_be_sheets_of_one_workbook(read, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "study.xlsx", engine="openpyxl") as writer:
        for name, table in {"Clinical": PATIENTS, "Images": IMAGES}.items():
            table.to_excel(writer, sheet_name=name, index=False)
    assert read_with(path, patients=path).images.to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("{patient}/{magnification}/{n}.png", None),
        ("{label}/{patient}/{magnification}/{n}.png", None),
        ("all/{n} {magnification}_{patient}.png", r"(?P<magnification>\d+X)_(\w+)"),
    ],
)
def test_folders_take_their_labels_from_it(tmp_path, layout, pattern):
    touch(tmp_path / "data", [layout.format(n=n, **row) for n, row in CLEAN.iterrows()])
    PATIENTS.to_csv(tmp_path / "clinical.csv")
    images = read_with(tmp_path / "data", patients=tmp_path / "clinical.csv", patient_pattern=pattern).images
    assert all(images[name].tolist() == EXPECTED[name] for name in ("patient", "label", "magnification"))
