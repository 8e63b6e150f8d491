import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import brier_score_loss

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.refits import refittable_rules
from cvrunner.aggregation.rules import RULES, rules_named
from cvrunner.targets.binary import Binary
from cvrunner.targets.ordinal import Ordinal

PATIENT = np.repeat(np.arange(40), 6)
LABELS = np.arange(40) % 2
TARGET, GRADES = Binary(), Ordinal(("0", "1", "2"))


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
    assert FoldPredictor.fit(blinded).save() == FoldPredictor.fit(fold).save()


def test_the_temperature_sees_each_image_through_the_member_that_did_not_train_on_it():
    fold = fold_of()
    out_of_fold = np.concatenate([fold.logits[m]["strong"][60 * m : 60 * m + 60] for m in range(3)])
    expected = TARGET.calibrate(out_of_fold[None], LABELS[PATIENT][:180], np.ones((1, 180)), affine=False)
    assert FoldPredictor.fit(fold).calibrators["strong"].temperatures == expected.temperatures


def test_members_are_averaged_after_calibration_and_aggregation():
    fold = fold_of(methods=["mean", "mean_logit"])
    fitted = FoldPredictor.fit(fold)
    z = (
        np.array([member["strong"][180:].reshape(10, 6) for member in fold.logits])
        / fitted.calibrators["strong"].temperatures
    )
    expected = expit(z.mean(axis=2)).mean(axis=0)
    assert fitted.predict_held_out(fold)["strong", "mean_logit"][0, :, 0] == pytest.approx(expected)


def test_backbones_are_the_first_listed_or_the_best_inside_the_fold():
    listed, fold = FoldPredictor.fit(fold_of()), fold_of(select=True)
    selected = FoldPredictor.fit(fold)
    assert (listed.primary, listed.secondary) == (["weak"], ["strong"])
    assert (selected.primary, selected.secondary) == (["strong"], ["middling"])
    scores = selected.predict_held_out(fold)
    np.testing.assert_array_equal(scores["secondary", "mean"], scores["middling", "mean"])


def test_a_validation_patient_gets_magnification_weights_fitted_without_its_group():
    fold = fold_of(1, ["magnification_reliability"])
    fitted = FoldPredictor.fit(fold)
    means = (
        expit(fold.logits[0]["strong"][:60] / fitted.calibrators["strong"].temperatures).reshape(10, 2, 3).mean(axis=1)
    )
    skill = [max(0.1, 1 - brier_score_loss(LABELS[2:10], column) / 0.25) for column in means[2:].T]
    expected = np.average(means[0], weights=skill)
    assert fitted.predict_validation(fold)["strong", "magnification_reliability"][0, 0, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("target", "signal", "options"),
    [
        (Binary(), 1, {}),
        (Binary(), 1, {"select": True, "affine": True}),
        (Binary(), 1, {"columns": ["b", "age"], "operating_point": ("sensitivity", 0.8)}),
        (Binary(), 30, {}),
        (Binary(), -1, {}),
        (GRADES, 1, {"select": True}),
        (GRADES, 1, {"columns": ["b", "age"]}),
    ],
)
def test_a_row_of_weights_equals_a_fit_on_that_subset(target, signal, options):
    """The signals of 30 and -1 take the temperature to its bounds."""
    random, everyone = np.random.default_rng(0), np.arange(36)
    patient = random.permutation(np.r_[everyone, random.integers(36, size=90)])
    index, labels = (
        PatientIndex(patient, random.integers(3, size=len(patient)), 36, 3),
        everyone % len(target.classes),
    )
    part = everyone // 8  # the last always trains
    roles = np.array([np.select([part == 0, part == k], ["test", "validation"], "train") for k in (1, 2, 3)])
    shape = 3, 3, len(patient), target.width  # members, replicates, images, width
    logits = {arm: random.normal(signal * (target.encode(labels)[patient] - 0.5), size=shape) for arm in "abc"}
    columns = {name: pd.DataFrame({"age": random.normal(labels)}) for name in options.get("columns", [])}
    rules, kept = refittable_rules(RULES), random.random((3, 36)) > 0.15

    members = [{"a": a, "b": b, "c": c[0]} for a, b, c in zip(*logits.values(), strict=True)]  # c is not refitted
    fold = FoldLogits("cv", target, index, labels, everyone, roles, members, rules, False, 0, weights=kept)
    fold = replace(fold, **options | {"columns": columns, "arms": list(logits | columns)})
    together = FoldPredictor.fit(fold)
    predicted = together.predict_held_out(fold)

    for replicate, row in enumerate(kept):
        own = [{arm: z if arm == "c" else z[replicate] for arm, z in member.items()} for member in members]
        weights = np.ones((2, 36)) if columns else None  # a single regression stops short of its optimum
        subset = replace(fold, logits=own, weights=weights, roles=np.where(row | (part == 0), roles, "unused"))
        alone = FoldPredictor.fit(subset)
        for model, p in alone.predict_held_out(subset).items():
            np.testing.assert_allclose(predicted[model][replicate], p[0], atol=1e-6, err_msg=str(model))
        for model, threshold in alone.thresholds.items():
            assert together.thresholds[model][replicate] == pytest.approx(threshold[0], abs=1e-6)


def test_a_loaded_predictor_predicts_as_the_saved_one_did():
    fold = fold_of(methods=["mean", "hierarchical", "platt", "top_k"], select=True)
    age = pd.DataFrame({"age": np.random.default_rng(0).normal(LABELS)})
    fold = replace(fold, columns={"weak": age}, affine=True, operating_point=("youden", 1))
    saved = FoldPredictor.fit(fold)
    facts, arrays = saved.save()
    loaded = FoldPredictor.load(json.loads(json.dumps(facts)), arrays, list(saved.parameters), TARGET)
    np.testing.assert_equal(loaded.predict_held_out(fold), saved.predict_held_out(fold))
    np.testing.assert_equal(loaded.thresholds, saved.thresholds)
    assert loaded.save() == (facts, arrays)
