import numpy as np
import pandas as pd
import pytest

from cvrunner.splits.cross_validation import CrossValidation, LeaveOneOut
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.shared import SharedSplits
from cvrunner.targets.binary import Binary

SCHEMES = [CrossValidation(5, 2, 4, 0), CrossValidation(4, 1, 2, 1), LeaveOneOut(3, 2), FixedSplit(0.6, 0.2, 3)]


def cohort(seed, count=300, relatives=30, sites=0):
    """Returns the patients, and six targets of which some are rare, and each lacks a fifth of the labels."""
    random, names = np.random.default_rng(seed), np.array([f"p{number:03}" for number in range(count)])
    group = np.concatenate([np.arange(count - relatives), np.arange(relatives)])
    patients = pd.DataFrame(
        {"patient": names, "group": names[group]} | ({"site": (group % sites).astype(str)} if sites else {})
    )
    labelled = (patients.assign(label=1 * (random.random(count) < share)) for share in (0.04, 0.06, 0.1, 0.2, 0.5, 0.9))
    return patients, [(units[random.random(count) < 0.8], Binary()) for units in labelled]


@pytest.mark.parametrize("seed", range(5))
def test_every_target_is_balanced_over_the_folds(seed):
    patients, targets = cohort(seed)
    splits = SharedSplits(CrossValidation(5, 1, 4, seed), patients, targets)
    for units, target in targets:
        held_out = splits.of_target(units, target).query("inner == 0 and role == 'test'")
        counts = pd.crosstab(held_out["fold"], held_out["label"])
        assert sorted(held_out["patient"]) == units["patient"].tolist()
        assert ((counts - counts.mean()).abs() <= 1.5 + 0.1 * counts.mean()).all(axis=None)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_no_group_is_cut_and_no_site_is_both_trained_on_and_held_out(scheme):
    patients, targets = cohort(0, sites=20)
    table = SharedSplits(scheme, patients, targets).table.eval("held_out = role == 'test'")
    assert (table.groupby(["repeat", "fold", "inner", "group"])["role"].nunique() == 1).all()
    assert (table.groupby(["repeat", "fold", "site"])["held_out"].nunique() == 1).all()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_new_targets_and_patients_move_nobody(scheme):
    patients, targets = cohort(0, sites=3 * isinstance(scheme, LeaveOneOut))
    units = targets[-1][0]
    before = SharedSplits(scheme, patients[patients["patient"].isin(units["patient"])], targets[-1:]).table
    assert len(before.merge(SharedSplits(scheme, patients, targets, before).table)) == len(before)
    assert len(before.merge(SharedSplits(scheme, patients, targets).table)) < len(before)


def test_a_fixed_split_has_its_fractions_and_repeats_differ():
    patients, targets = cohort(1)
    roles = SharedSplits(SCHEMES[3], patients, targets).table["role"].value_counts(normalize=True)
    assert roles.to_dict() == pytest.approx({"train": 0.6, "validation": 0.2, "test": 0.2}, abs=0.02)
    folds = SharedSplits(SCHEMES[0], patients, targets).table.query("inner == 0 and role == 'test'")
    first, second = folds.pivot(index="patient", columns="repeat", values="fold").to_numpy().T
    assert pd.crosstab(first, second).max(axis=None) < 25  # of 60, where 12 is chance
