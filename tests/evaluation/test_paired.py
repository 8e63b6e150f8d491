import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.power import TTestPower

from cvrunner.evaluation.differences import one_error
from cvrunner.evaluation.inference import StandardError, delong
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.evaluation.predictions import Predictions, with_decisions
from cvrunner.targets.binary import Binary
from cvrunner.targets.scores import placements
from tests.evaluation.tables import GRADES, graded_table, predictions_table


def against_m0(*indices):
    return [(("net", f"m{index}"), ("net", "m0")) for index in indices]


def compared(table, metric="brier"):
    return comparisons_table(Predictions.of(table), against_m0(1)).set_index("metric").loc[metric]


def brier_gaps(table):
    losses = table.assign(loss=(table["probability"] - table["label"]) ** 2)
    wide = losses.pivot(index=["repeat", "fold", "patient", "group"], columns="method", values="loss")
    return wide["m1"] - wide["m0"]


@pytest.mark.parametrize("seed", range(6))
def test_both_variances_match_outside_values_and_the_combined_test_adds_them(seed):
    table = predictions_table(59, group_size=3, seed=seed)
    row, gaps = compared(table), brier_gaps(table)
    d = gaps.groupby(["patient", "group"]).mean()
    clusters = {"groups": d.index.get_level_values("group")}
    patients = OLS(d.to_numpy(), np.ones(len(d))).fit(cov_type="cluster", cov_kwds=clusters, use_t=True)
    folds = stats.t(14, d.mean(), gaps.groupby(["repeat", "fold"]).mean().std() * np.sqrt(1 / 15 + 1 / 4))
    assert row["difference"] == pytest.approx(patients.params[0])
    assert row["p_patient"] == pytest.approx(patients.pvalues[0])
    assert row["p_fold"] == pytest.approx(2 * min(folds.cdf(0), folds.sf(0)))
    # Welch's test adds two variances in the same way.
    welch = stats.ttest_ind_from_stats(d.mean(), patients.bse[0] * 20**0.5, 20, 0, folds.args[2] * 30**0.5, 15, False)
    assert row["p"] == row["p_refit"] == pytest.approx(welch.pvalue)
    assert row["high"] == pytest.approx(d.mean() + stats.t(row["degrees_of_freedom"]).ppf(0.975) * d.mean() / welch[0])
    assert row["test"] == "combined t"
    for calibrated, weight in ((against_m0(1)[0], 1), (against_m0(1)[0][:1], 2)):
        own = comparisons_table(Predictions.of(table), against_m0(1), (), ["brier"], calibrated=calibrated)
        assert own["standard_error"][0] ** 2 == pytest.approx(patients.bse[0] ** 2 + weight * folds.args[2] ** 2)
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
    assert table.groupby("family").size().to_dict() == {"exploratory": 3 * 9, "primary": 2 * 9}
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


def test_sensitivity_is_tested_on_the_positive_patients_at_each_models_own_threshold():
    table = predictions_table(60, 1, 1, 1)
    table = with_decisions(table.assign(threshold=np.where(table["method"] == "m0", 0.7, 0.2)), Binary())
    row = comparisons_table(Predictions.of(table), against_m0(1), primary_metric="sensitivity").query("verdict != ''")
    ill = table.query("label == 1").pivot(index="patient", columns="method", values="probability")
    expected = stats.ttest_rel(1.0 * (ill["m1"] >= 0.2), 1.0 * (ill["m0"] >= 0.7))
    assert row[["metric", "verdict", "threshold", "reference_threshold"]].to_numpy().tolist() == [
        ["sensitivity", "better", 0.2, 0.7]
    ]
    assert row[["p", "degrees_of_freedom"]].to_numpy()[0] == pytest.approx([expected.pvalue, expected.df])


def test_kappa_is_tested_by_leaving_out_each_patient():
    data = Predictions.of(graded_table(30, 1, 1, 1), GRADES)
    first, second = (data.decisions(model)[0] for model in against_m0(1)[0])

    def gap(rows):
        kappas = [cohen_kappa_score(data.labels[rows], each[rows], weights="quadratic") for each in (first, second)]
        return kappas[0] - kappas[1]

    row = comparisons_table(data, against_m0(1), metrics=["quadratic_kappa"], primary_metric="quadratic_kappa").iloc[0]
    assert row["difference"] == pytest.approx(gap(np.arange(30)))
    assert row["standard_error"] == pytest.approx(np.sqrt(29 * np.var([gap(np.arange(30) != n) for n in range(30)])))
    assert row["verdict"] == "worse"


def test_models_that_decide_nearly_alike_keep_the_uncertainty_of_one_patient():
    first = predictions_table(signals=[2.0])
    second = first.assign(method="m1")
    second.loc[2, "probability"] = float(second.loc[2, "probability"] < 0.5)
    labels = first.query("repeat == 0")["label"].to_numpy()
    steps = [one_error(Binary().metric(name), labels) for name in ("accuracy", "sensitivity", "balanced_accuracy")]
    assert steps == pytest.approx([1 / 60, 1 / 40, 1 / 20 / 2])
    assert compared(pd.concat([first, second]), "sensitivity")["standard_error"] > 1 / 40


def test_the_pooled_auroc_between_rules_gets_no_verdict_without_the_jackknife():
    table = predictions_table(signals=[-1, 6])
    pairs = [*against_m0(1), (("other", "m1"), ("net", "m0"))]
    data = Predictions.of(pd.concat([table, table.query("method == 'm1'").assign(backbone="other")]))
    pooled, per_fold = (
        comparisons_table(data, pairs, metrics=[name], primary_metric=name) for name in ("auroc", "auroc_per_fold")
    )
    assert (pooled["verdict"].tolist(), per_fold["verdict"].tolist()) == (["no verdict", "better"], ["better"] * 2)
    assert "auroc_per_fold" in pooled["note"][0]


@pytest.mark.parametrize(("repeats", "is_limited"), [(1, True), (3, False)])
def test_a_row_says_when_few_repeats_limit_its_test(repeats, is_limited):
    assert ("repeats" in compared(predictions_table(900, repeats, group_size=1))["note"]) == is_limited


def test_omitted_pairs_widen_no_other_interval():
    data = Predictions.of(predictions_table(signals=[2, 1, 1, 1]))
    alone = comparisons_table(data, against_m0(1), metrics=["brier"])
    table = comparisons_table(data, against_m0(1, 2, 3), metrics=["brier"], omitted=against_m0(2, 3))
    assert table["family"].tolist() == ["all", "omitted", "omitted"]
    assert table["low"][0] == alone["low"][0]
