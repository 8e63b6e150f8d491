from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_predictor import fit_aggregators, score_held_out, score_validation
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.rules import RULES, rules_named
from cvrunner.targets.binary import Binary
from cvrunner.targets.calibration import fit_magnification_weights, fit_temperature

PATIENT = np.repeat(np.arange(40), 6)
LABELS = np.arange(40) % 2
TARGET = Binary()


def fold_of(members=3, methods=("mean",), select=False):
    random, block = np.random.default_rng(0), np.arange(40) // 10
    roles = np.array(
        [np.where(block == 3, "test", np.where(block == m, "validation", "train")) for m in range(members)]
    )
    signals = {"weak": 0.2, "strong": 2.0, "middling": 1.0}
    logits = [
        {name: random.normal(signal * (LABELS[PATIENT, None] - 0.5), 1.5) for name, signal in signals.items()}
        for _ in roles
    ]
    design, index = "cv" if members > 1 else "fixed-split", PatientIndex(PATIENT, np.arange(240) % 3, 40, 3)
    return FoldLogits(design, TARGET, index, LABELS, np.arange(40) // 2, roles, logits, rules_named(methods), select, 0)


@pytest.mark.parametrize("members", [1, 3])
def test_nothing_fitted_depends_on_held_out_logits_or_labels(members):
    fold = fold_of(members, [rule.name for rule in RULES], select=True)
    logits = [
        {name: np.where(fold.held_out[PATIENT, None], np.nan, z) for name, z in each.items()} for each in fold.logits
    ]
    blinded = replace(fold, logits=logits, labels=np.where(fold.held_out, 1 - LABELS, LABELS))
    np.testing.assert_equal(vars(fit_aggregators(blinded)), vars(fit_aggregators(fold)))


def test_the_temperature_sees_each_image_through_the_member_that_did_not_train_on_it():
    fold = fold_of()
    out_of_fold = np.concatenate([fold.logits[m]["strong"][60 * m : 60 * m + 60] for m in range(3)])
    assert fit_aggregators(fold).temperatures["strong"] == fit_temperature(out_of_fold, LABELS[PATIENT][:180], TARGET)


def test_members_are_averaged_after_calibration_and_aggregation():
    fold = fold_of(methods=["mean", "mean_logit"])
    fitted = fit_aggregators(fold)
    z = np.array([member["strong"][180:].reshape(10, 6) for member in fold.logits]) / fitted.temperatures["strong"]
    expected = expit(z.mean(axis=2)).mean(axis=0)
    assert score_held_out(fold, fitted)["strong", "mean_logit"][:, 0] == pytest.approx(expected)


def test_backbones_are_the_first_listed_or_the_best_inside_the_fold():
    listed, fold = fit_aggregators(fold_of()), fold_of(select=True)
    selected = fit_aggregators(fold)
    assert (listed.primary, listed.secondary) == ("weak", "strong")
    assert (selected.primary, selected.secondary) == ("strong", "middling")
    scores = score_held_out(fold, selected)
    np.testing.assert_array_equal(scores["secondary", "mean"], scores["middling", "mean"])


def test_a_validation_patient_gets_magnification_weights_fitted_without_its_group():
    fold = fold_of(1, ["magnification_reliability"])
    fitted = fit_aggregators(fold)
    means = expit(fold.logits[0]["strong"][:60] / fitted.temperatures["strong"]).reshape(10, 2, 3).mean(axis=1)
    expected = np.average(means[0], weights=fit_magnification_weights(means[2:, :, None], LABELS[2:10, None]))
    assert score_validation(fold, fitted)["strong", "magnification_reliability"][0, 0] == pytest.approx(expected)
