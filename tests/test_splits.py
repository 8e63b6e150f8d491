from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from cvrunner.errors import InputError
from cvrunner.splits import cross_validation, fixed_split, fold_roles

CLASSES = ("benign", "malignant")


def patients(benign, malignant, seed=None):
    """With a seed, groups hold one to three patients."""
    random = np.random.default_rng(seed)
    sizes = np.ones(benign + malignant, int) if seed is None else random.integers(1, 4, benign + malignant)
    group = np.repeat(np.arange(len(sizes)), sizes)
    names = [f"p{n:04}" for n in range(len(group))]
    return pd.DataFrame({"patient": names, "group": group.astype(str), "label": (group >= benign).astype(int)})


@pytest.mark.parametrize("seed", range(12))
def test_cross_validation_never_cuts_a_group_and_holds_each_patient_out_once(seed):
    random = np.random.default_rng(seed)
    cohort = patients(*random.integers(10, 30, 2), seed)
    folds, inner = (int(n) for n in random.integers(2, 5, 2))
    splits = cross_validation(cohort, CLASSES, folds, 2, inner, seed)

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
    roles = fold_roles(cross_validation(patients(12, 20), CLASSES, 4, 1, 3, 0))
    outer = {tuple(members[0] == "test") for members in roles.values()}
    assert {tuple(member == "validation") for members in roles.values() for member in members} == outer


def test_more_repeats_keep_the_earlier_ones():
    few, many = (cross_validation(patients(12, 20), CLASSES, 3, repeats, 4, 1) for repeats in (1, 3))
    pd.testing.assert_frame_equal(few, many[many["repeat"] == 0])


def test_repeats_share_fold_mates_only_by_chance():
    splits = cross_validation(patients(24, 58), CLASSES, 5, 4, 4, 42).query("role == 'test' and inner == 0")
    mates = [
        {pair for _, fold in repeat.groupby("fold") for pair in combinations(fold["patient"], 2)}
        for _, repeat in splits.groupby("repeat")
    ]
    assert np.mean([len(a & b) / len(a) for a, b in combinations(mates, 2)]) == pytest.approx(0.19, abs=0.04)


@pytest.mark.parametrize("seed", range(12))
def test_fixed_split_keeps_groups_whole_and_meets_its_shares(seed):
    cohort = patients(20, 35, seed)
    splits = fixed_split(cohort, CLASSES, 0.7, 0.15, seed)
    assert (splits.groupby("group")["role"].nunique() == 1).all()
    counts = pd.crosstab(splits["role"], splits["label"])
    assert (abs(counts.loc["train"] - 0.7 * counts.sum()) <= 0.5 + 1e-9).all()
    assert (abs(counts.loc["validation"] - 0.15 * counts.sum()) <= 0.5 + 1e-9).all()


def test_three_groups_a_class_are_enough_for_a_fixed_split():
    splits = fixed_split(patients(3, 3), CLASSES, 0.7, 0.15, 0)
    assert (pd.crosstab(splits["role"], splits["label"]) == 1).all(axis=None)


def test_too_few_groups_are_refused_with_the_numbers():
    with pytest.raises(InputError, match="5 folds need at least 5 groups of each class, but 'benign' has 4 groups"):
        cross_validation(patients(4, 20), CLASSES, 5, 1, 4, 0)
    with pytest.raises(InputError, match=r"4 inner folds need .* 'benign' has 2 groups. Use fewer --inner-folds"):
        cross_validation(patients(4, 20), CLASSES, 2, 1, 4, 0)
    with pytest.raises(InputError, match="'malignant' has 2 groups"):
        fixed_split(patients(9, 2), CLASSES, 0.7, 0.15, 0)
