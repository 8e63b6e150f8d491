import numpy as np
import pytest
from scipy.stats import ttest_1samp

from cvrunner.evaluation.clinical import decision_curve_table
from tests.evaluation.clinical.scored import GRADES, NET, data_of, drawn


def test_the_decision_curve_matches_dcurves():
    n = np.arange(200)
    p = (n * 37 % 200 + 0.5) / 200
    labels = (n * 53 % 101 / 101 < p**2).astype(int)
    curve = decision_curve_table(data_of(labels, p), [NET]).set_index("threshold").loc[[0.05, 0.2, 0.5, 0.8]]
    # From `dca` of dcurves 1.1.7
    assert curve["net_benefit"].tolist() == pytest.approx([0.29736842, 0.20625, 0.09, 0])
    assert curve["treat_all"].tolist() == pytest.approx([0.3, 0.16875, -0.33, -2.325])
    interval = ttest_1samp((p >= 0.5) * (2 * labels - 1), 0).confidence_interval()
    assert curve.loc[0.5, ["low", "high"]].tolist() == pytest.approx(interval)


def test_grades_are_judged_at_each_cut():
    labels, p = drawn(60, GRADES)
    curve = decision_curve_table(data_of(labels, p, target=GRADES), [NET])
    assert curve["class"].unique().tolist() == ["≥ moderate", "≥ severe"]
    binary = decision_curve_table(data_of((labels >= 1).astype(int), 1 - p[:, 0]), [NET])
    assert curve["net_benefit"][:99].tolist() == pytest.approx(binary["net_benefit"].tolist())
