import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from cvrunner.evaluation.clinical.bands import GRID, bins_of_equal_size, calibration_points, sensitivities
from tests.evaluation.clinical.scored import drawn


def test_the_curves_match_scikit_learn_with_ties_and_weights():
    labels, p = drawn(80)
    weights = np.random.default_rng(0).integers(3, size=(80, 1))
    expected = roc_curve(labels, p.round(1), sample_weight=weights[:, 0])[:2]
    assert sensitivities(labels == 1, p.round(1)[None], weights)[0] == pytest.approx(np.interp(GRID, *expected))
    points = calibration_points(labels == 1, p[None], np.arange(80), bins_of_equal_size(p[None], 5))
    np.testing.assert_allclose(
        points[["observed", "stated"]].T, calibration_curve(labels, p, n_bins=5, strategy="quantile")
    )


def test_a_large_cohorts_curve_keeps_its_shape_with_fewer_steps():
    labels, p = drawn(20_000)
    curve = sensitivities(labels == 1, p[None], np.ones((len(p), 1)))[0]
    assert curve[1:] == pytest.approx(np.interp(GRID, *roc_curve(labels, p)[:2])[1:], abs=0.002)
