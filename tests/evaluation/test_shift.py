import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

from cvrunner.evaluation.shift import column_moments, column_moments_like, moments_of, shift_table


def moments(values, name="x"):
    return moments_of("inputs", name, values, pd.Series(range(len(values))))


@pytest.mark.parametrize("seed", range(20))
def test_a_shift_is_large_and_found_by_welchs_test(seed):
    random = np.random.default_rng(seed)
    old, new = random.normal(0, 1, 40), random.normal(0.7, 2, 15)
    (row,) = shift_table([moments(old)], [moments(new)]).itertuples()
    size = (new.mean() - old.mean()) / np.sqrt((new.var(ddof=1) + old.var(ddof=1)) / 2)
    assert row.standardised_difference == pytest.approx(size, rel=1e-5)
    assert row.shifted == (abs(size) >= 0.5 and ttest_ind(old, new, equal_var=False).pvalue < 0.05)


def test_small_cohorts_of_one_population_seldom_shift():
    random = np.random.default_rng(0)

    def cohort(patients):
        return [moments(random.normal(size=(patients, width)), f"x{width}") for width in (1, 2, 5, 64)]

    assert np.mean([shift_table(cohort(30), cohort(8))["shifted"].any() for _ in range(100)]) <= 0.08


def test_a_patient_with_many_rows_counts_once():
    found = moments_of("inputs", "x", [1, 1, 1, 1, 5], pd.Series(list("aaaab")))
    assert (found.patients, found.mean) == (2, [3])


def test_categories_are_matched_whatever_their_case_and_a_rare_one_is_not_kept():
    old = pd.DataFrame({"patient": range(21), "stage": ["I"] * 10 + ["II"] * 10 + ["rare"]}).astype("str")
    new = pd.DataFrame({"patient": range(4), "stage": ["i", "i", "i", "n/a"]}).astype("str")
    development = list(column_moments(old, ["stage"]))
    assert [each.level for each in development] == ["i", "ii", "(missing)"]
    assert [each.mean for each in column_moments_like(new, development)] == [[1], [0], [0.25]]
