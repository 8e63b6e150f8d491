"""The rules and the calibration for several classes, against their two-class forms and outside values."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from cvrunner.aggregation.image_predictions import Fitting, ImagePredictions, Labelled, PatientIndex
from cvrunner.aggregation.rules import RULES, rules_named
from cvrunner.targets.binary import Binary
from cvrunner.targets.calibration import fit_affine, fit_temperature
from cvrunner.targets.interface import Target
from cvrunner.targets.linear import fit_regression
from cvrunner.targets.ordinal import Ordinal

GRADES = Ordinal(("0", "1", "2"))


class TwoBySoftmax(Target):
    """Two classes, through the formulas for several."""

    def __post_init__(self):
        pass


def evidence(logits, patient, target, other=None):
    index = PatientIndex(np.array(patient), np.arange(len(patient)) % 2, max(patient) + 1, 2)
    return ImagePredictions(index, logits, 1.7, np.array([0.3, 0.8]), logits if other is None else other, target)


def scores(rule, e, labels=None):
    known = Labelled(e, labels)
    return rule.apply(e, rule.fit(Fitting(known, known, known, 0)))


@pytest.mark.parametrize("rule", [rule for rule in RULES if isinstance(GRADES, rule.suits)], ids=lambda rule: rule.name)
def test_with_two_classes_each_formula_equals_the_binary_one(rule):
    random = np.random.default_rng(0)
    (own, other), patient, labels = random.normal(0, 2, (2, 60, 1)), np.arange(60) // 5, random.integers(2, size=12)
    binary = evidence(own, patient, Binary(), other)
    spread = {"logit": own * [-0.5, 0.5], "secondary_logit": other * [-0.5, 0.5]}
    general = replace(binary, **spread, target=TwoBySoftmax(("a", "b"), "ordinal"))
    np.testing.assert_allclose(scores(rule, general, labels)[:, 1:], scores(rule, binary, labels), atol=1e-6)


def test_the_rules_of_extremes_by_hand():
    e = evidence(logit(np.array([[0.2], [0.9], [0.4], [0.5], [0.1]])), [0, 1, 0, 0, 0], Binary())
    top, two, any_one = (scores(rule, e)[:, 0] for rule in rules_named(["max", "top_k", "noisy_or"], k=2))
    assert [*top, *two, *any_one] == pytest.approx([0.5, 0.9, 0.45, 0.9, 1 - 0.8 * 0.6 * 0.5 * 0.9, 0.9])


def test_the_highest_grade_by_hand():
    p = np.array([[0.1, 0.8, 0.1], [0.3, 0.2, 0.5], [0.6, 0.3, 0.1]])
    top, two, any_one = (
        scores(rule, evidence(np.log(p), [0, 0, 0], GRADES))[0]
        for rule in rules_named(["max", "top_k", "noisy_or"], k=2)
    )
    highest = np.zeros(3)
    for grades in product(range(3), repeat=3):
        highest[max(grades)] += p[range(3), grades].prod()
    np.testing.assert_allclose([top, two, any_one], [p[1], p[:2].mean(axis=0), highest])


def test_the_softmax_temperature_minimises_scikit_learns_loss():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=500)
    logits = 3 * (np.eye(3)[labels] + random.normal(size=(500, 3)))
    best = minimize_scalar(lambda t: log_loss(labels, softmax(logits / t, axis=1)), bounds=(0.05, 20)).x
    assert fit_temperature(logits, labels, GRADES) == pytest.approx(best, rel=1e-4)


def test_affine_calibration_is_a_weighted_logistic_regression():
    random = np.random.default_rng(0)
    labels, weights = (random.random(4000) < 0.2).astype(int), random.uniform(0.5, 2, 4000)
    logits = (3 * (labels + random.normal(size=4000)))[:, None]
    outside = LogisticRegression(C=np.inf, tol=1e-8).fit(logits, labels, weights)
    temperature, intercept = fit_affine(logits, labels, weights, Binary())
    assert [1 / temperature, *intercept] == pytest.approx([*outside.coef_[0], *outside.intercept_], rel=2e-3)


@pytest.mark.parametrize("seen", [[0, 1, 2], [0, 2], [1]])
def test_a_regression_leaves_a_class_that_it_never_saw_a_small_probability(seen):
    random = np.random.default_rng(0)
    labels = random.choice(seen, 90)
    values = random.normal(size=(90, 4)) + labels[:, None]
    slopes, intercepts = fit_regression(values, labels, None, 0.1, GRADES)
    p = GRADES.probabilities(values @ slopes + intercepts)
    assert ((np.delete(p, seen, axis=1) > 0) & (np.delete(p, seen, axis=1) < 0.02)).all()
    if len(seen) > 1:
        expected = LogisticRegression(C=0.1).fit(values, labels).predict_proba(values)
        np.testing.assert_allclose(p[:, seen] / p[:, seen].sum(axis=1, keepdims=True), expected)
