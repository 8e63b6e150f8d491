import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, roc_auc_score, roc_curve

from cvrunner.evaluation.clinical.curves import (
    ROC_GRID,
    bins_of_equal_size,
    calibration_points,
    decision_curve_table,
    learning_curve_table,
    weighted_roc_curves,
)
from tests.evaluation.clinical.scored import BINARY, GRADES, NET, data_of, drawn, table_of


def test_the_curves_match_scikit_learn_with_ties_and_weights():
    labels, p = drawn(80)
    weights = np.random.default_rng(0).integers(3, size=(80, 1))
    expected = roc_curve(labels, p.round(1), sample_weight=weights[:, 0])[:2]
    assert weighted_roc_curves(labels == 1, p.round(1)[None], weights)[0] == pytest.approx(
        np.interp(ROC_GRID, *expected)
    )
    points = calibration_points(labels == 1, p[None], np.arange(80), bins_of_equal_size(p[None], 5))
    np.testing.assert_allclose(
        points[["observed", "stated"]].T, calibration_curve(labels, p, n_bins=5, strategy="quantile")
    )


def test_a_large_cohorts_curve_keeps_its_shape_with_fewer_steps():
    labels, p = drawn(20_000)
    curve = weighted_roc_curves(labels == 1, p[None], np.ones((len(p), 1)))[0]
    assert curve[1:] == pytest.approx(np.interp(ROC_GRID, *roc_curve(labels, p)[:2])[1:], abs=0.002)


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


def test_each_share_has_its_scores_and_its_paired_difference_to_the_largest():
    (labels, p), fold = drawn(60), np.arange(60) % 3
    shares = {1.0: p, 0.25: (p + p[::-1]) / 2}
    tables = [
        table_of(labels, own, fold=fold).assign(share=share, training_groups=40 * share + fold)
        for share, own in shares.items()
    ]
    table = learning_curve_table(pd.concat(tables), BINARY)
    for metric, score in {"auroc": roc_auc_score, "brier": brier_score_loss}.items():
        own, (small, whole) = table[table["metric"] == metric], (score(labels, shares[s]) for s in (0.25, 1))
        assert own[["share", "training_groups"]].to_numpy().tolist() == [[0.25, 11], [1, 41]]
        assert own["estimate"].tolist() == pytest.approx([small, whole])
        assert own["difference"].iloc[0] == pytest.approx(small - whole)
        assert own["difference_low"].iloc[0] < small - whole < own["difference_high"].iloc[0]
    assert learning_curve_table(tables[0], BINARY)["difference"].isna().all()
