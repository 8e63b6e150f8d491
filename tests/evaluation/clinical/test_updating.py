import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit, softmax

from cvrunner.evaluation.clinical.updating import fit_intercept, updated_probabilities, updating_table
from cvrunner.targets.binary import Binary
from cvrunner.targets.continuous import Continuous
from cvrunner.targets.multiclass import Multiclass
from tests.outcomes import MODEL, predictions

FOLDS = np.arange(600)[None] % 5


def miscalibrated(seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, 600)
    return 1 * (random.random(600) < expit(-1 + 0.5 * logits)), expit(logits)


def test_the_updates_are_those_of_a_logistic_regression_and_mend_the_calibration():
    labels, p = miscalibrated()
    table = updating_table(predictions(Binary(), labels, p), MODEL, FOLDS, "brier").set_index("update")
    family = sm.families.Binomial()
    (intercept,) = sm.GLM(labels, np.ones(600), family, offset=logit(p)).fit().params
    assert table.loc["intercept", ["intercept", "slope"]].tolist() == pytest.approx([intercept, 1], abs=1e-5)
    both = sm.GLM(labels, sm.add_constant(logit(p)), family).fit().params
    assert table.loc["intercept and slope", ["intercept", "slope"]].tolist() == pytest.approx(both, abs=0.005)
    assert table.loc["none", "estimate"] == pytest.approx(np.mean((labels - p) ** 2))
    assert table["difference"][1:].tolist() == pytest.approx(table["estimate"][1:] - table["estimate"].iloc[0])
    assert table.loc["intercept and slope", "difference_high"] < 0


def test_no_update_sees_the_patients_that_it_scores():
    (labels, p), own = miscalibrated(), FOLDS[0] == 0
    before, after = (
        updated_probabilities(predictions(Binary(), each, p), MODEL, FOLDS)
        for each in (labels, np.where(own, 1, labels))
    )
    for name in before:
        np.testing.assert_array_equal(before[name][0, own], after[name][0, own])
        assert np.abs(before[name] - after[name]).max() > 0.05


def test_the_intercept_matches_the_mean_outcome_of_other_targets():
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(200, 3)), random.choice(3, 200, p=[0.6, 0.3, 0.1])
    shift = fit_intercept(Multiclass(("a", "b", "c")), logits, labels)[:-1]
    assert softmax(logits + shift, axis=1).mean(axis=0) == pytest.approx(np.bincount(labels) / 200)
    values = 1e5 * logits[:, :1]
    assert fit_intercept(Continuous(), values, values[:, 0] + 3e4) == pytest.approx([3e4, 1])
