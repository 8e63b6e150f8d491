from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics as sk
from sklearn.metrics import cohen_kappa_score

from cvrunner.evaluation.differences import difference
from cvrunner.evaluation.image_level import calibration_table, ensemble, image_metrics_table, member_scores
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.evaluation.predictions import Predictions
from cvrunner.targets.binary import Binary
from cvrunner.targets.multiclass import Multiclass
from cvrunner.targets.ordinal import Ordinal
from tests.evaluation.tables import GRADES, graded_table

PAIR = ("net", "m1"), ("net", "m0")
SKLEARN = {
    "accuracy": lambda y, p: sk.accuracy_score(y, p.argmax(1)),
    "balanced_accuracy": lambda y, p: sk.balanced_accuracy_score(y, p.argmax(1)),
    "macro_f1": lambda y, p: sk.f1_score(y, p.argmax(1), average="macro"),
    "auroc": lambda y, p: sk.roc_auc_score(y, p, multi_class="ovr"),
    "brier": lambda y, p: sk.brier_score_loss(y, p, scale_by_half=True),
    "nll": sk.log_loss,
    "quadratic_kappa": lambda y, p: sk.cohen_kappa_score(y, p.argmax(1), weights="quadratic"),
    "mae": lambda y, p: sk.mean_absolute_error(y, p.argmax(1)),
    "rps": lambda y, p: np.mean([sk.brier_score_loss(y <= cut, p[:, : cut + 1].sum(1)) for cut in range(3)]),
    "recall_mild": lambda y, p: sk.recall_score(y == 1, p.argmax(1) == 1),
    "auroc_severe": lambda y, p: sk.roc_auc_score(y == 3, p[:, 3]),
    "auroc_from_moderate": lambda y, p: sk.roc_auc_score(y >= 2, p[:, 2] + p[:, 3]),
}


def metrics_of(table, **options):
    return metrics_table(Predictions.of(table, GRADES), 5, 0, **options).set_index("metric")


def test_estimates_are_scikit_learns_averaged_over_repeats():
    table = graded_table(signals=[1.0])
    ours = metrics_of(table.sample(frac=1, random_state=0))

    def mean_over(keys, score):
        return np.mean([score(rows["label"], GRADES.values(rows, "probability")) for _, rows in table.groupby(keys)])

    for name, score in SKLEARN.items():
        assert ours.loc[name, "estimate"] == pytest.approx(mean_over("repeat", score)), name
    assert ours.loc["auroc_per_fold", "estimate"] == pytest.approx(mean_over(["repeat", "fold"], SKLEARN["auroc"]))
    assert list(ours.index) == [
        *("accuracy", "balanced_accuracy", "macro_f1", "auroc", "auroc_per_fold", "brier", "nll", "ece"),
        *("quadratic_kappa", "mae", "rps", *(f"auroc_from_{name}" for name in GRADES.classes[1:])),
        *(f"{metric}_{name}" for metric in ("recall", "auroc") for name in GRADES.classes),
    ]
    assert ((ours["low"] < ours["estimate"]) & (ours["estimate"] < ours["high"])).all()
    pd.testing.assert_frame_equal(metrics_of(table, metrics=["rps", "auroc"]), ours.loc[["auroc", "rps"]])


def test_the_ranked_probability_score_of_a_worked_example():
    p = np.array([[0.1, 0.2, 0.3, 0.4]])
    assert GRADES.metric("rps").estimate(np.array([1]), p) == pytest.approx((0.1**2 + 0.7**2 + 0.4**2) / 3)


def test_differences_are_those_of_the_metrics_and_grades_are_judged_by_their_ranks():
    data = Predictions.of(graded_table(), GRADES)
    estimates = metrics_table(data, 5, 0).pivot(index="metric", columns="method", values="estimate")
    table = comparisons_table(data, [PAIR]).set_index("metric")
    assert table["difference"].to_dict() == pytest.approx((estimates["m1"] - estimates["m0"])[table.index].to_dict())
    assert table["verdict"][table["verdict"] != ""].to_dict() == {"rps": "worse"}


def test_the_mean_auroc_has_the_spread_and_the_coverage_that_it_claims():
    random, target = np.random.default_rng(0), Multiclass(("a", "b", "c"))
    labels, groups = np.repeat([0, 1, 2], [40, 24, 12]), np.arange(76) // 2
    gaps, metrics = [], []
    for _ in range(300):
        logits = np.eye(3)[labels] + random.normal(size=(2, 38, 3))[:, groups] + random.normal(0, 0.3, (2, 76, 3))
        p = dict(zip(PAIR, softmax(logits, axis=-1)[:, None], strict=True))
        data = Predictions(groups, labels, groups, np.zeros((1, 76), int), p, target)
        gaps.append(difference(data, PAIR, "auroc"))
        metrics.append(metrics_table(replace(data, probabilities={PAIR[0]: p[PAIR[0]]}), 5, 0, ["auroc"]))
    claimed = np.mean([gap.patient_error.error**2 for gap in gaps])
    assert claimed == pytest.approx(np.var([gap.estimate for gap in gaps]), rel=0.2)
    rows = pd.concat(metrics)
    assert 0.93 < ((rows["low"] < rows["estimate"].mean()) & (rows["estimate"].mean() < rows["high"])).mean() < 0.995


