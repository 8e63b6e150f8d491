import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cvrunner.targets.batched_linear import refit_probe
from cvrunner.targets.binary import Binary
from cvrunner.targets.linear import fit_regression
from cvrunner.targets.multiclass import Multiclass

TARGETS_BY_SIZE = {2: Binary(), 4: Multiclass(tuple("abcd"))}


def problem(rows, columns, classes):
    """The last 20 rows are scored. One feature is constant, two are the same, and two rows are the same."""
    random, labels = np.random.default_rng(0), np.arange(rows + 20) % classes
    features = 5 + random.normal(random.normal(size=(classes, columns))[labels] / 2).astype(np.float32)
    features[:, 0], features[:, 1], features[classes] = 0.1, features[:, 2], features[0]
    scaled = StandardScaler().fit(features[:rows].astype(float)).transform(features.astype(float))
    return features, scaled, labels[:rows], random.random((3, rows)) * (random.random((3, rows)) > 0.1)


@pytest.mark.parametrize("classes", TARGETS_BY_SIZE)
@pytest.mark.parametrize(("rows", "columns", "c"), [(120, 8, 0.01), (120, 8, 10), (40, 300, 0.01), (60, 60, 1)])
def test_each_weighting_gives_scikit_learns_logits(rows, columns, c, classes):
    features, scaled, labels, weights = problem(rows, columns, classes)
    ours = refit_probe(features[:rows], labels, weights, features[rows:], c, TARGETS_BY_SIZE[classes])
    for own, logits in zip(weights, ours, strict=True):
        fitted = LogisticRegression(C=c, tol=1e-9, max_iter=5000).fit(scaled[:rows], labels, own)
        assert logits == pytest.approx(fitted.decision_function(scaled[rows:]).reshape(20, -1), abs=0.01)


@pytest.mark.parametrize("classes", TARGETS_BY_SIZE)
def test_a_weighting_that_lacks_classes_is_fitted_as_a_probe_would_be(classes):
    features, scaled, labels, _ = problem(40, 8, classes)
    weights = np.array([labels >= lacking for lacking in range(classes)], float)
    ours = refit_probe(features[:40], labels, weights, features[40:], 0.1, TARGETS_BY_SIZE[classes])
    for rows, logits in zip(weights > 0, ours, strict=True):
        slopes, intercepts = fit_regression(scaled[:40][rows], labels[rows], None, 0.1, TARGETS_BY_SIZE[classes])
        assert logits == pytest.approx(scaled[40:] @ slopes + intercepts, abs=0.01)


def test_batches_of_weightings_and_of_rows_change_no_logit(monkeypatch):
    features, _, labels, weights = problem(120, 8, 4)
    arguments = features[:120], labels, weights, features[120:], 1, TARGETS_BY_SIZE[4]
    at_once = refit_probe(*arguments)
    monkeypatch.setattr("cvrunner.targets.batched_linear.MOST_LOGITS", 1)
    monkeypatch.setattr("cvrunner.targets.batched_linear.MOST_ROWS", 50)
    assert refit_probe(*arguments) == pytest.approx(at_once, abs=0.01)
