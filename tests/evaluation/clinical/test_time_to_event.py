import numpy as np
import pytest
from scipy.stats import norm
from sksurv.nonparametric import kaplan_meier_estimator
from statsmodels.duration.hazard_regression import PHReg

from cvrunner.evaluation.clinical.time_to_event import (
    calibration_at_horizon,
    decision_curve_table,
    risk_groups_table,
    survival_curve,
    trend_test,
)
from cvrunner.evaluation.metrics import metrics_table, no_skill_table
from cvrunner.targets.survival import Survival
from tests.outcomes import MODEL, follow_up, predictions, signed

TARGET = Survival(horizon=1000.5)
random = np.random.default_rng(0)
SCORES = random.normal(size=240)
TIMES, EVENTS = follow_up(random, 0.25 * SCORES)
LABELS, RISKS, FOLDS = signed(TIMES, EVENTS), TARGET.probabilities(0.25 * SCORES), np.arange(240) % 4


def risk_at_horizon(among):
    steps, survival = kaplan_meier_estimator(EVENTS[among], TIMES[among])
    return 1 - survival[steps <= TARGET.horizon][-1]


def test_the_curve_and_its_band_equal_scikit_survivals():
    times = TIMES.round(-2) + 1
    steps, survival, (low, high) = kaplan_meier_estimator(EVENTS, times, conf_type="log-log")
    ours = survival_curve(signed(times, EVENTS), np.arange(240))[1:].dropna()
    assert ours.to_numpy() == pytest.approx(np.column_stack([steps, survival, low, high])[: len(ours)])
    assert len(ours) >= len(steps) - 1


def test_risk_groups_follow_the_cut_points_that_came_with_them():
    data = predictions(TARGET, LABELS, RISKS, threshold_intermediate=0.55, threshold_high=0.7)
    table = risk_groups_table(data, [MODEL])
    masks = RISKS < 0.55, (RISKS >= 0.55) & (RISKS < 0.7), RISKS >= 0.7
    assert table["patients"].tolist() == [each.sum() for each in masks]
    assert table["observed"].tolist() == pytest.approx(list(map(risk_at_horizon, masks)))


def test_the_test_for_trend_is_a_stratified_score_test_with_a_wider_variance():
    data = predictions(TARGET, LABELS, RISKS, FOLDS)
    groups, residuals = data.decisions(MODEL)[0], np.zeros(240)
    for event in np.flatnonzero(EVENTS):
        at_risk = (FOLDS[event] == FOLDS) & (TIMES[event] <= TIMES)
        residuals += (groups - groups[at_risk].mean()) * ((np.arange(240) == event) - at_risk / at_risk.sum())
    score = PHReg(TIMES, groups[:, None].astype(float), EVENTS, strata=FOLDS).score(np.zeros(1))[0]
    assert trend_test(data, MODEL) == pytest.approx(2 * norm.sf(score / np.sqrt((2 - 1 / 4) * np.sum(residuals**2))))


def test_copies_of_a_patient_add_no_evidence():
    once = predictions(TARGET, LABELS, RISKS, FOLDS)
    twice = predictions(TARGET, *(np.tile(each, 2) for each in (LABELS, RISKS, FOLDS, np.arange(240))))
    assert trend_test(twice, MODEL) == pytest.approx(trend_test(once, MODEL))
    first, second = (metrics_table(each, 5, 0).set_index("metric")[["low", "high"]] for each in (once, twice))
    assert second.to_numpy() == pytest.approx(first.to_numpy(), abs=0.01)


def test_net_benefit_is_vickers_formula():
    curve = decision_curve_table(predictions(TARGET, LABELS, RISKS), [MODEL]).set_index("threshold")
    above = RISKS >= 0.6
    risk, overall = risk_at_horizon(above), risk_at_horizon(RISKS >= 0)
    assert curve.loc[0.6, "net_benefit"] == pytest.approx(above.mean() * (risk - (1 - risk) * 0.6 / 0.4))
    assert curve.loc[0.6, "treat_all"] == pytest.approx(overall - (1 - overall) * 0.6 / 0.4)


def test_calibration_sets_each_bins_risk_against_its_kaplan_meier_estimate():
    points, low = calibration_at_horizon(predictions(TARGET, LABELS, RISKS), MODEL, 2), np.median(RISKS) > RISKS
    assert points["stated"].tolist() == pytest.approx([RISKS[low].mean(), RISKS[~low].mean()])
    assert points["observed"].tolist() == pytest.approx([risk_at_horizon(low), risk_at_horizon(~low)])


def test_no_skill_is_the_variance_of_the_kaplan_meier_risk():
    risk = risk_at_horizon(RISKS >= 0)
    scores = no_skill_table(predictions(TARGET, LABELS, RISKS)).set_index("metric")["estimate"]
    assert scores["brier"] == pytest.approx(risk * (1 - risk))


@pytest.mark.parametrize(
    ("labels", "note", "defined"),
    [(LABELS / 10, "followed to the horizon", ["c_index"]), (-np.abs(LABELS), "had the event", [])],
)
def test_what_the_follow_up_cannot_show_is_undefined_with_its_cause(labels, note, defined):
    table = metrics_table(predictions(TARGET, labels, RISKS, FOLDS), 5, 0).set_index("metric")
    assert table.index[table["estimate"].notna()].tolist() == defined
    assert table.drop(index=defined)["note"].str.contains(note).all()
