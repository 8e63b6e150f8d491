import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cvrunner.targets import batched_linear
from cvrunner.targets.binary import Binary
from cvrunner.targets.linear import balanced_weights, fit_standardised
from cvrunner.targets.multiclass import Multiclass

TARGETS_BY_SIZE = {2: Binary(), 4: Multiclass(tuple("abcd"))}
SHAPES = [(120, 8, 0.01), (120, 8, 10), (40, 300, 0.01), (60, 60, 1)]
# The reference is written with `C`, as the docs define the penalty.
allows_c = pytest.mark.filterwarnings("ignore:'C' was deprecated")


def problem(rows, columns, classes):
    """The last 20 rows are scored. One feature is constant, two are the same, and two rows are the same."""
    random, labels = np.random.default_rng(0), np.arange(rows + 20) % classes
    features = 5 + random.normal(random.normal(size=(classes, columns))[labels] / 2).astype(np.float32)
    features[:, 0], features[:, 1], features[classes] = 0.1, features[:, 2], features[0]
    scaled = StandardScaler().fit(features[:rows].astype(float)).transform(features.astype(float))
    return features, scaled, labels[:rows], random.random((3, rows)) * (random.random((3, rows)) > 0.1)


def probe_logits(features, labels, weights, c, classes):
    rows = len(labels)
    return fit_standardised(TARGETS_BY_SIZE[classes], features[:rows], labels, weights, c).logits(features[rows:])


@allows_c
@pytest.mark.parametrize("classes", TARGETS_BY_SIZE)
@pytest.mark.parametrize(("rows", "columns", "c"), SHAPES)
def test_a_single_fit_stops_where_scikit_learn_does(rows, columns, c, classes):
    features, scaled, labels, weights = problem(rows, columns, classes)
    fitted = LogisticRegression(C=c, max_iter=2000).fit(scaled[:rows], labels, weights[0])
    expected = fitted.decision_function(scaled[rows:]).reshape(1, 20, -1)
    assert probe_logits(features, labels, weights[:1], c, classes) == pytest.approx(expected, abs=1e-7)


@allows_c
@pytest.mark.parametrize("classes", TARGETS_BY_SIZE)
@pytest.mark.parametrize(("rows", "columns", "c"), SHAPES)
@pytest.mark.parametrize(("tolerance", "error"), [(batched_linear.TOLERANCE[4], 0.01), (1e-6, 2e-4)])
def test_each_replicate_reaches_scikit_learns_optimum(rows, columns, c, classes, tolerance, error, monkeypatch):
    monkeypatch.setitem(batched_linear.TOLERANCE, 4, tolerance)
    features, scaled, labels, weights = problem(rows, columns, classes)
    for own, logits in zip(weights, probe_logits(features, labels, weights, c, classes), strict=True):
        fitted = LogisticRegression(C=c, tol=1e-9, max_iter=5000).fit(scaled[:rows], labels, own)
        assert logits == pytest.approx(fitted.decision_function(scaled[rows:]).reshape(20, -1), abs=error)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("replicates", [1, 3])
def test_a_probe_neither_warns_nor_sets_the_penalty_that_scikit_learn_is_removing(replicates, monkeypatch):
    def without_c(**options):
        assert not {"C", "penalty"} & set(options)
        return LogisticRegression(**options)

    monkeypatch.setattr("sklearn.linear_model.LogisticRegression", without_c)
    features, _, labels, weights = problem(120, 8, 2)
    assert np.isfinite(probe_logits(features, labels, weights[:replicates], 0.01, 2)).all()


@pytest.mark.parametrize("classes", TARGETS_BY_SIZE)
def test_a_replicate_that_lacks_classes_is_fitted_as_a_probe_would_be(classes):
    features, scaled, labels, _ = problem(40, 8, classes)
    weights = np.array([labels >= lacking for lacking in range(classes)], float)
    for rows, logits in zip(weights > 0, probe_logits(features, labels, weights, 0.1, classes), strict=True):
        alone = TARGETS_BY_SIZE[classes].fit_linear(scaled[:40][rows], labels[rows], np.ones((1, rows.sum())), 0.1)
        assert logits == pytest.approx(alone.logits(scaled[40:])[0], abs=0.01)


def test_batches_of_replicates_and_of_rows_change_no_logit(monkeypatch):
    features, _, labels, weights = problem(120, 8, 4)
    at_once = probe_logits(features, labels, weights, 1, 4)
    monkeypatch.setattr(batched_linear, "MAX_LOGITS", 1)
    monkeypatch.setattr(batched_linear, "MAX_ROWS", 50)
    assert probe_logits(features, labels, weights, 1, 4) == pytest.approx(at_once, abs=0.01)


def test_balanced_weights_by_hand():
    patients, strata = np.array([7, 7, 3, 5, 5, 5]), np.array([0, 0, 0, 1, 1, 1])
    kept = np.array([patients != 0, patients != 3, patients == 0])
    expected = [[0.75, 0.75, 1.5, 1, 1, 1], [1.25, 1.25, 0, 5 / 6, 5 / 6, 5 / 6], [0] * 6]
    np.testing.assert_allclose(balanced_weights(patients, strata, kept), expected)
    np.testing.assert_allclose(balanced_weights(patients, strata), expected[:1])


@allows_c
@pytest.mark.parametrize("seen", [[0, 1, 2], [0, 2], [1]])
def test_a_regression_leaves_a_class_that_it_never_saw_a_small_probability(seen):
    random = np.random.default_rng(0)
    labels = random.choice(seen, 90)
    values = random.normal(size=(90, 4)) + labels[:, None]
    target = Multiclass(tuple("abc"))
    p = target.probabilities(target.fit_linear(values, labels, np.ones((1, 90)), 0.1).logits(values)[0])
    assert ((np.delete(p, seen, axis=1) > 0) & (np.delete(p, seen, axis=1) < 0.02)).all()
    if len(seen) > 1:
        expected = LogisticRegression(C=0.1).fit(values, labels).predict_proba(values)
        np.testing.assert_allclose(p[:, seen] / p[:, seen].sum(axis=1, keepdims=True), expected)
