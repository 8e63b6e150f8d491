from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from cvrunner.core.errors import InputError
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.members import fold_roles
from cvrunner.targets.multiclass import Multiclass
from tests.splits.cohorts import TARGET, patients


@pytest.mark.parametrize("seed", range(12))
def test_cross_validation_never_cuts_a_group_and_holds_each_patient_out_once(seed):
    random = np.random.default_rng(seed)
    cohort = patients(*random.integers(10, 30, 2), seed)
    folds, inner = (int(n) for n in random.integers(2, 5, 2))
    splits = CrossValidation(folds, 2, inner, seed).split(cohort, TARGET)

    assert (splits.groupby(["repeat", "fold", "inner", "group"])["role"].nunique() == 1).all()
    assert (splits.groupby(["repeat", "fold", "inner", "role"])["label"].nunique() == 2).all()
    roles = fold_roles(splits)
    for repeat in range(2):
        assert (sum(roles[repeat, fold][0] == "test" for fold in range(folds)) == 1).all()
    for members in roles.values():
        held_out = members[0] == "test"
        assert members.shape == (inner, len(cohort))
        assert ((members == "test") == held_out).all()
        assert ((members == "validation").sum(axis=0) == ~held_out).all()


def test_inner_folds_are_the_other_outer_folds_where_the_counts_allow():
    roles = fold_roles(CrossValidation(4, 1, 3, 0).split(patients(12, 20), TARGET))
    outer = {tuple(members[0] == "test") for members in roles.values()}
    assert {tuple(member == "validation") for members in roles.values() for member in members} == outer


def test_more_repeats_keep_the_earlier_ones():
    few, many = (CrossValidation(3, repeats, 4, 1).split(patients(12, 20), TARGET) for repeats in (1, 3))
    pd.testing.assert_frame_equal(few, many[many["repeat"] == 0])


def test_repeats_share_fold_mates_only_by_chance():
    splits = CrossValidation(5, 4, 4, 42).split(patients(24, 58), TARGET).query("role == 'test' and inner == 0")
    mates = [
        {pair for _, fold in repeat.groupby("fold") for pair in combinations(fold["patient"], 2)}
        for _, repeat in splits.groupby("repeat")
    ]
    assert np.mean([len(a & b) / len(a) for a, b in combinations(mates, 2)]) == pytest.approx(0.19, abs=0.04)


def test_too_few_groups_are_refused_with_the_numbers():
    with pytest.raises(InputError, match="5 folds need at least 3 groups of each class, but 'benign' has 2 groups"):
        CrossValidation(5, 1, 4, 0).split(patients(2, 20), TARGET)
    with pytest.raises(InputError, match=r"9 folds need at least 9 groups.* there are 8. Use fewer --folds"):
        CrossValidation(9, 1, 4, 0).split(patients(4, 4), TARGET)
    with pytest.raises(InputError, match=r"4 inner folds need .* 'benign' has 1 group"):
        CrossValidation(2, 1, 4, 0).split(patients(3, 20), TARGET)


def test_a_class_with_fewer_groups_than_folds_gets_a_note_and_is_spread_over_them():
    scheme, units = CrossValidation(5, 1, 4, 0), patients(3, 20)
    assert "'benign' has 3 groups" in scheme.check(units, TARGET)[0]
    assert scheme.split(units, TARGET).query("role == 'test' and label == 0")["fold"].nunique() == 3


@pytest.mark.parametrize("splitter", [CrossValidation(3, 1, 3, 0), FixedSplit(0.5, 0.25, 0)])
def test_splits_are_stratified_by_the_targets_strata(splitter):
    class InPairs(Multiclass):
        def strata(self, labels):
            return labels // 2

    def roles(labels, target):
        units = pd.DataFrame({"patient": np.arange(60), "group": np.arange(60), "label": labels})
        return splitter.split(units, target)["role"].tolist()

    labels, classes = np.random.default_rng(0).permutation(60) % 4, tuple("abcd")
    assert roles(labels, InPairs(classes)) == roles(labels // 2, TARGET) != roles(labels, Multiclass(classes))
