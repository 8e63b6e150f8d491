"""Cox's model, the Kaplan-Meier estimator and the metrics, against statsmodels and scikit-survival."""

import numpy as np
import pytest
import torch
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import brier_score, concordance_index_censored, concordance_index_ipcw, cumulative_dynamic_auc
from sksurv.nonparametric import kaplan_meier_estimator, nelson_aalen_estimator
from sksurv.util import Surv
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

from cvrunner.core.errors import InputError
from cvrunner.targets.calibration import SLOPE_RIDGE, recalibrated
from cvrunner.targets.cox import FollowUp, Hazards
from cvrunner.targets.survival import Survival
from tests.outcomes import follow_up, signed

HORIZON = 1000.5
TARGET = Survival(horizon=HORIZON)


def cohort(rows=150, columns=3, step=0, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns))
    times, events = follow_up(random, x[:, 0] - x[:, 1] / 2, step)
    return x, times, events, signed(times, events)


def risks_of(x):
    return TARGET.probabilities(x[:, :1].round(1) - 0.5)  # some are tied


@pytest.mark.parametrize("step", [0, 200])
def test_an_unpenalised_fit_has_the_coefficients_and_the_likelihood_of_statsmodels(step):
    x, times, events, labels = cohort(step=step)
    model, ones = PHReg(times, x, events, ties="breslow"), np.ones((1, len(x)))
    linear = TARGET.fit_linear(x, labels, ones, np.inf)
    assert linear.slopes[0, :, 0] == pytest.approx(model.fit().params, abs=1e-6)
    assert -TARGET.total_loss(linear.logits(x), labels, ones)[0] == pytest.approx(model.loglike(linear.slopes[0, :, 0]))


@pytest.mark.parametrize(("rows", "columns"), [(150, 3), (40, 90)])
@pytest.mark.parametrize(("precision", "error"), [(np.float64, 1e-5), (np.float32, 0.01)])
def test_each_replicate_gives_scikit_survivals_risks(rows, columns, precision, error):
    x, times, events, labels = cohort(rows, columns, step=50)
    weights = np.random.default_rng(0).integers(3, size=(3, rows)).astype(float)
    logits = TARGET.fit_linear(x.astype(precision), labels, weights, 1 / 8).logits(x)
    risks = TARGET.probabilities(logits + TARGET.baseline(logits, labels, weights)[:, None])
    for counts, ours in zip(weights.astype(int), risks, strict=True):
        drawn = np.repeat(np.arange(rows), counts)
        fitted = CoxPHSurvivalAnalysis(8, tol=1e-12).fit(x[drawn], Surv.from_arrays(events[drawn], times[drawn]))
        assert ours[:, 0] == pytest.approx(
            [1 - each(HORIZON) for each in fitted.predict_survival_function(x)], abs=error
        )


def test_calibration_is_a_cox_regression_with_its_baseline_hazard():
    x, times, events, labels = cohort()
    logits = 3 * x[None, :, :1] + 7
    calibrator = TARGET.calibrate(logits, labels, np.ones((1, len(x))), affine=False)
    fitted = CoxPHSurvivalAnalysis().fit(logits[0], Surv.from_arrays(events, times))
    expected = [1 - each(HORIZON) for each in fitted.predict_survival_function(logits[0])]
    assert TARGET.probabilities(calibrator.apply(logits))[0, :, 0] == pytest.approx(expected, abs=1e-4)


def test_recalibration_is_shrunk_towards_the_mean_of_its_predictors_and_ends_at_the_horizon():
    x, times, events, labels = cohort(columns=2)
    (theta,) = TARGET.fit_recalibration(x[None, :, :, None], labels, np.ones((1, len(x))))
    model = PHReg(times.clip(max=HORIZON), x, events & (times <= HORIZON))
    assert model.score(theta[1:]) == pytest.approx(SLOPE_RIDGE * (theta[1:] - 0.5), abs=1e-5)
    observed = TARGET.encode(labels).mean()
    assert recalibrated(TARGET, x[None, :, :, None], theta[None]).mean() == pytest.approx(observed, abs=0.02)


@pytest.mark.parametrize("step", [0, 200])
def test_kaplan_meier_with_its_variance_and_the_chance_of_being_followed(step):
    _, times, events, labels = cohort(step=step)
    ours, theirs = FollowUp.of(labels), SurvfuncRight(times, events)
    at = np.searchsorted(theirs.surv_times, times[events])
    assert ours.survival[events] == pytest.approx(theirs.surv_prob[at])

    last = np.searchsorted(theirs.surv_times, HORIZON) - 1
    values = TARGET.until_horizon(labels).risk_pseudo_values()
    assert values.mean() == pytest.approx(1 - theirs.surv_prob[last]) == TARGET.encode(labels).mean()
    assert values.std() / np.sqrt(len(values)) == pytest.approx(theirs.surv_prob_se[last])

    steps, followed = kaplan_meier_estimator(events, times, reverse=True)
    assert ours.uncensored == pytest.approx(np.append(1, followed)[np.searchsorted(steps, times)])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("step", [0, 200])
