import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from scipy.stats import t

from cvrunner.evaluation.clinical.calibration_lines import calibration_lines_table
from cvrunner.evaluation.predictions import Predictions
from tests.evaluation.clinical.scored import GRADES, data_of, drawn, ends, table_of


def by_statsmodels(truth, design, groups, offset=None):
    model = sm.GLM(truth, design, sm.families.Binomial(), offset=offset)
    fit, count = model.fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}), len(set(groups))
    half = t.ppf(0.975, count - 1) * fit.bse[-1] * np.sqrt(count / (count - 1))
    return pytest.approx(fit.params[-1] + np.array([0, -half, half]), abs=1e-5)


def test_slope_and_intercept_match_a_logistic_regression_with_clustered_errors():
    (labels, p), groups = drawn(120, GRADES), np.arange(120) // 3
    table = calibration_lines_table(data_of(labels, p, groups, GRADES))
    for label, name in enumerate(GRADES.classes):
        truth, logits, own = labels == label, logit(p[:, label]), table[table["class"] == name]
        assert ends(own, metric="calibration_slope") == by_statsmodels(truth, sm.add_constant(logits), groups)
        assert ends(own, metric="calibration_intercept") == by_statsmodels(truth, np.ones(120), groups, logits)


def test_repeats_of_the_same_patients_do_not_narrow_the_interval():
    labels, p = drawn(60)
    thrice = Predictions.of(pd.concat([table_of(labels, p, repeat=repeat) for repeat in range(3)]))
    pd.testing.assert_frame_equal(calibration_lines_table(thrice), calibration_lines_table(data_of(labels, p)))


def test_doubled_logits_halve_the_slope():
    labels, p = drawn(60)
    slopes = [
        ends(calibration_lines_table(data_of(labels, own)), metric="calibration_slope")
        for own in (p, expit(2 * logit(p)))
    ]
    assert slopes[1] == pytest.approx(np.array(slopes[0]) / 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("labels", "p", "note"),
    [([0, 0, 1, 1], [0, 0.2, 0.8, 1], "overlap"), ([0, 1, 0, 1], [0.3] * 4, "same"), ([1, 1], [0.2, 0.7], "both")],
)
def test_a_slope_that_does_not_exist_says_why(labels, p, note):
    slope = calibration_lines_table(data_of(labels, p)).iloc[0]
    assert np.isnan(slope["estimate"])
    assert note in slope["note"]
