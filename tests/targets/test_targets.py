import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.metrics import log_loss, recall_score, roc_auc_score

from cvrunner.aggregation.image_predictions import ImagePredictions, PatientIndex
from cvrunner.core.errors import InputError
from cvrunner.targets.binary import Binary
from cvrunner.targets.metrics import WeightedMetric
from cvrunner.targets.multiclass import Multiclass
from cvrunner.targets.ordinal import Ordinal

TARGET = Binary(("benign", "malignant"))
LOGITS, LABELS = np.log([[1 / 4], [1], [3], [9]]), np.array([0, 1, 0, 1])
P = np.array([0.2, 0.5, 0.75, 0.9])


def test_a_worked_example():
    p = TARGET.probabilities(LOGITS)
    assert p[:, 0] == pytest.approx(P)
    assert TARGET.decisions(p).tolist() == TARGET.decisions_of_logits(LOGITS).tolist() == [0, 1, 1, 1]
    index = PatientIndex(np.arange(4), np.zeros(4, int), 4, 1)
    images = ImagePredictions(TARGET, index, LOGITS, LOGITS, LOGITS, np.ones((4, 1)))
    assert images.confidence[:, 0] == pytest.approx([0.8, 0.5, 0.75, 0.9])
    assert images.entropy[:, 0] == pytest.approx(entropy([P, 1 - P], base=2))
    assert TARGET.cross_entropy(LOGITS, LABELS).mean() == pytest.approx(log_loss(LABELS, P))
    assert TARGET.concordance(LABELS, p) == roc_auc_score(LABELS, P)


def test_values_come_back_from_their_columns():
    np.testing.assert_array_equal(TARGET.values(pd.DataFrame(TARGET.columns("logit", LOGITS)), "logit"), LOGITS)


SUBTYPES, GRADES = Multiclass(("a", "b", "c")), Ordinal(("a", "b", "c"))
PAIRED = ["brier", "nll", "accuracy", "auroc", "auroc_per_fold", "balanced_accuracy", "macro_f1"]


@pytest.mark.parametrize(
    ("target", "accepted"),
    [
        (TARGET, [*PAIRED, "sensitivity", "specificity"]),
        (SUBTYPES, PAIRED),
        (GRADES, ["rps", "mae", *PAIRED, "quadratic_kappa"]),
    ],
)
def test_verdicts_rest_on_these_metrics_and_no_others(target, accepted):
    assert [target.primary_metric(name) for name in (None, *accepted)] == [accepted[0], *accepted]
    for name in {"", *(metric.name for metric in (*TARGET.metrics, *GRADES.metrics))} - set(accepted):
        with pytest.raises(InputError, match=f"Choose from {', '.join(accepted)}"):
            target.primary_metric(name)


@pytest.mark.parametrize(
    ("target", "name", "reason"),
    [
        (TARGET, "rps", "is a metric of --outcome ordinal, and this outcome is binary"),
        (GRADES, "ece", "is reported, but verdicts cannot rest on it"),
        (GRADES, "brer", "Did you mean 'brier'"),
    ],
)
def test_a_refused_primary_metric_has_its_own_reason(target, name, reason):
    with pytest.raises(InputError, match=reason):
        target.primary_metric(name)


@pytest.mark.parametrize("target", [TARGET, GRADES])
def test_a_weight_counts_as_that_many_copies_of_a_row(target):
    random = np.random.default_rng(0)
    labels = np.arange(40) % len(target.classes)
    p, weights = target.probabilities(random.normal(target.encode(labels))), random.integers(4, size=(3, 40))
    weighted = [metric for metric in target.metrics if isinstance(metric, WeightedMetric)]
    assert len(weighted) >= 7
    for metric in weighted:
        copies = [metric.estimate(labels.repeat(row), p.repeat(row, axis=0)) for row in weights]
        assert metric.score(labels, p, weights.astype(float)) == pytest.approx(copies), metric.name


def test_the_metrics_of_one_class_or_cut_are_scikit_learns():
    labels = np.arange(30) % 3
    p = GRADES.probabilities(np.random.default_rng(0).normal(GRADES.encode(labels)))
    expected = {
        "recall_b": recall_score(labels == 1, p.argmax(axis=1) == 1),
        "auroc_a": roc_auc_score(labels == 0, p[:, 0]),
        "auroc_from_b": roc_auc_score(labels >= 1, 1 - p[:, 0]),
    }
    assert {name: GRADES.metric(name).estimate(labels, p) for name in expected} == pytest.approx(expected)