def test_harrells_c_is_the_mean_of_the_folds_own(seed, step):
    x, times, events, labels = cohort(step=step, seed=seed)
    folds, risks = 3 + np.arange(len(x)) % 4, np.array([risks_of(x), risks_of(x[:, 1:])])
    expected = [
        np.mean(
            [
                concordance_index_censored(events[folds == k], times[folds == k], p[folds == k, 0])[0]
                for k in range(3, 7)
            ]
        )
        for p in risks
    ]
    metric = TARGET.metric("c_index")
    assert metric.estimates(labels, risks, folds) == pytest.approx(expected)
    assert metric.pseudo_values(labels, risks[0], folds).mean() == pytest.approx(expected[0])


@pytest.mark.parametrize("seed", range(3))
def test_the_weighted_metrics_equal_scikit_survivals(seed):
    x, times, events, labels = cohort(seed=seed)
    y, risks = Surv.from_arrays(events, times), risks_of(x)
    expected = {
        "uno_c": concordance_index_ipcw(y, y, risks[:, 0], HORIZON)[0],
        "auroc": cumulative_dynamic_auc(y, y, risks[:, 0], HORIZON)[0][0],
        "brier": brier_score(y, y, 1 - risks[:, 0], HORIZON)[1][0],
        "calibration_slope": PHReg(times.clip(max=HORIZON), x[:, :1].round(1), events & (times <= HORIZON))
        .fit()
        .params[0],
    }
    assert {name: TARGET.metric(name).estimate(labels, risks) for name in expected} == pytest.approx(expected, abs=1e-6)


def test_a_patient_censored_on_the_day_of_the_horizon_has_reached_it():
    """Of the five, one is lost at 2, so the three who are followed after it each stand for 4/3."""
    labels, risks = np.array([1.0, -2, 3, -5, -5]), np.array([[0.9], [0.5], [0.6], [0.2], [0.7]])
    target = Survival(horizon=5)
    assert target.metric("brier").estimate(labels, risks) == pytest.approx((0.01 + (0.16 + 0.04 + 0.49) * 4 / 3) / 5)
    assert target.metric("auroc").estimate(labels, risks) == pytest.approx((2 + 4 / 3) / (2 + 8 / 3))
    assert target.metric("observed_over_expected").estimate(labels, risks) == pytest.approx((1 - 0.8 * 2 / 3) / 0.58)


@pytest.mark.parametrize("name", ["c_index", "auroc_per_fold", "observed_over_expected", "calibration_slope"])
def test_each_patients_influence_is_what_leaving_it_out_does(name):
    x, _, _, labels = cohort(240)
    metric, risks, folds = TARGET.metric(name), risks_of(x), np.arange(240) % 2
    without = [metric.estimates(labels[kept], risks[None, kept], folds[kept])[0] for kept in ~np.eye(240, dtype=bool)]
    jackknife, ours = -239 * np.array(without), metric.pseudo_values(labels, risks, folds)
    assert np.corrcoef(jackknife, ours)[0, 1] > 0.95
    assert ours.std() == pytest.approx(jackknife.std(), rel=0.1)


def test_score_residuals_add_up_to_the_score():
    x, times, events, labels = cohort(step=200)
    residuals = Hazards(FollowUp.of(labels), 0.3 * x[:, 0], np.ones(len(x))).score_residuals(x[:, 0])
    assert residuals.sum() == pytest.approx(PHReg(times, x[:, :1], events).score(np.array([0.3]))[0])


def test_a_networks_loss_needs_no_other_patient_in_its_batch():
    x, times, events, labels = cohort(step=50)
    encoded = TARGET.training_targets(labels, np.ones(len(x)))
    steps, hazards = nelson_aalen_estimator(events, times)
    exposure = hazards[np.searchsorted(steps, times)]
    assert np.exp(encoded[:, 1]) == pytest.approx(exposure, abs=1e-8)
    for row in range(8):
        logit = torch.tensor(x[row : row + 1, :1], requires_grad=True)
        TARGET.loss(logit, torch.tensor(encoded[row : row + 1]), torch.ones(1, 1)).backward()
        assert logit.grad.item() == pytest.approx(exposure[row] * np.exp(x[row, 0]) - events[row], abs=1e-7)


@pytest.mark.parametrize(
    ("horizon", "message"),
    [
        (5, "only 1 patient had the event by the horizon of 5 days"),
        (2900, "beyond nearly all follow-up: only 0 of 150"),
    ],
)
def test_a_horizon_outside_the_follow_up_is_refused(horizon, message):
    labels = cohort()[3]
    labels[0] = 1
    labels = labels[(np.abs(labels) > 5) | (labels == 1)]
    with pytest.raises(InputError, match=message.replace("150", str(len(labels)))):
        Survival(horizon=horizon, time_unit="days").check_labels(labels.clip(-2800, 2800))


def test_a_horizon_that_few_reach_gets_a_count():
    labels = cohort()[3]
    assert TARGET.check_labels(labels) == []
    (note,) = Survival(horizon=np.sort(np.abs(labels))[-12] - 1e-6).check_labels(labels)
    assert "only 12 of 150 patients were followed to the horizon" in note
