"""`search.algorithm: optuna`. test_search.py has its leak test, and test_local_ray.py holds both executors alike."""

import html
import random
import sys
from importlib.metadata import version

import numpy as np
import pytest
from scipy import stats

from cvrunner.config.loading import load_config
from cvrunner.core.errors import InputError, TaskError
from tests.engine.scripted_search import SPACE, run_scripted
from tests.studies import OPTUNA, run_tiny, trials_of

SEARCH = SPACE | {"algorithm": "optuna", "grace_epochs": 1}


def bowl(_, settings, epoch):
    """The least loss is at a rate of 1e-4, a decay of 1e-4 and a strength of 1."""
    rate, decay, strength = settings.values()
    return float((np.log10(rate) + 4) ** 2 + (strength - 1) ** 2 + 0.1 * (decay != 1e-4) + 1 / epoch)


def settings_of(stored):
    return [trial["settings"] for trial in stored["trials"]]


def test_of_the_default_eight_trials_four_are_the_random_searchs_and_four_follow_the_scores(tmp_path):
    drawn = settings_of(run_scripted(tmp_path / "random", bowl, SEARCH | {"algorithm": "random"})[0])
    proposed = settings_of(run_scripted(tmp_path / "bowl", bowl, SEARCH)[0])
    opposite = settings_of(run_scripted(tmp_path / "hill", lambda *trial: -bowl(*trial), SEARCH)[0])
    assert drawn[:4] == proposed[:4] == opposite[:4]
    assert not any(each in drawn for each in proposed[4:])
    assert proposed[4:6] != opposite[4:6] and proposed[6:] != opposite[6:]


def test_every_trial_is_in_one_batch_and_optuna_proposes_at_least_half():
    search = load_config(search=SEARCH).search
    for trials in range(4, 101):
        startup, *proposed = search.batches(trials)
        assert [trial for batch in (startup, *proposed) for trial in batch] == list(range(trials))
        assert 2 <= len(startup) <= min(trials / 2, 10)


def test_the_order_in_which_trials_end_changes_nothing_and_the_seed_does(tmp_path):
    def loss(trial, settings, epoch):
        if trial == 1:
            raise TaskError("It diverged.")
        return bowl(trial, settings, epoch)

    runs = [run_scripted(tmp_path / str(n), loss, SEARCH, pick=random.Random(n).choice) for n in range(3)]
    assert len({tuple(order) for _, order in runs}) == 3
    assert runs[0][0] == runs[1][0] == runs[2][0] != run_scripted(tmp_path / "seed", loss, SEARCH, seed=1)[0]


def test_a_search_resumes_to_the_same_result_and_repeats_nothing(tmp_path):
    unbroken, everything = run_scripted(tmp_path / "unbroken", bowl, SEARCH)
    stored, trained = None, []
    while not stored:
        stored, more = run_scripted(tmp_path / "broken", bowl, SEARCH, stop_after=1)
        trained += more
    assert (stored, sorted(trained)) == (unbroken, sorted(everything))


def test_a_score_keeps_its_settings_when_an_earlier_failure_is_made_good(tmp_path):
    def first_fails(trial, settings, epoch):
        if trial == 0:
            raise TaskError("Its node was lost.")
        return bowl(trial, settings, epoch)

    _, trained = run_scripted(tmp_path / "broken", first_fails, SEARCH, epochs=1, stop_after=6)
    stored, _ = run_scripted(tmp_path / "broken", bowl, SEARCH, epochs=1)
    assert (5, 1) in trained
    assert settings_of(stored)[4] != settings_of(run_scripted(tmp_path / "unbroken", bowl, SEARCH, epochs=1)[0])[4]
    assert all(trial["rungs"] == [[1, bowl(0, trial["settings"], 1)]] for trial in stored["trials"])


@pytest.mark.parametrize("choices", [1, 3, 8])
def test_no_choice_is_tried_twice(tmp_path, choices):
    search = {"algorithm": "optuna", "learning_rate": (rates := list(range(1, choices + 1)))}
    stored, _ = run_scripted(tmp_path, lambda _, settings, epoch: settings["learning_rate"], search, epochs=1)
    assert sorted(each["learning_rate"] for each in settings_of(stored)) == rates


@pytest.mark.slow
@pytest.mark.parametrize(("trials", "is_better"), [(8, False), (30, True)])
def test_it_beats_a_random_search_only_with_enough_trials(tmp_path, trials, is_better):
    def best(algorithm, seed):
        search = SEARCH | {"algorithm": algorithm, "trials": trials}
        stored, _ = run_scripted(tmp_path / f"{algorithm}-{seed}", bowl, search, seed)
        return stored["trials"][stored["winner"]]["rungs"][-1][1]

    gains = np.array([best("random", seed) - best("optuna", seed) for seed in range(40)])
    print(f"With {trials} trials, Optuna is better for {(gains > 0).sum()} seeds and worse for {(gains < 0).sum()}.")
    sign_test = stats.binomtest((gains > 0).sum(), np.count_nonzero(gains), alternative="greater")
    assert (sign_test.pvalue < 0.01) == is_better


@pytest.mark.slow
def test_it_turns_away_from_settings_that_fail(tmp_path):
    def loss(_, settings, epoch):
        if settings["learning_rate"] > 1e-4:  # 60 % of the range
            raise TaskError("It diverged.")
        return -settings["learning_rate"]

    search = {"algorithm": "optuna", "trials": 30, "learning_rate": SPACE["learning_rate"]}
    searches = [run_scripted(tmp_path / str(seed), loss, search, seed, epochs=1)[0] for seed in range(5)]
    failed = [trial["state"] == "failed" for stored in searches for trial in stored["trials"][10:]]
    assert stats.binomtest(sum(failed), len(failed), 0.6, alternative="less").pvalue < 0.01


def test_too_few_trials_are_refused():
    with pytest.raises(InputError, match="optuna needs 4 trials or more"):
        load_config(search=SEARCH | {"algorithm": " Optuna", "trials": 3})


@pytest.mark.parametrize(("missing", "message"), [("optuna", r"pip install '\.\[optuna\]'"), ("ray", "needs Ray Tune")])
def test_a_missing_library_is_named_before_any_work(cohort, tmp_path, monkeypatch, missing, message):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(InputError, match=message):
        run_tiny(cohort, tmp_path / "run", **OPTUNA)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_folder_that_changes_its_algorithm_searches_again_and_says_how(cohort, tmp_path):
    search = {"probe_c": {"loguniform": [1e-4, 1]}}
    run_tiny(cohort, tmp_path, "fixed-split", frozen=True, search=search)
    drawn = trials_of(tmp_path)["probe_c"]
    run_tiny(cohort, tmp_path, "fixed-split", frozen=True, search=search | {"algorithm": "optuna"}, report=True)
    assert (trials_of(tmp_path)["probe_c"] == drawn).tolist() == [True] * 4 + [False] * 4
    page = html.unescape((tmp_path / "report/report.html").read_text())
    assert "The first 4 trials were drawn at random." in page
    assert f"of Optuna {version('optuna')} proposed the other 4, up to 2 at a time" in page
    assert "random search" not in page
