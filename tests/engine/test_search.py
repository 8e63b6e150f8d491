"""Nested searches."""

import shutil

import pandas as pd
import pytest
from PIL import Image

from cvrunner.cohort.synthetic import write_synthetic_cohort
from cvrunner.core.errors import RunError
from cvrunner.engine.tasks.fits import FitLauncher
from cvrunner.runs.folder import RunFolder
from tests.studies import (
    OPTUNA,
    SEARCH,
    copy_with_other_patients,
    fit_facts,
    fix_two_folds,
    run_tiny,
    scratch_files,
    trials_of,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def held_out(cohort):
    with pytest.MonkeyPatch.context() as patch:
        yield fix_two_folds(cohort, patch)


@pytest.fixture(scope="module")
def searched(cohort, tmp_path_factory, held_out):
    out = tmp_path_factory.mktemp("searched")
    run_tiny(cohort, out, **SEARCH)
    return out


def test_each_fold_stops_its_own_weak_trials_and_trains_with_its_winner(searched):
    folder, fits, states = RunFolder(searched), fit_facts(searched), set()
    for fold in folder.record().folds:
        search = folder.search(fold.searches["test_resnet"])
        alive = search["trials"]
        # ASHA by hand: at a factor of 2, a trial goes on if it is no worse than the median of those before it.
        for epoch in (1, 2):
            scores = pd.Series([dict(trial["rungs"])[epoch] for trial in alive])
            alive = [
                trial for trial, on in zip(alive, ~(scores > scores.expanding().median().shift()), strict=True) if on
            ]
        assert alive == [trial for trial in search["trials"] if trial["state"] == "finished"]
        best = min(alive, key=lambda trial: trial["rungs"][-1][1])["settings"]
        assert {fits[m["test_resnet"]]["history"][0]["learning_rate"] for m in fold.fits} == {best["learning_rate"]}
        states |= {trial["state"] for trial in search["trials"]}
    assert states == {"finished", "stopped"}
    assert scratch_files(searched) == ["lock"]


@pytest.mark.parametrize("search", [SEARCH, pytest.param(OPTUNA, marks=pytest.mark.slow)], ids=["random", "optuna"])
def test_held_out_labels_and_pixels_reach_no_trial_and_change_no_decision(
    cohort, searched, held_out, tmp_path, monkeypatch, search
):
    if search is OPTUNA:
        # Its proposals follow the trials' ranks, and with more trials a change of those is sure to show.
        search = OPTUNA | {"search": OPTUNA["search"] | {"trials": 8}}
        run_tiny(cohort, searched := tmp_path / "before", **search)
    copy_with_other_patients(cohort, held_out, tmp_path / "data")
    work, read = FitLauncher.work, set()

    def watched(launcher, fit, *arguments):
        sent = work(launcher, fit, *arguments)
        if fit.title.startswith("search") and fit.title.endswith("fold 0"):
            job = sent.job
            read.update(job.train.rows, job.validation.rows, job.scored)
        return sent

    monkeypatch.setattr(FitLauncher, "work", watched)
    run_tiny(tmp_path / "data", tmp_path / "run", **search)
    patients = RunFolder(tmp_path / "run").images()["patient"]
    assert set(patients[sorted(read)]) == set(patients) - held_out
    before, after = trials_of(searched), trials_of(tmp_path / "run")
    pd.testing.assert_frame_equal(before.query("fold == 0"), after.query("fold == 0"))
    # The other fold searches on those patients, so there the change must show.
    assert (before.query("fold == 1")["nll"] != after.query("fold == 1")["nll"]).all()
    proposals_differ = (before["learning_rate"] != after["learning_rate"]).any()
    assert proposals_differ == (search is not SEARCH)


def test_a_stored_winner_stands(cohort, searched, tmp_path):
    folder = RunFolder(shutil.copytree(searched, tmp_path / "run"))
    key = folder.record().folds[0].searches["test_resnet"]
    search = folder.search(key)
    folder.save_search(key, search | {"winner": (search["winner"] + 1) % 4})
    again = run_tiny(cohort, folder.path, **SEARCH)
    assert (again.worked("rung"), len(again.worked("fit"))) == ([], 2)
    assert folder.winner(key) in [fit["searched"] for fit in fit_facts(folder.path).values()]


def test_the_search_finds_a_planted_rate_and_shows_a_failed_trial(tmp_path):
    write_synthetic_cohort(tmp_path / "data", patients=15, images_each=2, size=(60, 40))
    for path in (tmp_path / "data").glob("SOB_M*"):
        Image.open(path).point(lambda value: value // 2).save(path)
    search = {"trials": 3, "grace_epochs": 6, "learning_rate": [1e-9, 3e-3, 1e30]}
    settings = {"search": search, "epochs": 12, "schedule": "cosine", "report": True, "figures": True}
    run_tiny(tmp_path / "data", tmp_path / "run", "fixed-split", **settings)
    trials = trials_of(tmp_path / "run").set_index("learning_rate")
    assert (trials.index[trials["winner"]].item(), trials.loc[1e30, "state"]) == (3e-3, "failed")

    page = (tmp_path / "run/report/report.html").read_text()
    for text in (
        "1 of 3 trials failed",
        "table-winners",
        "figure-trials",
        "a random search of 3 trials",
        "as searched",
    ):
        assert text in page


def test_a_fold_with_no_finished_trial_fails(cohort, tmp_path):
    with pytest.raises(RunError, match=r"No trial finished.* not finite"):
        run_tiny(cohort, tmp_path, "fixed-split", search={"trials": 2, "learning_rate": [1e30, 1e31]})
    assert not fit_facts(tmp_path)


def test_a_frozen_search_chooses_the_probes_c(cohort, tmp_path):
    run_tiny(cohort, tmp_path, frozen=True, search={"trials": 5, "probe_c": [1e-9, 1]})
    trials = trials_of(tmp_path)
    # A probe this strongly shrunk says 0.5 for everyone.
    assert trials.query("probe_c < 1")["nll"].tolist() == pytest.approx([0.6931] * 2, abs=1e-3)
    assert trials.query("winner")["nll"].tolist() == trials.groupby("fold")["nll"].min().tolist()
