import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.metrics import log_loss
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from cvrunner.targets.binary import Binary
from cvrunner.targets.calibration import fit_logistic, fit_magnification_weights, fit_temperature


def test_the_temperature_minimises_cross_entropy_within_its_bounds():
    random = np.random.default_rng(0)
    z = random.normal(0, 4, 2000)
    labels = (random.random(2000) < expit(z / 2.5)).astype(int)
    best = minimize_scalar(lambda t: log_loss(labels, expit(z / t)), bounds=(0.5, 10)).x
    assert fit_temperature(z[:, None], labels, Binary()) == pytest.approx(best, rel=1e-3)
    assert [fit_temperature(z[:, None], sure, Binary()) for sure in (z > 0, z < 0)] == [0.05, 20]


def test_magnification_weights_are_brier_skill_with_a_floor():
    means = np.array([[0.2, 0.9, np.nan, np.nan], [0.8, 0.1, 0.9, np.nan]])
    weights = fit_magnification_weights(means[..., None], np.array([[0], [1]]))
    assert weights == pytest.approx([1 - 0.04 / 0.25, 0.1, 0.1, 0.1])


@pytest.mark.parametrize("columns", [1, 2])
def test_the_shrunk_regression_is_statsmodels_ridge_about_an_offset(columns):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=30)
    logits = random.normal(labels[:, None], 1, (30, columns))
    model = GLM(labels, np.column_stack([np.ones(30), logits]), Binomial(), offset=logits.mean(axis=1))
    ridge = model.fit_regularized(alpha=np.array([0.25, *[1] * columns]) / 30, L1_wt=0).params
    assert fit_logistic(logits, labels) == pytest.approx(ridge + np.array([0, *[1 / columns] * columns]), abs=1e-3)
