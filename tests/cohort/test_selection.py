import pandas as pd
import pytest

from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.selection import column_values
from cvrunner.config.loading import load_config
from cvrunner.core.errors import InputError
from cvrunner.plan.study import configured_cohort

TABLE = pd.DataFrame(
    {
        "patient": list("abcdef"),
        "label": [0, 1] * 3,
        "age": range(6),
        "Cancer": ["KIRC", "kirc ", "KIRP", "KICH", "", "KIRP"],
    }
)


def cohort_of(table, tmp_path, **settings):
    return configured_cohort(load_config(columns="age", **settings), tmp_path / "out", table)


@pytest.mark.parametrize("in_patients", [False, True])
def test_where_keeps_the_named_values_in_any_case_and_counts_the_rest(tmp_path, in_patients):
    TABLE[["patient", "Cancer"]].to_csv(tmp_path / "patients.csv", index=False)
    table, patients = (TABLE.drop(columns="Cancer"), tmp_path / "patients.csv") if in_patients else (TABLE, None)
    cohort = cohort_of(table, tmp_path, where={"cancer": ["Kirc", "KICH"]}, patients=patients)
    assert cohort.images["patient"].tolist() == list("abd")
    assert [(each.reason, each.patients) for each in cohort.left_out] == [("`cancer` is not Kirc or KICH", 3)]


def test_a_value_with_a_stray_mark_is_not_left_out_in_silence(tmp_path):
    with pytest.raises(InputError, match=r"holds 'kirc\.', which is nearly 'kirc'"):
        cohort_of(TABLE.replace("kirc ", "KIRC."), tmp_path, where={"cancer": "KIRC"})


def test_each_finding_is_listed_once_in_its_first_spelling():
    table = pd.DataFrame({"findings": ["No\xa0Finding", "Mass | Effusion", "mass", "n/a", "no finding"]})
    assert column_values(table, ReadOptions(), "findings", "|") == ["Effusion", "Mass", "No Finding"]
