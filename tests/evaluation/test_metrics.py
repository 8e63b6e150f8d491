import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, balanced_accuracy_score, brier_score_loss, log_loss

from cvrunner.evaluation.inference import auroc_interval, bootstrap_weights, fold_auroc_interval
from cvrunner.evaluation.metrics import metrics_table, no_skill_table
from cvrunner.evaluation.predictions import Predictions
from cvrunner.targets.scores import average_precision, calibration_error
from tests.evaluation.clinical.scored import BINARY, GRADES, data_of, drawn
from tests.evaluation.tables import predictions_table

SKLEARN = {
    "accuracy": lambda y, p: sk.accuracy_score(y, p >= 0.5),
    "balanced_accuracy": lambda y, p: sk.balanced_accuracy_score(y, p >= 0.5),
    "macro_f1": lambda y, p: sk.f1_score(y, p >= 0.5, average="macro"),
    "sensitivity": lambda y, p: sk.recall_score(y, p >= 0.5),
    "specificity": lambda y, p: sk.recall_score(y, p >= 0.5, pos_label=0),
    "auroc": sk.roc_auc_score,
    "auprc": sk.average_precision_score,
    "brier": sk.brier_score_loss,
    "nll": sk.log_loss,
}


def metrics_of(table):
    return metrics_table(Predictions.of(table), 5, 0).set_index("metric")


def test_estimates_are_scikit_learns_averaged_over_repeats():
    table = predictions_table(signals=[1.5])
    ours = metrics_of(table.sample(frac=1, random_state=0))
    for name, score in SKLEARN.items():
        expected = np.mean([score(rows["label"], rows["probability"]) for _, rows in table.groupby("repeat")])
        assert ours.loc[name, "estimate"] == pytest.approx(expected), name
    folds = [sk.roc_auc_score(rows["label"], rows["probability"]) for _, rows in table.groupby(["repeat", "fold"])]
    assert ours.loc["auroc_per_fold", "estimate"] == pytest.approx(np.mean(folds))
    assert ((ours["low"] < ours["estimate"]) & (ours["estimate"] < ours["high"])).all()


def test_calibration_error_of_a_worked_example():
    p, labels = np.array([0.1, 0.1, 0.7, 1.0]), np.array([0, 1, 1, 1])
    assert calibration_error(p, labels, 5, np.ones((1, 4))) == pytest.approx([0.5 * 0.4 + 0.25 * 0.3])


def test_wilson_intervals_count_groups_and_not_patients_or_repeats():
    table = predictions_table(30, 1, group_size=1, signals=[1.0])
    twins = table.loc[table.index.repeat(2)].assign(patient=np.arange(60))
    positives = table.query("label == 1")
    expected = stats.binomtest((positives["probability"] >= 0.5).sum(), len(positives)).proportion_ci(method="wilson")
    assert metrics_of(twins).loc["sensitivity", ["low", "high"]].tolist() == pytest.approx(list(expected))


def test_without_folds_the_brier_interval_is_students():
    table = predictions_table(30, 1, 1, 1, [1.0])
    expected = stats.ttest_1samp((table["probability"] - table["label"]) ** 2, 0).confidence_interval()
    assert metrics_of(table).loc["brier", ["low", "high"]].tolist() == pytest.approx(list(expected))


def test_the_bootstrap_interval_is_scipys_within_sampling_error():
    table = predictions_table(150, 1, 1, 1, [1.0])
    correct = [((rows["probability"] >= 0.5) == label).to_numpy(float) for label, rows in table.groupby("label")]
    expected = stats.bootstrap(
        correct, lambda a, b, axis: (a.mean(axis) + b.mean(axis)) / 2, method="percentile", rng=0
    )
    ours = metrics_of(table).loc["balanced_accuracy", ["low", "high"]].tolist()
    assert ours == pytest.approx(list(expected.confidence_interval), abs=0.011)


def test_the_bootstrap_draws_whole_groups_within_class():
    data = Predictions.of(predictions_table())
    weights, p = bootstrap_weights(data.labels, data.groups, 20, 0), data.probabilities["net", "m0"][0]
    np.testing.assert_array_equal(weights[::2], weights[1::2])
    assert (weights[data.labels == 0].sum(axis=0) == 20).all()
    expected = [sk.average_precision_score(data.labels, p, sample_weight=column) for column in weights.T]
    assert average_precision(p, data.labels, weights.T) == pytest.approx(expected)


