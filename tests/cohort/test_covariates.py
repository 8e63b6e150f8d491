import pandas as pd
import pytest

from cvrunner.cohort.covariates import infer_types, unit_covariates
from cvrunner.core.errors import InputError


def read(*cells, categorical=()):
    return (
        infer_types(pd.DataFrame({"x": pd.Series(cells, dtype="str")}), ["x"], categorical)["x"]
        .fillna(-1 if not categorical else "")
        .tolist()
    )


def test_numbers_and_categories_are_read_however_they_were_typed():
    assert read("45", "45,5", "4.5E1", "−2", None) == [45, 45.5, 45, -2, -1]
    assert read("1,250", "0,500") == [1.25, 0.5]
    assert read("Male", " male", "3a", "2.0", None, categorical=["x"]) == ["male", "male", "3a", "2", ""]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["45", ">89"], r"holds numbers, but also '>89'. If these are categories, give the arm `categorical: \[x\]`"),
        (["950", "1,250"], "may mark thousands or decimals"),
        ([None, None], "blank for every patient"),
        ([f"name {n}" for n in range(101)], "101 categories; the limit is 100"),
    ],
)
def test_a_column_that_might_be_misread_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        read(*cells)


def test_a_unit_takes_its_rows_one_value_or_the_mean_of_their_numbers():
    images = pd.DataFrame({"patient": ["b", "a", "b", "a", "c"]})
    cells = pd.DataFrame({"age": ["60", "41", "63", "", ""], "sex": ["F", "", "f", "m", ""]})
    assert unit_covariates(images, cells, None).fillna("").to_dict("list") == {
        "patient": ["a", "b", "c"],
        "age": ["41", "61.5", ""],
        "sex": ["m", "F", ""],
    }
