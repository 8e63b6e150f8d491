from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import entropy
from sklearn.metrics import brier_score_loss

from cvrunner.aggregation.image_predictions import ImagePredictions, PatientIndex
from cvrunner.aggregation.rules import RULES, rules_named
from cvrunner.aggregation.rules.attention_networks import StudyAttention, features
from cvrunner.aggregation.rules.interface import FittingData, LabelledPredictions
from cvrunner.aggregation.rules.pooling import brier_skill, brier_terms
from cvrunner.aggregation.rules.users_rules import Rule, as_aggregator
from cvrunner.core.errors import TaskError
from cvrunner.targets.binary import Binary
from cvrunner.targets.multiclass import Multiclass
from cvrunner.targets.ordinal import Ordinal

GRADES = Ordinal(("0", "1", "2"))
NAMED = {rule.name: rule for rule in RULES}
# One patient: two images at magnification 0, one at 2, none at 1.
P, SECONDARY = np.array([0.9, 0.6, 0.2]), np.array([0.5, 0.5, 0.8])
WORKED = ImagePredictions(
    Binary(),
    PatientIndex(np.zeros(3, int), np.array([0, 0, 2]), 1, 3),
    logit(P)[:, None],
    2 * logit(P)[:, None],
    logit(SECONDARY)[:, None],
    np.array([[0.6, 0.9, 0.2]]),
)
SURE = 1 - entropy([P, 1 - P], base=2)
BY_HAND = {
    "mean": 1.7 / 3,
    "vote": 2.5 / 4,
    "confidence": (0.81 + 0.36 + 0.16) / 2.3,
    "entropy": SURE @ P / SURE.sum(),
    "magnification_equal": (0.75 + 0.2) / 2,
    "magnification_reliability": (0.6 * 0.75 + 0.2 * 0.2) / 0.8,
    "hierarchical": (0.6 * (SURE[:2] @ P[:2]) / SURE[:2].sum() + 0.2 * 0.2) / 0.8,
    "mean_uncalibrated": (81 / 82 + 9 / 13 + 1 / 17) / 3,
    "mean_logit": 0.6,  # the odds are 9, 1.5 and 0.25, whose geometric mean is 1.5
    "pair_mean": (1.7 + 1.8) / 6,
}


@pytest.mark.parametrize("name", BY_HAND)
def test_a_worked_example(name):
    assert NAMED[name].apply(WORKED, {}).tolist() == [[pytest.approx(BY_HAND[name])]]


def test_the_attention_features_of_a_worked_example():
    assert features(WORKED)[2] == pytest.approx([0.2, 1 - SURE[2], 0.8, 0, 0, 1, 0.275, 0.6])


def test_the_studys_network_has_6978_parameters():
    assert sum(parameter.numel() for parameter in StudyAttention(4).parameters()) == 6978


def sample(seed, patients=40, blind=False):
    """With `blind`, only magnification 0 tells the truth, and the others are loud noise."""
    random, labels = np.random.default_rng(seed), np.arange(patients) % 2
    patient = np.repeat(np.arange(patients), random.integers(4, 12, patients))
    magnification = random.integers(4, size=len(patient))
    z = random.normal(2 * labels[patient] - 1, 1.5)
    if blind:
        z = np.where(magnification == 0, 6 * labels[patient] - 3, random.normal(0, 3, len(z)))
    z = z[:, None]
    index, weights = PatientIndex(patient, magnification, patients, 4), random.uniform(0.1, 1, (1, 4))
    return LabelledPredictions(
        ImagePredictions(Binary(), index, z, 1.5 * z, z / 2, weights), labels, np.ones((1, patients))
    )


def fitting_data(train, validation):
    return FittingData(train, lambda: (train, validation), 0)


@pytest.mark.parametrize("name", NAMED)
def test_a_patients_score_depends_on_neither_image_order_nor_other_patients(name):
    images = sample(2).images
    fitted = NAMED[name].fit(fitting_data(sample(0), sample(1)))
    scores = NAMED[name].apply(images, fitted)
    assert ((scores > 0) & (scores < 1)).all()
    for patient in range(5):
        rows = np.random.default_rng(patient).permutation(np.flatnonzero(images.index.patient == patient))
        index = PatientIndex(np.zeros(len(rows), int), images.index.magnification[rows], 1, 4)
        alone = ImagePredictions(
            images.target,
            index,
            images.logit[rows],
            images.uncalibrated_logit[rows],
            images.secondary_logit[rows],
            images.magnification_weights,
        )
        assert NAMED[name].apply(alone, fitted) == pytest.approx(scores[[patient]], abs=1e-6)


def test_anchored_attention_learns_where_to_look():
    fitting, fresh = fitting_data(sample(0, 80, True), sample(1, 40, True)), sample(2, 200, True)
    fitted = {name: NAMED[name].fit(fitting) for name in ("platt", "attention_anchored")}
    platt, anchored = (brier_score_loss(fresh.labels, NAMED[n].apply(fresh.images, fitted[n])[:, 0]) for n in fitted)
    assert anchored < platt / 2
    weights = NAMED["attention_anchored"].attention(fresh.images, fitted["attention_anchored"])
    assert weights[fresh.images.index.magnification == 0].sum() / 200 > 0.6


