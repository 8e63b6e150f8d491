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

M0, M1, M2 = (("net", f"m{index}") for index in range(3))


def without_refitting(data, blocks, models):
    losses = {each: brier_terms(data, each) for each in models}
    rows = [
        ("group jackknife", repeat, block, *each, losses[each][repeat, blocks != block].mean())
        for repeat in range(len(data.folds))
        for block in np.unique(blocks)
        for each in models
    ]
    return pd.DataFrame(rows, columns=[*REPLICATE, "brier"])


def test_where_nothing_is_trained_the_jackknife_is_the_t_test_over_patients():
    data = Predictions.of(predictions_table(30, 2, 5, 1, signals=[2, 1, 1]))
    refits = Refits.of(without_refitting(data, blocks_of(data.groups, 0), [M0, M1]).sample(frac=1, random_state=0))
    table = comparisons_table(data, [(M1, M0), (M2, M0)], metrics=["brier"], refits=refits)
    assert table["test"].tolist() == ["group jackknife", "combined t"]
    assert table["p_adjusted"].tolist() == pytest.approx(np.minimum(2 * table["p"], 1))
    gaps = brier_terms(data, M1) - brier_terms(data, M0)
    assert table["p"][0] == pytest.approx(stats.ttest_1samp(gaps.mean(axis=0), 0).pvalue)


def test_a_jackknife_with_an_undefined_replicate_is_not_used():
    data = Predictions.of(predictions_table(30, 2, 5, 1))
    replicates = without_refitting(data, data.groups, [M0, M1])
    assert Refits.of(replicates).standard_error((M1, M0), "brier")
    replicates.loc[0, "brier"] = np.nan
    assert Refits.of(replicates).standard_error((M1, M0), "brier") is None


def test_blocks_hold_whole_groups_and_are_as_even_as_can_be():
    blocks = blocks_of(np.arange(140) // 2, 0)
    assert (blocks[::2] == blocks[1::2]).all()
    assert sorted(np.bincount(blocks[::2])) == [2] * 20 + [3] * 10


@pytest.mark.parametrize(("table", "target"), [(predictions_table(repeats=1), Binary()), (graded_table(48, 1), GRADES)])
def test_replicates_are_scored_as_the_study_is(table, target):
    data, metrics = Predictions.of(table, target), target.paired_metrics
    p = np.array([data.values(model)[0] for model in (M0, M1)])
    expected = metrics_table(data, 5, 0, metrics).pivot(index="method", columns="metric", values="estimate")
    ours = replicate_scores(metrics, p, target.decisions(p), data.labels, data.folds[0], target)
    assert ours == pytest.approx(expected[list(metrics)].to_numpy())
