import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import ttest_rel
from sklearn.metrics import brier_score_loss, roc_auc_score
from statsmodels.stats.multitest import multipletests

from cvrunner.evaluation.leaderboard import TargetScores, leaderboard_table, skill_table
from cvrunner.evaluation.predictions import Predictions
from cvrunner.targets.binary import Binary


def predictions(random, signals, patients=200, folds=1):
    labels = 1 * (random.random(patients) < 0.4)
    p = {
        (f"arm{n}", "mean"): expit(s * (2 * labels - 1 + random.normal(0, 2, (1, patients))) - 0.4)
        for n, s in enumerate(signals)
    }
    ids = pd.DataFrame({"patient": np.arange(patients).astype(str)})
    return Predictions(ids, labels, np.arange(patients), np.arange(patients)[None] % folds, p)


def scores_of(data, metric="brier", prefix=""):
    metrics = Binary().metric(metric), Binary().metric("auroc_per_fold" if data.fold_count > 1 else "auroc")
    return TargetScores.of(data, prefix + data.patients.astype(object), list(data.probabilities), metrics, ())


def test_skill_and_discrimination_are_the_means_of_scikit_learns():
    random = np.random.default_rng(0)
    each = [predictions(random, [0.5, 3], patients, folds=4) for patients in (120, 202)]
    row = leaderboard_table(list(map(scores_of, each)), 0).set_index("backbone").loc["arm0"]
    skills, aurocs = [], []
    for data in each:
        labels, (p,) = data.labels, data.probabilities["arm0", "mean"]
        skills.append(1 - brier_score_loss(labels, p) / labels.var())
        aurocs.append(np.mean([roc_auc_score(labels[fold::4], p[fold::4]) for fold in range(4)]))
    assert [row["skill"], row["discrimination"]] == pytest.approx([np.mean(skills), np.mean(aurocs)])
    gini = leaderboard_table([scores_of(each[1], "auroc_per_fold")], 0).set_index("backbone")["skill"]["arm0"]
    assert gini == pytest.approx(2 * aurocs[1] - 1)


def test_targets_that_share_their_patients_count_them_once():
    data = predictions(np.random.default_rng(0), [0.5, 0.5])

    def width(*prefixes):
        table = leaderboard_table([scores_of(data, prefix=each) for each in prefixes], 0)
        return table["high"][0] - table["low"][0]

    assert width("", "", "", "") == pytest.approx(width(""))
    assert width(*"abcd") == pytest.approx(width("") / 2, rel=0.01)


def test_ranks_part_only_the_arms_that_differ():
    table = leaderboard_table([scores_of(predictions(np.random.default_rng(1), [0, 0.5, -0.5, 0.5], 2000, 5))], 0)
    assert table["backbone"][2:].tolist() == ["arm0", "arm2"]
    assert table[["rank", "rank_low", "rank_high"]].to_numpy().tolist() == [[1, 1, 2], [2, 1, 2], [3, 3, 3], [4, 4, 4]]
    assert table["tied_with_best"].tolist() == [True, True, False, False]


def test_the_correction_is_tsamardinos_bootstrap():
    random = np.random.default_rng(2)
    data = predictions(random, [0.5] * 8, 80)
    errors, found = np.array([(p[0] - data.labels) ** 2 for p in data.probabilities.values()]), []
    for _ in range(5000):
        drawn = random.integers(80, size=80)
        found.append(np.delete(errors[errors[:, drawn].mean(axis=1).argmin()], drawn).mean())
    best = leaderboard_table([scores_of(data)], 0).iloc[0]
    assert best["corrected_score"] == pytest.approx(np.mean(found), abs=0.002)
    assert best["corrected_score"] > best["score"] + 0.015


def test_an_arm_that_always_wins_needs_no_correction():
    best = leaderboard_table([scores_of(predictions(np.random.default_rng(0), [0.5, -2]))], 0).iloc[0]
    assert best["corrected_skill"] == pytest.approx(best["skill"])
    assert best["corrected_skill_low"] <= best["low"] + 1e-12


def test_the_cells_have_paired_tests_and_benjamini_and_hochbergs_q():
    random = np.random.default_rng(3)
    each = {name: predictions(random, [0.5, 0.45, 0.2], 1000) for name in "abc"}
    table = skill_table({name: scores_of(data) for name, data in each.items()})
    first, second = ((each["a"].probabilities[arm, "mean"][0] - each["a"].labels) ** 2 for arm in ("arm0", "arm1"))
    assert table["p_difference"][1] == pytest.approx(ttest_rel(first, second).pvalue, rel=0.02)
    for p, q in (("p", "q"), ("p_difference", "q_difference")):
        assert table[q].dropna().to_numpy() == pytest.approx(multipletests(table[p].dropna(), method="fdr_bh")[1])