def test_anchored_attention_is_platt_when_no_epoch_helps():
    train = sample(0, blind=True)
    fitting = fitting_data(train, replace(train, labels=1 - train.labels))
    fitted = {name: NAMED[name].fit(fitting) for name in ("platt", "attention_anchored")}
    assert fitted["attention_anchored"]["kept_epoch"] == 0
    platt, anchored = (NAMED[name].apply(train.images, fitted[name]) for name in fitted)
    np.testing.assert_allclose(anchored, platt, rtol=0, atol=1e-13)


class TwoBySoftmax(Multiclass):
    """It takes two classes through the formulas for several."""

    def __post_init__(self):
        pass


def predictions(logits, patient, target, other=None):
    index = PatientIndex(np.array(patient), np.arange(len(patient)) % 2, max(patient) + 1, 2)
    return ImagePredictions(
        target, index, logits, 1.7 * logits, logits if other is None else other, np.array([[0.3, 0.8]])
    )


def scores(rule, images, labels=None):
    known = LabelledPredictions(images, labels, np.ones((1, images.index.patients)))
    return rule.apply(images, rule.fit(fitting_data(known, known)))


@pytest.mark.parametrize("rule", [rule for rule in RULES if isinstance(GRADES, rule.suits)], ids=lambda rule: rule.name)
def test_with_two_classes_each_formula_equals_the_binary_one(rule):
    random = np.random.default_rng(0)
    (own, other), patient, labels = random.normal(0, 2, (2, 60, 1)), np.arange(60) // 5, random.integers(2, size=12)
    binary = predictions(own, patient, Binary(), other)
    general = predictions(own * [-0.5, 0.5], patient, TwoBySoftmax(("a", "b")), other * [-0.5, 0.5])
    np.testing.assert_allclose(scores(rule, general, labels)[:, 1:], scores(rule, binary, labels), atol=1e-6)


def test_the_rules_of_extremes_by_hand():
    images = predictions(logit(np.array([[0.2], [0.9], [0.4], [0.5], [0.1]])), [0, 1, 0, 0, 0], Binary())
    top, two, any_one = (scores(rule, images)[:, 0] for rule in rules_named(["max", "top_k", "noisy_or"], k=2))
    assert [*top, *two, *any_one] == pytest.approx([0.5, 0.9, 0.45, 0.9, 1 - 0.8 * 0.6 * 0.5 * 0.9, 0.9])


def test_the_highest_grade_by_hand():
    p = np.array([[0.1, 0.8, 0.1], [0.3, 0.2, 0.5], [0.6, 0.3, 0.1]])
    top, two, any_one = (
        scores(rule, predictions(np.log(p), [0, 0, 0], GRADES))[0]
        for rule in rules_named(["max", "top_k", "noisy_or"], k=2)
    )
    highest = np.zeros(3)
    for grades in product(range(3), repeat=3):
        highest[max(grades)] += p[range(3), grades].prod()
    np.testing.assert_allclose([top, two, any_one], [p[1], p[:2].mean(axis=0), highest])


def test_magnification_weights_are_brier_skill_with_a_floor():
    means = np.array([[0.2, 0.9, np.nan, np.nan], [0.8, 0.1, 0.9, np.nan]])
    weights = brier_skill(brier_terms(means[..., None], np.array([[0], [1]])).sum(axis=0))
    assert weights == pytest.approx([1 - 0.04 / 0.25, 0.1, 0.1, 0.1])


def test_every_rule_but_the_attention_networks_is_refitted():
    assert [rule.name for rule in RULES if not rule.can_be_refitted] == ["attention", "attention_anchored"]


@pytest.mark.parametrize(("score", "wanted"), [(0.5, "3 numbers from 0 to 1"), ([0.5] * 3, "3 numbers that sum to 1")])
def test_a_users_rule_must_give_a_distribution_over_the_classes(score, wanted):
    class Constant(Rule):
        name = "constant"

        def score(self, images, fitted):
            return score

    images = predictions(np.zeros((2, 3)), [0, 0], GRADES)
    with pytest.raises(TaskError, match=wanted):
        as_aggregator(Constant()).apply(replace(images, index=replace(images.index, names=("40", "100"))), {})


def test_recalibrated_finds_the_true_risk_where_each_of_many_images_says_little():
    """The images are independent given the class, so their calibrated logits' evidence adds up."""
    random, labels, patient = np.random.default_rng(0), (np.arange(4000) % 5 == 0).astype(int), np.arange(120_000) // 30
    evidence = 0.3 * (random.normal(0.3 * labels[patient]) - 0.15)
    images = predictions(logit(0.2) + evidence[:, None], patient, Binary(), evidence[:, None])
    known = LabelledPredictions(images, labels, np.ones((1, 4000)))
    truth = expit(logit(0.2) + np.bincount(patient, evidence))
    errors = {
        name: np.abs(NAMED[name].apply(images, NAMED[name].fit(fitting_data(known, known)))[:, 0] - truth).mean()
        for name in ("recalibrated", "platt")
    }
    assert errors["recalibrated"] < 0.02 < 0.04 < errors["platt"]
