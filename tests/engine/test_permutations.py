"""A permutation test scores the true labels as the run does, and each shuffle as a run on the shuffled cohort would."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, chisquare

import cvrunner
from benchmarks.permutations import simulated_p
from cvrunner.aggregation.permutations import GroupShuffle
from cvrunner.evaluation.permutations import permutation_test
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.outcomes import CONTINUOUS, SMALL, SURVIVAL, outcome_table, with_bags
from tests.studies import Transcript, run_tiny

TABLE = outcome_table(60).assign(grade=lambda table: pd.qcut(table["size"], 3, labels=False))
TARGETS = {"binary": {"label_column": "dead"}, "survival": SURVIVAL, "continuous": CONTINUOUS}
TARGETS["ordinal"] = {"label_column": "grade", "outcome": "ordinal"}


def scores_of(run):
    return read_run(RunFolder(run.path)).permutations


def reported(run, row):
    rows = run.metrics.set_index(["backbone", "method", "metric"])
    return rows.loc[(row.backbone, row.method, row.metric), "estimate"]


def test_p_counts_the_true_labels_ties_and_undefined_scores():
    found = permutation_test(0.7, np.array([0.5, 0.7 - 1e-14, 0.8, np.nan, 0.6, 0.69, 0.1, 0.2, 0.3]))
    assert (found["at_least_as_good"], found["permutations"], found["p"]) == (3, 9, 0.4)


@pytest.mark.parametrize("seed", range(5))
def test_whole_groups_trade_places_within_their_size_and_block(seed):
    random = np.random.default_rng(seed)
    groups = random.permutation(np.repeat(np.arange(30), [7, *random.integers(1, 4, 29)]))
    blocks, sizes = random.integers(0, 2, 30)[groups], np.bincount(groups)[groups]
    shuffle = GroupShuffle(groups, blocks, seed)
    donors = shuffle.donors(1)
    assert shuffle.donors(0).tolist() == sorted(donors) == list(range(len(groups))) != donors.tolist()
    assert (pd.Series(groups[donors]).groupby(groups).nunique() == 1).all()
    assert (blocks[donors] == blocks).all()
    assert (sizes[donors] == sizes).all()
    assert shuffle.groups_unmoved >= 1


def test_every_order_of_the_groups_is_as_likely():
    shuffle = GroupShuffle(np.array([0, 1, 2, 0, 1, 2]), np.zeros(6, int), 0)
    counts = pd.Series([tuple(shuffle.donors(number)) for number in range(1, 301)]).value_counts()
    assert len(counts) == 6
    assert chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(
    "kind", [kind if kind == "binary" else pytest.param(kind, marks=pytest.mark.slow) for kind in TARGETS]
)
def test_a_permutation_scores_as_a_run_on_the_permuted_cohort(tmp_path, kind):
    arms = [
        {"name": "probe", "learner": "probe", "penalty": "auto"},
        {"name": "clinical", "columns": ["marker", "sex"]},
    ]
    arms.append({"name": "both", "learner": "probe", "features": tmp_path / "bags", "columns": ["age"]})
    settings = with_bags(TABLE, tmp_path, each=2) | SMALL | TARGETS[kind] | {"arms": arms, "methods": ["recalibrated"]}
    settings["repeats"] = 1 + (kind != "binary")
    run = cvrunner.cross_validate(out=tmp_path / "a", **settings, permutations=2)

    rows, donors = pd.read_csv(settings["data"]), GroupShuffle(np.arange(60), np.zeros(60, int), 42).donors(2)
    inputs = ["image", "marker", "sex", "age"]
    rows[inputs] = rows[inputs].take((2 * donors[:, None] + [0, 1]).ravel()).set_axis(rows.index)
    rows.to_csv(settings["data"], index=False)
    permuted = cvrunner.cross_validate(out=tmp_path / "b", **settings)
    assert run.tables["permutations"]["method"].tolist() == ["recalibrated", "mean", "recalibrated"]
    for row in run.tables["permutations"].itertuples():
        assert row.estimate == pytest.approx(reported(run, row), abs=1e-6)
        assert scores_of(run)[row.backbone][2] == pytest.approx(reported(permuted, row), abs=1e-4)
        assert row.p == pytest.approx(1 / 3)


@pytest.mark.slow
def test_no_label_moves_between_sites(tmp_path):
    """The column only tells the sites apart, and the label follows the site."""
    table = TABLE.assign(
        code=np.arange(60) % 3, dead=(np.random.default_rng(0).random(60) < 0.1 + 0.4 * (np.arange(60) % 3)) * 1
    )
    run = cvrunner.cross_validate(
        table, tmp_path, **SMALL, label_column="dead", columns="code", leave_one_out="site", permutations=5
    )
    assert np.ptp(scores_of(run)["columns"]) == 0
    assert run.tables["permutations"]["p"].item() == 1


@pytest.mark.slow
def test_it_resumes_and_says_which_arms_it_cannot_test(cohort, tmp_path):
    arms = [
        {"name": name, "backbone": "test_resnet", "frozen": name != "tuned"} for name in ("probe", "tuned", "searched")
    ]
    arms[2]["search"] = {"trials": 2, "probe_c": [0.1, 1]}
    settings = {"backbones": [], "arms": arms, "epochs": 1, "report": True}
    first = run_tiny(cohort, tmp_path, **settings, permutations=21)
    assert len(first.worked("refit")) == 2
    assert any("`permutations` cannot test tuned: each permutation would train" in line for line in first.lines)
    before = scores_of(run := cvrunner.load_run(tmp_path))["probe"]
    assert run.tables["permutations"]["p"].isna().tolist() == [False, True, True]
    page = (tmp_path / "report/report.html").read_text()
    assert "No permutation test was made of searched: its search chose" in page
    assert f"in {np.sum(before[1:] >= before[0] - 1e-9)} of 21 permutations" in page

    assert not run_tiny(cohort, tmp_path, **settings, permutations=21).worked("refit")
    shutil.rmtree(next(tmp_path.glob("refits/r1-*")))
    assert "unfinished" in cvrunner.load_run(tmp_path).tables["permutations"]["note"][0]
    more = run_tiny(cohort, tmp_path, progress=Transcript(), **settings, permutations=23)
    assert (len(more.worked("refit")), len(more.worked("fit"))) == (1, 0)
    assert scores_of(cvrunner.load_run(tmp_path))["probe"][:22].tolist() == before.tolist()


@pytest.mark.slow
def test_ray_and_a_benchmark_score_as_this_process_does(tmp_path):
    arms = [{"name": "probe", "learner": "probe"}, {"name": "clinical", "columns": ["age"]}]
    settings = with_bags(TABLE, tmp_path) | SMALL | {"arms": arms, "permutations": 3, "targets": ["dead", CONTINUOUS]}
    inline, on_ray = (
        cvrunner.cross_validate(out=tmp_path / each, **settings | {"executor": each}) for each in ("inline", "ray")
    )
    for target in inline.targets:
        for row in inline[target].tables["permutations"].itertuples():
            assert scores_of(on_ray[target])[row.backbone] == pytest.approx(
                scores_of(inline[target])[row.backbone], abs=1e-4
            )
            assert row.estimate == pytest.approx(reported(inline[target], row), abs=0.01)


@pytest.mark.slow
def test_p_is_uniform_without_a_signal_and_small_with_one():
    p = np.array([simulated_p(seed) for seed in range(80)])
    for level in (0.05, 0.25, 0.5):
        low, high = binom.interval(0.995, len(p), level)
        assert low <= np.sum(p <= level) <= high
    assert np.median([simulated_p(seed, effect=3) for seed in range(5)]) == 0.05
