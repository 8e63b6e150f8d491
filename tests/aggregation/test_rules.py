import numpy as np
import pytest
from scipy.special import logit
from scipy.stats import entropy
from sklearn.metrics import brier_score_loss

from cvrunner.aggregation.attention_networks import StudyAttention, features
from cvrunner.aggregation.image_predictions import Fitting, ImagePredictions, Labelled, PatientIndex
from cvrunner.aggregation.rules import RULES

NAMED = {rule.name: rule for rule in RULES}
# One patient: two images at magnification 0, one at 2, none at 1.
P, SECONDARY = np.array([0.9, 0.6, 0.2]), np.array([0.5, 0.5, 0.8])
WORKED = ImagePredictions(
    PatientIndex(np.zeros(3, int), np.array([0, 0, 2]), 1, 3),
    logit(P)[:, None],
    2.0,
    np.array([0.6, 0.9, 0.2]),
    logit(SECONDARY)[:, None],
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
    return Labelled(
        ImagePredictions(PatientIndex(patient, magnification, patients, 4), z, 1.5, random.uniform(0.1, 1, 4), z / 2),
        labels,
    )


@pytest.mark.parametrize("name", NAMED)
def test_a_patients_score_depends_on_neither_image_order_nor_other_patients(name):
    e = sample(2).evidence
    fitted = NAMED[name].fit(Fitting(sample(0), sample(0), sample(1), 0))
    scores = NAMED[name].apply(e, fitted)
    assert ((scores > 0) & (scores < 1)).all()
    for patient in range(5):
        rows = np.random.default_rng(patient).permutation(np.flatnonzero(e.index.patient == patient))
        index = PatientIndex(np.zeros(len(rows), int), e.index.magnification[rows], 1, 4)
        alone = ImagePredictions(index, e.logit[rows], e.temperature, e.magnification_weights, e.secondary_logit[rows])
        assert NAMED[name].apply(alone, fitted) == pytest.approx(scores[[patient]], abs=1e-6)


def test_anchored_attention_learns_where_to_look():
    fitting, fresh = Fitting(sample(0, 80, True), sample(0, 80, True), sample(1, 40, True), 0), sample(2, 200, True)
    fitted = {name: NAMED[name].fit(fitting) for name in ("platt", "attention_anchored")}
    platt, anchored = (brier_score_loss(fresh.labels, NAMED[n].apply(fresh.evidence, fitted[n])[:, 0]) for n in fitted)
    assert anchored < platt / 2
    weights = NAMED["attention_anchored"].attends(fresh.evidence, fitted["attention_anchored"])
    assert weights[fresh.evidence.index.magnification == 0].sum() / 200 > 0.6


def test_anchored_attention_is_platt_when_no_epoch_helps():
    train = sample(0, blind=True)
    fitting = Fitting(train, train, Labelled(train.evidence, 1 - train.labels), 0)
    fitted = {name: NAMED[name].fit(fitting) for name in ("platt", "attention_anchored")}
    assert fitted["attention_anchored"]["kept_epoch"] == 0
    platt, anchored = (NAMED[name].apply(train.evidence, fitted[name]) for name in fitted)
    np.testing.assert_allclose(anchored, platt, rtol=0, atol=1e-13)