@pytest.mark.parametrize("auroc", [0, 0.3, 0.5, 0.96, 1])
def test_the_auroc_interval_holds_every_value_that_the_score_test_accepts(auroc):
    t, s = np.linspace(0, 1, 100_001), (16 + 54) / 2 - 1
    bound = stats.norm.ppf(0.975) ** 2 * t * (1 - t) * (1 + s * (1 - t) / (2 - t) + s * t / (1 + t)) / (16 * 54)
    accepted = t[(t - auroc) ** 2 <= bound]
    assert auroc_interval(auroc, 16, 54) == pytest.approx((accepted.min(), accepted.max()), abs=2e-5)


@pytest.mark.parametrize("folds", [1, 5])
def test_the_auroc_interval_covers_near_one(folds):
    random, truth = np.random.default_rng(0), 0.96
    negatives = random.normal(size=(1000, folds, 25 // folds, 1))
    positives = random.normal(np.sqrt(2) * stats.norm.ppf(truth), size=(1000, folds, 1, 55 // folds))
    sizes, means = np.tile([25 // folds, 55 // folds], (folds, 1)), (positives > negatives).mean(axis=(1, 2, 3))
    intervals = np.array([fold_auroc_interval(mean, sizes, 1, folds) for mean in means])
    assert 0.94 < np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) < 0.995


@pytest.mark.parametrize("distance", [0, 1.9])
def test_the_interval_of_the_auroc_per_fold_covers_though_the_folds_train_each_other(distance):
    """The learner is the difference of the classes' means, whose true AUROC has a closed form."""
    random, labels, covered = np.random.default_rng(0), (np.arange(40) < 15).astype(int), []
    for _ in range(400):
        x = random.normal(size=(40, 64)) + labels[:, None] * distance / 8
        folds = np.array([np.argsort(np.argsort(labels + random.random(40))) % 5 for _ in range(3)])
        aurocs, truths = [], []
        for held_out in (repeat == fold for repeat in folds for fold in range(5)):
            w = x[~held_out & (labels == 1)].mean(axis=0) - x[~held_out & (labels == 0)].mean(axis=0)
            aurocs.append(np.mean((x[held_out & (labels == 1)] @ w)[:, None] > x[held_out & (labels == 0)] @ w))
            truths.append(distance / 8 * w.sum() / np.linalg.norm(w) / 2**0.5)
        low, high = fold_auroc_interval(np.mean(aurocs), np.tile([5, 3], (15, 1)), 3, 5)
        covered.append(low <= stats.norm.cdf(truths).mean() <= high)
    assert 0.93 <= np.mean(covered) <= 0.98


def test_an_undefined_metric_has_its_reason():
    ours = metrics_of(predictions_table(signals=[1.0]).assign(label=1, probability=0.5))
    undefined = ours[ours["estimate"].isna()]["note"]
    assert set(ours.index) - set(undefined.index) == {"accuracy", "sensitivity", "brier", "nll"}
    assert undefined["ece"] == "one bin holds every patient"
    assert undefined["specificity"] == "no negative patient"
    assert undefined.all()


@pytest.mark.parametrize("target", [BINARY, GRADES])
def test_no_skill_is_scikit_learns_dummy(target):
    labels, p = drawn(70, target)
    dummy = DummyClassifier().fit(labels, labels)
    shares, decisions = dummy.predict_proba(labels), dummy.predict(labels)
    expected = {
        "brier": brier_score_loss(labels, shares, scale_by_half=True),
        "nll": log_loss(labels, shares),
        "accuracy": accuracy_score(labels, decisions),
        "balanced_accuracy": balanced_accuracy_score(labels, decisions),
    }
    if target == GRADES:
        expected["rps"] = np.mean([np.var(labels >= cut) for cut in (1, 2)])
    table = no_skill_table(data_of(labels, p, target=target)).set_index("metric")
    assert table["estimate"][list(expected)].to_dict() == pytest.approx(expected)
