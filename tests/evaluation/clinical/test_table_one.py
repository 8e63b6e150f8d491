import numpy as np
import pandas as pd
import pytest

from cvrunner.evaluation.clinical.characteristics import cohort_table
from cvrunner.targets.binary import Binary

TARGET = Binary(("well", "ill"))
WHO = pd.DataFrame({"patient": [f"p{n:02}" for n in range(12)]})


def table_one(**columns):
    """Twelve patients, four of them ill, with two units each."""
    units = WHO.assign(group=WHO["patient"], label=np.arange(12) // 8, site=list("AB") * 6)
    images = pd.concat([units.assign(unit=side, magnification="all") for side in ("left", "right")], ignore_index=True)
    table = cohort_table(images, TARGET, images[["patient", "unit"]].merge(WHO.assign(**columns)), "site")
    return table.set_index(["characteristic", "level"])


def test_a_worked_example():
    table = table_one(age=[*map(str, range(50, 61)), None], sex=[*"FFFMMMMMFFF", "n/a"])
    assert list(table) == ["all", "label_well", "label_ill"]
    assert {key: list(row) for key, row in table.iterrows()} == {
        ("units", ""): ["24", "16", "8"],
        ("patients", ""): ["12", "8", "4"],
        ("images", ""): ["24", "16", "8"],
        ("site", "A"): ["12 (50 %)", "8 (50 %)", "4 (50 %)"],
        ("site", "B"): ["12 (50 %)", "8 (50 %)", "4 (50 %)"],
        ("age", "median (quartiles)"): ["55 (52.2 to 57.8)", "53.5 (51.8 to 55.2)", "59 (58.2 to 59.8)"],
        ("age", "(missing)"): ["2 (8 %)", "0 (0 %)", "2 (25 %)"],
        ("sex", "F"): ["12 (50 %)", "6 (38 %)", "6 (75 %)"],
        ("sex", "M"): ["10 (42 %)", "10 (62 %)", "0 (0 %)"],
        ("sex", "(missing)"): ["2 (8 %)", "0 (0 %)", "2 (25 %)"],
    }


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("who", [f"Ada {letter}" for letter in "ABCDEFGHIJKL"]),
        ("seen", ["2021-03-04", "2021-03-05 10:00:00"] * 6),
        ("seen", ["4/3/21", "4 Mar 2021", "March 4, 2021", "20210304"] * 3),
        ("record", [str(4_000_000 + 17 * n) for n in range(12)]),
        ("StudyID", [str(100 + n) for n in range(12)]),
        ("remark", ["sister of Ada", *[""] * 11]),
    ],
)
def test_values_that_could_name_a_patient_are_not_listed(name, values):
    ((level, row),) = table_one(**{name: values}).loc[name].iterrows()
    assert (level.startswith("(not listed"), set(row)) == (True, {""})


def test_a_remark_among_categories_is_counted_but_not_listed_and_a_name_of_a_scanner_is():
    table = table_one(remark=["fine"] * 11 + ["sister of Ada"], scanner_name=["Aperio", "Philips"] * 6)
    assert table.loc["remark", "all"].to_dict() == {"fine": "22 (92 %)", "(1 other value)": "2 (8 %)"}
    assert list(table.loc["scanner_name"].index) == ["Aperio", "Philips"]
