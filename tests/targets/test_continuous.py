"""Linear regression and the metrics of a measurement, against scikit-learn and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score, root_mean_squared_error

from cvrunner.core.errors import InputError
from cvrunner.targets.continuous import Continuous

TARGET = Continuous()


def cohort(rows=90, columns=4, unit=1):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns))
    return x, unit * (170 + 40 * x[:, 0] + random.normal(0, 20, rows))


@pytest.mark.parametrize(("rows", "columns", "penalty"), [(90, 4, 0), (90, 4, 30), (30, 70, 5)])
@pytest.mark.parametrize("unit", [1e-5, 1, 1e5])
def test_each_replicate_is_scikit_learns_ridge_regression_in_any_unit(rows, columns, penalty, unit):
    x, y = cohort(rows, columns, unit)
    weights = np.random.default_rng(0).integers(3, size=(3, rows)).astype(float)
    logits = TARGET.fit_linear(x, y, weights, 1 / penalty if penalty else np.inf).logits(x)
    for own, ours in zip(weights, logits, strict=True):
        assert ours[:, 0] == pytest.approx(Ridge(penalty).fit(x, y, own).predict(x), abs=1e-4 * unit)


def test_calibration_is_a_weighted_least_squares_line():
    x, y = cohort()
    logits, weights = 100 + 25 * x[None, :, :1], np.random.default_rng(0).random((1, 90))
    expected = LinearRegression().fit(logits[0], y, weights[0]).predict(logits[0])
    assert TARGET.calibrate(logits, y, weights, affine=False).apply(logits)[0, :, 0] == pytest.approx(expected)


def test_recalibration_is_a_ridge_regression_about_the_mean_of_its_predictors():
    x, y = cohort(columns=2)
    predictors = 170 + 30 * x
    fitted = Ridge(y.var()).fit(predictors, y - predictors.mean(axis=1))
    (theta,) = TARGET.fit_recalibration(predictors[None, :, :, None], y, np.ones((1, 90)))
    assert theta == pytest.approx([fitted.intercept_, *(fitted.coef_ + 0.5)])


def test_the_metrics_equal_scikit_learns():
    x, y = cohort()
    p = 175 + 30 * x[:, :1]
    line = sm.OLS(y, sm.add_constant(p)).fit(cov_type="HC0")
    scores = {"mae": mean_absolute_error, "mse": mean_squared_error, "rmse": root_mean_squared_error, "r2": r2_score}
    expected = {name: score(y, p) for name, score in scores.items()}
    expected |= {"bias": p.mean() - y.mean(), "calibration_slope": line.params[1]}
    assert {name: TARGET.metric(name).estimate(y, p) for name in expected} == pytest.approx(expected)
    terms = TARGET.metric("calibration_slope").pseudo_values(y, p, np.zeros(90, int))
    assert terms.std() / np.sqrt(90) == pytest.approx(line.bse[1])


def test_r2_is_0_for_the_mean_of_the_training_folds():
    y, folds = cohort()[1], np.arange(90) // 40
    of_training = np.array([y[folds != fold].mean() for fold in folds])
    assert r2_score(y, of_training) < -1e-3
    assert TARGET.metric("r2").estimates(y, of_training[None, :, None], folds) == pytest.approx([0], abs=1e-12)


def test_an_interval_from_few_residuals_still_covers_nine_in_ten():
    random, covered = np.random.default_rng(0), []
    for residuals in random.random((3000, 25)):
        low, high = TARGET.choose_thresholds(TARGET.threshold_criterion, np.zeros((25, 1)), residuals)
        covered.append(high - low)
    assert np.mean(covered) == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1, 1], "Two values are two classes"),
        ([1e-7, 2e-7, 3e-7], "another unit"),
        ([1e7, 1e7 + 1, 1e7 + 2], "subtract"),
    ],
)
def test_labels_that_no_regression_suits_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        TARGET.check_labels(np.array(labels, float))


def test_a_code_among_measurements_is_named():
    y = cohort()[1]
    assert TARGET.check_labels(y) == []
    assert "They are 9,999." in TARGET.check_labels(np.append(y, 9999))[0]
