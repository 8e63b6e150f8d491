import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.evaluation.predictions import Predictions
from cvrunner.evaluation.refits import REPLICATE, Refits, blocks_of, replicate_scores
from cvrunner.targets.binary import Binary
from tests.evaluation.tables import GRADES, brier_terms, graded_table, predictions_table

M0, M1, M2, M3 = (("net", f"m{index}") for index in range(4))


def without_refitting(data, test, parts, models):
    """`parts` is (repeats, patients)."""
    losses = {each: brier_terms(data, each) for each in models}
    rows = [
        (test, repeat, part, *each, losses[each][repeat, own != part].mean())
        for repeat, own in enumerate(parts)
        for part in np.unique(own)
        for each in models
    ]
    return pd.DataFrame(rows, columns=[*REPLICATE, "brier"])


def test_where_nothing_is_trained_the_jackknives_are_t_tests_over_patients_and_over_folds():
    data = Predictions.of(predictions_table(30, 2, 5, 1, signals=[2, 1, 1, 1]))
    blocks = np.tile(blocks_of(data.groups, 0), (2, 1))
    tables = [
        without_refitting(data, "group jackknife", blocks, [M0, M1]),
        without_refitting(data, "fold jackknife", data.folds, [M0, M1, M2]),
    ]
    refits = Refits.of(pd.concat(tables).sample(frac=1, random_state=0))
    table = comparisons_table(data, [(M1, M0), (M2, M0), (M3, M0)], metrics=["brier"], refits=refits)
    assert table["test"].tolist() == ["group jackknife", "fold jackknife", "doubled"]
    assert table["p_adjusted"].tolist() == pytest.approx(np.minimum(3 * table["p"], 1))

    first, second = (brier_terms(data, each) - brier_terms(data, M0) for each in (M1, M2))
    assert table["p"][0] == pytest.approx(stats.ttest_1samp(first.mean(axis=0), 0).pvalue)
    errors = stats.sem(data.fold_means(second).reshape(2, 5), axis=1)
    assert table["standard_error"][1] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert table["degrees_of_freedom"][1] == 8


def test_a_test_that_some_repeat_lacks_is_not_used():
    data = Predictions.of(predictions_table(30, 2, 5, 1))
    by_fold = without_refitting(data, "fold jackknife", data.folds, [M0, M1]).query("repeat == 0")
    by_block = without_refitting(data, "group jackknife", np.tile(data.groups, (2, 1)), [M0])
    assert Refits.of(pd.concat([by_fold, by_block])).standard_error("fold jackknife", (M1, M0), "brier") is None


def test_blocks_hold_whole_groups_and_are_as_even_as_can_be():
    blocks = blocks_of(np.arange(140) // 2, 0)
    assert (blocks[::2] == blocks[1::2]).all()
    assert sorted(np.bincount(blocks[::2])) == [2] * 20 + [3] * 10


@pytest.mark.parametrize(("table", "target"), [(predictions_table(repeats=1), Binary()), (graded_table(48, 1), GRADES)])
def test_replicates_are_scored_as_the_study_is(table, target):
    data, metrics = Predictions.of(table, target), target.paired_metrics
    p = np.array([data.values(model)[0] for model in (M0, M1)])
    expected = metrics_table(data, 5, 0, metrics).pivot(index="method", columns="metric", values="estimate")
    ours = replicate_scores(metrics, p, data.labels, data.folds[0], target)
    assert ours == pytest.approx(expected[list(metrics)].to_numpy())


@pytest.mark.parametrize(
    ("metric", "pair", "spread", "test", "is_the_jackknifes"),
    [
        ("brier", (M1, M0), 1e-3, "fold jackknife", True),
        ("brier", (M1, M0), 0.5, "fold jackknife", False),
        ("brier", (M1, M0), 0, "doubled", False),
        ("auroc", (M1, M0), 1e-3, "doubled", False),
        ("accuracy", (M1, M0), 1e-3, "doubled", False),
        ("auroc", (("other", "m1"), M0), 1e-3, "fold jackknife", True),
    ],
)
def test_the_fold_jackknife_is_capped_and_gives_way_where_it_is_blind(metric, pair, spread, test, is_the_jackknifes):
    data = Predictions.of(predictions_table(30, 1, 5, 1))
    data.probabilities[pair[0]] = data.probabilities[M1]
    replicates = spread * np.array([[-1, 0, 0, 0, 1]])
    values = {("fold jackknife", pair[0], metric): replicates, ("fold jackknife", M0, metric): 0 * replicates}
    without, row = (
        comparisons_table(data, [pair], metrics=[metric], refits=refits).iloc[0] for refits in (None, Refits(values))
    )
    expected = spread * np.sqrt(4 / 5 * 2) if is_the_jackknifes else without["standard_error"]
    assert (row["test"], row["standard_error"]) == (test, pytest.approx(expected))
