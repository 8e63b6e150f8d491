import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.metrics import log_loss
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from cvrunner.targets.binary import Binary
from cvrunner.targets.calibration import fit_recalibration
from cvrunner.targets.ordinal import Ordinal

GRADES = Ordinal(("0", "1", "2"))


def temperature(target, logits, labels):
    return target.calibrate(logits[None], labels, np.ones((1, len(labels))), affine=False).temperatures.item()


def test_the_temperature_minimises_cross_entropy_within_its_bounds():
    random = np.random.default_rng(0)
    z = random.normal(0, 4, 2000)
    labels = (random.random(2000) < expit(z / 2.5)).astype(int)
    best = minimize_scalar(lambda t: log_loss(labels, expit(z / t)), bounds=(0.5, 10)).x
    assert temperature(Binary(), z[:, None], labels) == pytest.approx(best, rel=1e-3)
    assert [temperature(Binary(), z[:, None], sure) for sure in (z > 0, z < 0)] == [0.05, 20]


def test_the_softmax_temperature_minimises_scikit_learns_loss():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=500)
    logits = 3 * (np.eye(3)[labels] + random.normal(size=(500, 3)))
    best = minimize_scalar(lambda t: log_loss(labels, softmax(logits / t, axis=1)), bounds=(0.05, 20)).x
    assert temperature(GRADES, logits, labels) == pytest.approx(best, rel=1e-4)


@pytest.mark.filterwarnings("error")
def test_each_replicate_has_its_own_temperature_however_far_they_lie_apart():
    random, scales = np.random.default_rng(0), np.array([1, 0.001, 0.1, 15, 1000])
    labels, weights = random.integers(3, size=300), random.uniform(0.5, 2, 300)
    logits = np.eye(3)[labels] + random.normal(size=(300, 3))

    def loss(t):
        return log_loss(labels, softmax(logits / t, axis=1), sample_weight=weights)

    expected = (scales * minimize_scalar(loss, bounds=(0.05, 20), options={"xatol": 1e-9}).x).clip(0.05, 20)
    calibrator = GRADES.calibrate(scales[:, None, None] * logits, labels, np.tile(weights, (5, 1)), affine=False)
    assert calibrator.temperatures == pytest.approx(expected, rel=1e-6)


def test_affine_calibration_is_a_weighted_logistic_regression():
    random = np.random.default_rng(0)
    labels, weights = (random.random(4000) < 0.2).astype(int), random.uniform(0.5, 2, 4000)
    logits = (3 * (labels + random.normal(size=4000)))[:, None]
    outside = GLM(labels, np.column_stack([np.ones(4000), logits]), Binomial(), var_weights=weights).fit().params
    calibrator = Binary().calibrate(logits[None], labels, weights[None], affine=True)
    assert [*calibrator.intercepts[0], *1 / calibrator.temperatures] == pytest.approx(outside, rel=2e-3)


@pytest.mark.parametrize("columns", [1, 2])
def test_recalibration_is_statsmodels_ridge_about_an_offset(columns):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=30)
    logits = random.normal(labels[:, None], 1, (30, columns))
    model = GLM(labels, np.column_stack([np.ones(30), logits]), Binomial(), offset=logits.mean(axis=1))
    ridge = model.fit_regularized(alpha=np.array([0.25, *[1] * columns]) / 30, L1_wt=0).params
    (theta,) = fit_recalibration(Binary(), logits[None, :, :, None], labels, np.ones((1, 30)))
    assert theta == pytest.approx(ridge + np.array([0, *[1 / columns] * columns]), abs=1e-3)


def test_recalibration_converges_from_logits_that_are_far_too_large():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=30)
    z = 1000 * random.normal(labels - 0.5)
    ((intercept, slope),) = fit_recalibration(Binary(), z[None, :, None, None], labels, np.ones((1, 30)))
    errors = expit(intercept + slope * z) - labels
    assert [errors.sum() + 0.25 * intercept, errors @ z + slope - 1] == pytest.approx([0, 0], abs=1e-6)
