import pandas as pd
import pytest

from cvrunner.cohort.options import PatientTable, ReadOptions
from cvrunner.cohort.reader import read_cohort
from cvrunner.cohort.site_columns import is_site_column

TABLE = pd.DataFrame({"image": [*"abcdef"], "patient": [*"112345"], "label": [*"001101"]})


def sites_of(data, **options):
    found = read_cohort(data, ReadOptions(has_image_files=False, **options)).possible_sites
    return {name: sorted(values.items()) for name, values in found.items()}


@pytest.mark.parametrize("name", ["site", "Site_ID", "CENTRE", "InstitutionName", "tissue_source_site", "hospital"])
def test_a_name_that_suggests_sites_is_recognised(name):
    assert is_site_column(name)


@pytest.mark.parametrize("name", ["WindowCenter", "days in hospital", "tumour site", "label", "website", "center_x"])
def test_other_names_are_not(name):
    assert not is_site_column(name)


def test_a_patient_may_have_several_values_or_none():
    expected = {"site": [("1", "A"), ("1", "B"), ("2", "A"), ("3", "B"), ("4", "A")]}
    assert sites_of(TABLE.assign(Site=[*"ABABA", "unknown"])) == expected


def test_both_tables_are_read_and_a_record_number_is_no_site(tmp_path):
    patients = pd.DataFrame({"patient": [*"123456"], "Center": [*"XXYYXZ"], "hospital number": range(6)})
    patients.to_csv(tmp_path / "patients.csv", index=False)
    TABLE.assign(site="A").to_excel(tmp_path / "images.xlsx", index=False, startrow=2)
    assert sites_of(tmp_path / "images.xlsx", patients=PatientTable(tmp_path / "patients.csv")) == {
        "center": [*zip("12345", "XXYYX", strict=True)],
        "site": [*zip("12345", "AAAAA", strict=True)],
    }


@pytest.mark.parametrize("role", [{"group_by": "site"}, {"unit": ["site"]}, {"columns": {"label": "site"}}])
def test_a_column_with_a_role_is_left_to_it(role):
    assert sites_of(TABLE.assign(site=[*"001101"]), **role) == {}


def test_a_column_that_nobody_asked_for_refuses_no_table(tmp_path):
    TABLE.assign(site="A", Site="B").to_csv(tmp_path / "twice.csv", index=False)
    assert sites_of(tmp_path / "twice.csv") == {}
