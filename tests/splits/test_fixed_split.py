import pandas as pd
import pytest

from cvrunner.core.errors import InputError
from cvrunner.splits.fixed_split import FixedSplit
from tests.splits.cohorts import TARGET, patients


@pytest.mark.parametrize("seed", range(12))
def test_fixed_split_keeps_groups_whole_and_meets_its_shares(seed):
    cohort = patients(20, 35, seed)
    splits = FixedSplit(0.7, 0.15, seed).split(cohort, TARGET)
    assert (splits.groupby("group")["role"].nunique() == 1).all()
    counts = pd.crosstab(splits["role"], splits["label"])
    assert (abs(counts.loc["train"] - 0.7 * counts.sum()) <= 0.5 + 1e-9).all()
    assert (abs(counts.loc["validation"] - 0.15 * counts.sum()) <= 0.5 + 1e-9).all()


def test_three_groups_a_class_are_enough_for_a_fixed_split():
    splits = FixedSplit(0.7, 0.15, 0).split(patients(3, 3), TARGET)
    assert (pd.crosstab(splits["role"], splits["label"]) == 1).all(axis=None)


def test_too_few_groups_are_refused_with_the_numbers():
    with pytest.raises(InputError, match="'malignant' has 2 groups"):
        FixedSplit(0.7, 0.15, 0).split(patients(9, 2), TARGET)
