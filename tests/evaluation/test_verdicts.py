import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from cvrunner.evaluation.inference import Family, StandardError
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.evaluation.predictions import Predictions
from cvrunner.evaluation.verdicts import verdict_of
from tests.evaluation.clinical.scored import table_of
from tests.evaluation.tables import brier_terms, predictions_table

PAIRS = [(("net", f"m{index}"), ("net", "m0")) for index in range(1, 6)]


@pytest.mark.parametrize(("others", "critical"), [(2, 2.38), (5, 2.73)])
def test_max_t_gives_dunnetts_critical_values(others, critical):
    """Of his two-sided table, at 20 degrees of freedom."""
    against_a_control = np.eye(others + 1)[1:] - np.eye(others + 1)[0]
    family = Family([StandardError(1, 20, parts) for parts in against_a_control])
    assert stats.t(20).isf(family.level / 2) == pytest.approx(critical, abs=0.02)


def test_copies_of_a_test_cost_nothing_and_unknown_ones_cost_their_number():
    assert Family([StandardError(1, 20, np.arange(5.0))] * 9).level == pytest.approx(0.05, abs=0.002)
    assert Family(others=9).adjusted(0.002) == pytest.approx(0.018)


@pytest.mark.parametrize("folds", [1, 5])
@pytest.mark.parametrize("metric", ["brier", "auroc"])
def test_the_interval_the_p_value_and_the_verdict_agree(folds, metric):
    rows = predictions_table(90, 1, folds, signals=[1.5, -1, 0.7, 1.4, 2.3, 9])
    data = Predictions.of(rows.assign(backbone=rows["method"]))
    table = comparisons_table(data, [((m, m), ("m0", "m0")) for (_, m), _ in PAIRS], primary_metric=metric)
    assert ((table["p_adjusted"] < 0.05) == (table["low"] * table["high"] > 0)).all()
    judged = table[table["verdict"] != ""]
    assert set(judged["metric"]) == {metric}
    assert judged["verdict"].iloc[[0, 2]].tolist() == ["worse", "inconclusive"]
    assert ((judged["p_adjusted"] < 0.05) == judged["verdict"].isin(["better", "worse"])).all()
    assert set(table["question"]) == {"procedure" if folds > 1 else "fitted models"}


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ((0.001, 0.01), "better"),
        ((-0.01, -0.001), "worse"),
        ((-0.019, 0.019), "equivalent"),
        ((-0.019, 0.021), "non-inferior"),
        ((-0.021, 0.01), "inconclusive"),
        ((np.nan, np.nan), "inconclusive"),
    ],
)
def test_verdicts_with_a_margin(gains, verdict):
    assert verdict_of(*gains, 0.02) == verdict


def test_the_patients_needed_are_those_of_a_paired_t_test():
    data = Predictions.of(predictions_table(80, 1, 1, 1, signals=[2, 2]))
    row = comparisons_table(data, PAIRS[:1], margin=0.01).iloc[0]
    spread = np.std(brier_terms(data, PAIRS[0][0]) - brier_terms(data, PAIRS[0][1]), ddof=1)
    assert row["verdict"] == "inconclusive"
    assert row["patients_needed"] == pytest.approx((2.80 * spread / 0.01) ** 2, rel=0.04)
    assert comparisons_table(data, PAIRS[:1])["patients_needed"].isna().all()


def test_no_interval_and_nothing_detectable_lies_beyond_the_metrics_range():
    table = comparisons_table(Predictions.of(predictions_table(6, 1, 2, signals=[1] * 6)), PAIRS)
    ends = table.query("metric != 'nll'")[["low", "high", "detectable"]]
    assert ends.abs().max().tolist() == [1, 1, 1]


def test_the_range_of_the_patients_needed_holds_the_true_number():
    studies = [Predictions.of(predictions_table(80, 1, 1, 1, [2, 2], seed)) for seed in range(60)]
    spread = np.std([brier_terms(data, PAIRS[0][0]) - brier_terms(data, PAIRS[0][1]) for data in studies])
    rows = pd.concat(comparisons_table(data, PAIRS[:1], (), ["brier"], margin=0.01) for data in studies).dropna(
        subset="patients_needed"
    )
    needed = (2.80 * spread / 0.01) ** 2
    assert ((rows["patients_needed_low"] < needed) & (needed < rows["patients_needed_high"])).mean() > 0.85
    assert (rows["patients_needed_high"] < 4 * rows["patients_needed_low"]).all()


@pytest.mark.parametrize(
    ("reference", "margin", "verdict"),
    [("skilled", 0.02, "inconclusive"), ("noise", 0.02, "inconclusive"), ("twin", 0.002, "equivalent")],
)
def test_a_margin_that_is_wide_beside_the_references_skill_shows_no_equivalence(reference, margin, verdict):
    """With 5 % positive, all the skill of an AUROC of 0.8 is 0.005 of the Brier score."""
    random, labels = np.random.default_rng(0), (np.arange(400) % 20 == 0).astype(int)
    logits = np.log(0.05 / 0.95) + 1.2 * (random.normal(1.2 * labels) - 0.6)
    if reference == "twin":
        logits = np.log(0.05 / 0.95) + 2 * (random.normal(2.0 * labels) - 1)
    models = {"skilled": expit(logits), "noise": np.full(400, 0.05), "twin": expit(random.normal(logits, 0.01))}
    data = Predictions.of(pd.concat(table_of(labels, p).assign(method=name) for name, p in models.items()))
    pair = ("net", "noise" if reference == "skilled" else "skilled"), ("net", reference)
    row = comparisons_table(data, [pair], (), ["brier"], margin=margin).iloc[0]
    assert -margin < row["low"] < 0 < row["high"] < margin
    assert (row["verdict"], "reference's skill" in row["note"]) == (verdict, verdict == "inconclusive")
    assert row["reference_skill"] == pytest.approx(0.05 * 0.95 - np.mean((models[reference] - labels) ** 2))
