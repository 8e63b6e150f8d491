import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import precision_score, recall_score
from statsmodels.stats.proportion import confint_proportions_2indep

from cvrunner.evaluation.clinical.operating_points import operating_points_table
from cvrunner.evaluation.predictions import Predictions, with_decisions
from cvrunner.targets.binary import Binary
from tests.evaluation.clinical.scored import GRADES, data_of, drawn, ends, table_of


def two_by_two(tp, fn, fp, tn, copies=1):
    """Each patient of the table is a group of that many identical ones."""
    counts = np.array([tp, fn, fp, tn]) * copies
    groups = np.arange(counts.sum()) // copies
    return data_of(np.repeat([1, 1, 0, 0], counts), np.repeat([0.9, 0.1, 0.9, 0.1], counts), groups)


@pytest.mark.parametrize("copies", [1, 3])
def test_a_two_by_two_table_matches_scipy_and_statsmodels_however_many_copies_a_group_holds(copies):
    table = operating_points_table(two_by_two(231, 27, 32, 54, copies), prevalence=0.25)
    shares = {"sensitivity": (231, 258), "specificity": (54, 86), "ppv": (231, 263), "npv": (54, 81)}
    for metric, (hits, trials) in shares.items():
        wilson = binomtest(hits, trials).proportion_ci(method="wilson")
        assert ends(table, metric=metric) == pytest.approx((hits / trials, *wilson))
    for metric, (ill, well) in {"lr_positive": (231, 32), "lr_negative": (27, 54)}.items():
        interval = confint_proportions_2indep(ill, 258, well, 86, "log", "ratio")
        assert ends(table, metric=metric) == pytest.approx((ill / 258 / (well / 86), *interval))

    # Of 1,032 people at that prevalence, 258 are ill and 774 are nine times the table's 86.
    assert ends(table, metric="ppv_at_prevalence")[0] == pytest.approx(231 / (231 + 9 * 32))
    npv, low, high = ends(table, metric="npv_at_prevalence")
    assert npv == pytest.approx(9 * 54 / (9 * 54 + 27))
    assert (high, low) == pytest.approx(1 / (1 + np.array(interval) / 3))


def test_each_patient_is_classified_at_the_threshold_of_its_own_fold_and_repeat():
    labels, p = drawn(40)
    held_out = pd.concat([table_of(labels, p, fold=(np.arange(40) + r) % 2 + 1, repeat=r) for r in (0, 1)])
    thresholds = pd.DataFrame({"repeat": [1, 1, 0, 0], "fold": [2, 1, 2, 1], "threshold": [0.2, 0.4, 0.6, 0.9]})
    rows = held_out.merge(thresholds)
    table = operating_points_table(Predictions.of(with_decisions(rows, Binary())))
    positive = rows["probability"] >= rows["threshold"]
    assert ends(table, metric="sensitivity")[0] == pytest.approx(recall_score(rows["label"], positive))
    assert ends(table, metric="ppv")[0] == pytest.approx(precision_score(rows["label"], positive))
    assert ends(table, metric="threshold") == pytest.approx((0.525, 0.2, 0.9))


def test_each_of_several_classes_is_taken_against_the_rest():
    labels, p = drawn(90, GRADES)
    table = operating_points_table(data_of(labels, p, target=GRADES)).pivot(
        index="class", columns="metric", values="estimate"
    )
    assert table["sensitivity"].tolist() == pytest.approx(recall_score(labels, p.argmax(axis=1), average=None))
    assert table["ppv"].tolist() == pytest.approx(precision_score(labels, p.argmax(axis=1), average=None))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("counts", [(9, 0, 0, 9), (0, 9, 0, 9), (9, 0, 9, 0), (5, 4, 0, 0), (0, 9, 9, 0)])
def test_an_empty_cell_gives_a_finite_interval_or_a_reason(counts):
    table = operating_points_table(two_by_two(*counts), prevalence=0.1).query("metric != 'threshold'")
    known = table.dropna(subset="estimate")
    assert (table.drop(known.index)["note"] != "").all()
    assert np.isfinite(known[["low", "high"]]).all(axis=None)
    assert known.eval("low <= estimate <= high and low < high").all()