def test_a_class_that_nobody_has_is_left_out_and_named():
    table = graded_table().query("label < 3")
    ours = metrics_of(table.query("method == 'm0'"))
    undefined = ours[ours["estimate"].isna()]
    assert set(undefined.index) == {"auroc_from_severe", "recall_severe", "auroc_severe"}
    assert undefined["note"].all()
    assert ours.loc["auroc", "estimate"] == pytest.approx(ours["estimate"][GRADES.column_names("auroc")].mean())
    assert ours.loc["auroc", "note"] == "no patient has 1 of the 4 classes"
    assert comparisons_table(Predictions.of(table, GRADES), [PAIR])["p_adjusted"].notna().all()


@pytest.mark.parametrize("target", [GRADES, Binary()])
def test_a_fold_of_one_class_gives_no_nan(target):
    table = graded_table()
    if target != GRADES:
        table = table.assign(label=table["label"].clip(upper=1), probability=1 - table["probability_none"])
    data = Predictions.of(table.assign(fold=table["fold"].mask(table["patient"] == "p00000", 9)), target)
    assert metrics_table(data, 5, 0)[["estimate", "low", "high"]].notna().all(axis=None)
    assert comparisons_table(data, [PAIR])[["difference", "low", "high", "p_adjusted"]].notna().all(axis=None)
    alone = metrics_table(data.subset(data.patients == "p00000"), 5, 0)
    assert alone["note"][alone["estimate"].isna()].all()


def test_image_tables_are_scikit_learns_and_a_member_may_see_one_class():
    labels = np.resize([0, 1, 2, 3], 40)
    images = pd.DataFrame({"patient": np.arange(40), "label": labels, "magnification": ""})
    logits = np.random.default_rng(0).normal(2 * np.eye(4)[labels])
    p = softmax(logits / 2, axis=1)
    place = {"repeat": 0, "fold": 0, "backbone": "net"}
    rows = pd.DataFrame(place | {"image": np.arange(40), "role": "test", "member": np.where(labels, 1, 0)})
    rows = rows.assign(**GRADES.columns("logit", logits), **GRADES.columns("probability", p))
    scored = ensemble(rows, images, "test", GRADES)
    ours = image_metrics_table(scored, 5, GRADES).iloc[0]
    for name in ("accuracy", "macro_f1", "auroc", "brier", "nll", "quadratic_kappa", "mae"):
        assert ours[name] == pytest.approx(SKLEARN[name](labels, p)), name
    calibration = calibration_table(scored, pd.DataFrame([place]), 5, GRADES)
    assert calibration["nll_before"][0] == pytest.approx(sk.log_loss(labels, softmax(logits, axis=1)))
    members = member_scores(rows.assign(role="validation"), images, GRADES)
    assert members.notna().all(axis=None)
    assert not members["no_better_than_constant"].any()


@pytest.mark.parametrize("classes", [("0", "1", "2", "5"), ("5", "4", "3", "0"), ("0.0", "1.0", "2.0", "5.0")])
def test_numbered_grades_keep_their_distances(classes):
    """They score as they would on the whole scale from 0 to 5, of which nobody has 3 or 4."""
    target, scale = Ordinal(classes), np.array([0, 1, 2, 5])
    data = Predictions.of(graded_table(repeats=1, signals=[0.5], target=target), target)
    p, truth = data.values(PAIR[1])[0], scale[data.labels]
    predicted, at_least = scale[p.argmax(axis=1)], p @ (scale[:, None] >= np.arange(1, 6))
    ours = metrics_table(data, 5, 0, ["quadratic_kappa", "mae", "rps"]).set_index("metric")["estimate"]
    assert ours.to_dict() == pytest.approx(
        {
            "quadratic_kappa": cohen_kappa_score(truth, predicted, labels=range(6), weights="quadratic"),
            "mae": np.abs(truth - predicted).mean(),
            "rps": np.mean((at_least - (truth[:, None] >= np.arange(1, 6))) ** 2),
        }
    )


@pytest.mark.parametrize("classes", [("low", "2", "5"), ("1", "3", "2"), ("1", "2", "inf")])
def test_other_grades_lie_one_step_apart(classes):
    assert Ordinal(classes).grades.tolist() == [0, 1, 2]
