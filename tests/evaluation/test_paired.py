import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.power import TTestPower

from cvrunner.evaluation.inference import StandardError, delong
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.evaluation.predictions import Predictions
from cvrunner.targets.scores import placements
from tests.evaluation.tables import predictions_table


def against_m0(*indices):
    return [(("net", f"m{index}"), ("net", "m0")) for index in indices]


def compared(table, metric="brier"):
    return comparisons_table(Predictions.of(table), against_m0(1)).set_index("metric").loc[metric]


def brier_gaps(table):
    losses = table.assign(loss=(table["probability"] - table["label"]) ** 2)
    wide = losses.pivot(index=["repeat", "fold", "patient", "group"], columns="method", values="loss")
    return wide["m1"] - wide["m0"]


@pytest.mark.parametrize("seed", range(6))
def test_both_tests_match_outside_values_and_the_more_cautious_counts(seed):
    table = predictions_table(59, group_size=3, seed=seed)
    row, gaps = compared(table), brier_gaps(table)
    d = gaps.groupby(["patient", "group"]).mean()
    clusters = {"groups": d.index.get_level_values("group")}
    patients = OLS(d.to_numpy(), np.ones(len(d))).fit(cov_type="cluster", cov_kwds=clusters, use_t=True)
    folds = stats.t(14, d.mean(), gaps.groupby(["repeat", "fold"]).mean().std() * np.sqrt(1 / 15 + 1 / 4))
    assert row["difference"] == pytest.approx(patients.params[0])
    assert row["p_patient"] == pytest.approx(patients.pvalues[0])
    assert row["p_fold"] == pytest.approx(2 * min(folds.cdf(0), folds.sf(0)))
    half = max(patients.conf_int()[0, 1], folds.ppf(0.975)) - d.mean()
    assert row["high"] == pytest.approx(d.mean() + 2 * half)
    halved_t = 2 * stats.t(19).sf(abs(patients.tvalues[0]) / 2), 2 * folds.sf(d.mean() + abs(d.mean()) / 2)
    assert row["p"] == row["p_refit"] == pytest.approx(max(halved_t))

    same_fit = comparisons_table(Predictions.of(table), against_m0(1), sharing_a_fit=against_m0(1)[0]).iloc[0]
    assert same_fit["p"] == max(row["p_patient"], row["p_fold"])
    assert same_fit["high"] == pytest.approx(d.mean() + half)
    assert (row["better"], row["worse"]) == ((d < 0).sum(), (d > 0).sum())
    assert row["top3_share"] == pytest.approx((d**2).nlargest(3).sum() / (d**2).sum())


def test_without_folds_or_groups_it_is_the_paired_t_test():
    table = predictions_table(25, 1, 1, 1)
    row = compared(table)
    assert np.isnan(row["p_fold"])
    assert row["p"] == pytest.approx(stats.ttest_1samp(brier_gaps(table), 0).pvalue)


def test_the_detectable_difference_has_80_percent_power_at_its_level():
    effect = StandardError(1 / np.sqrt(70), 69).detectable(0.05 / 26)
    assert TTestPower().power(effect, 70, 0.05 / 26) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("first", "second", "variance", "p"),
    [
        ("wfns", "s100b", 0.00146991470882363, 0.0271757822291882),
        ("s100b", "ndka", 0.00266868245717244, 0.164295175223054),
        ("ndka", "wfns", 0.0031908105493913, 0.00514557970691098),
    ],
)
def test_delong_gives_procs_values(real_data, first, second, variance, p):
    asah = pd.read_csv(real_data / "asah.csv")
    labels, everyone = (asah["outcome"] == "Poor").to_numpy(int), np.arange(len(asah))
    assert delong(placements(labels, asah[first].to_numpy()), labels, everyone).error ** 2 == pytest.approx(variance)
    scores = {("net", f"m{n}"): asah[name].to_numpy(float)[None] for n, name in enumerate((first, second))}
    data = Predictions(everyone, labels, everyone, np.zeros((1, len(asah)), int), scores)
    assert comparisons_table(data, against_m0(1), metrics=["auroc"])["p"][0] == pytest.approx(p, rel=1e-9)


def test_copies_of_a_patient_within_its_group_add_no_certainty_about_auroc():
    table = predictions_table(30, 1, 1, 1)
    twins = pd.concat([table, table.assign(patient=table["patient"] + "b")])
    z = stats.norm.isf(compared(table, "auroc")["p"] / 2)
    assert compared(twins, "auroc")["p"] == pytest.approx(2 * stats.t(29).sf(z))


def test_the_clustered_auroc_variance_matches_simulation_when_groups_hold_both_classes():
    random, labels, groups = np.random.default_rng(0), np.tile([0, 0, 1, 1], 40), np.repeat(np.arange(40), 4)
    studies = [
        placements(labels, labels + 2 * random.normal(size=40)[groups] + random.normal(size=160)) for _ in range(1500)
    ]
    claimed = np.mean([delong(each, labels, groups).error ** 2 for each in studies])
    assert claimed == pytest.approx(np.var([each[labels == 1].mean() for each in studies]), rel=0.12)


def test_holm_runs_within_each_metric_and_family():
    data = Predictions.of(predictions_table(signals=[1.5, -2, 1.5, 1.8, 1.7, 8]))
    table = comparisons_table(data, against_m0(1, 2, 3, 4, 5), declared=against_m0(2, 3))
    assert table.groupby("family").size().to_dict() == {"exploratory": 15, "primary": 10}
    for _, rows in table.groupby(["metric", "family"]):
        # Holm by hand: the smallest p times their number, the next times one fewer, and none below the one before.
        rows = rows.sort_values("p")
        by_hand = (rows["p"] * np.arange(len(rows), 0, -1)).cummax().clip(upper=1)
        assert rows["p_holm"].tolist() == pytest.approx(by_hand.tolist())
    verdicts = table.query("metric == 'brier'").set_index("method")["verdict"]
    assert verdicts[["m1", "m4", "m5"]].tolist() == ["worse", "inconclusive", "better"]
    assert not table.query("metric != 'brier'")["verdict"].any()


def test_rounding_is_not_a_difference():
    first = predictions_table(signals=[2.0])
    row = compared(pd.concat([first, first.assign(method="m1", probability=first["probability"] + 1e-15)]))
    assert (row["verdict"], row["p"], row["tied"]) == ("identical", 1, 60)
