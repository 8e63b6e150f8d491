"""Nested searches on a real local Ray."""

import shutil

import pandas as pd
import pytest
from PIL import Image

from cvrunner import splits
from cvrunner.cohort.breakhis import read_breakhis
from cvrunner.cohort.synthetic import write_synthetic_cohort
from cvrunner.errors import RunError
from cvrunner.report.build import report_run
from cvrunner.report.stored import read_run
from cvrunner.run_folder import RunFolder
from tests.runs import Transcript, copy_with_other_patients, fit_facts, patients_csv, run_tiny

pytestmark = pytest.mark.usefixtures("local_ray")

RANGES = {"learning_rate": {"loguniform": [1e-4, 3e-2]}, "augmentation_strength": {"uniform": [0, 2]}}
SETTINGS = {"search": {"trials": 4, "grace_epochs": 1, "reduction_factor": 2, **RANGES}, "epochs": 4}


def trials_of(out):
    return read_run(RunFolder(out)).trials


@pytest.fixture(scope="module", autouse=True)
def held_out(cohort):
    """Fixes two folds of three, whatever the labels, and gives the first one's held-out patients."""
    folds = splits.cross_validation(read_breakhis(cohort).patients, ("0", "1"), 3, 1, 2, 0).query("fold < 2")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splits, "cross_validation", lambda *_: folds)
        yield set(folds.query("fold == 0 and role == 'test'")["patient"])


@pytest.fixture(scope="module")
def searched(cohort, tmp_path_factory, local_ray, held_out):
    out = tmp_path_factory.mktemp("searched")
    run_tiny(cohort, out, max_concurrent_fits=1, **SETTINGS)
    return out


def test_each_fold_stops_its_own_weak_trials_and_trains_with_its_winner(searched):
    folder, fits, states = RunFolder(searched), fit_facts(searched), set()
    for fold in folder.record()["folds"]:
        search = folder.search(fold["searches"]["test_resnet"])
        alive = search["trials"]
        # ASHA by hand: at a factor of 2, a trial goes on if it is no worse than the median of those before it.
        for epoch in (1, 2):
            scores = pd.Series([dict(trial["rungs"])[epoch] for trial in alive])
            alive = [
                trial for trial, on in zip(alive, ~(scores > scores.expanding().median().shift()), strict=True) if on
            ]
        assert alive == [trial for trial in search["trials"] if trial["state"] == "finished"]
        best = min(alive, key=lambda trial: trial["rungs"][-1][1])["settings"]
        assert {fits[m["test_resnet"]]["history"][0]["learning_rate"] for m in fold["fits"]} == {best["learning_rate"]}
        states |= {trial["state"] for trial in search["trials"]}
    assert states == {"finished", "stopped"}
    assert [path.name for path in folder.scratch.rglob("*") if path.is_file()] == ["lock"]


def test_held_out_labels_and_pixels_reach_no_trial_and_change_no_decision(
    cohort, searched, held_out, tmp_path, monkeypatch
):
    from cvrunner.cluster.scheduler import Scheduler

    copy_with_other_patients(cohort, held_out, tmp_path / "data")
    start, read = Scheduler._start, set()

    def watched(scheduler, task, work):
        if task.progress.kind == "rung" and "fold 0" in task.progress.title:
            fit = work.args[0]
            read.update(fit.train.rows, fit.stop.rows, fit.scored)
        return start(scheduler, task, work)

    monkeypatch.setattr(Scheduler, "_start", watched)
    run_tiny(tmp_path / "data", tmp_path / "run", max_concurrent_fits=1, **SETTINGS)
    patients = RunFolder(tmp_path / "run").images()["patient"]
    assert set(patients[sorted(read)]) == set(patients) - held_out
    before, after = trials_of(searched), trials_of(tmp_path / "run")
    pd.testing.assert_frame_equal(before.query("fold == 0"), after.query("fold == 0"))
    # The other fold searches on those patients, so there the change must show.
    assert (before.query("fold == 1")["nll"] != after.query("fold == 1")["nll"]).all()


def test_an_interrupted_search_resumes_and_ends_alike_on_more_workers(cohort, searched, tmp_path):
    def interrupt(task):
        if task.state == "done" and task.title.endswith("to epoch 2"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_tiny(cohort, tmp_path, progress=(first := Transcript(interrupt)), **SETTINGS)
    done = {name for name in first.worked("rung") if first.tasks[name].state == "done"}
    assert done and not done & set(run_tiny(cohort, tmp_path, **SETTINGS).worked("rung"))
    pd.testing.assert_frame_equal(trials_of(tmp_path), trials_of(searched))
    assert patients_csv(tmp_path) == patients_csv(searched)


def test_a_stored_winner_stands(cohort, searched, tmp_path):
    folder = RunFolder(shutil.copytree(searched, tmp_path / "run"))
    key = folder.record()["folds"][0]["searches"]["test_resnet"]
    search = folder.search(key)
    folder.save_search(key, search | {"winner": (search["winner"] + 1) % 4})
    again = run_tiny(cohort, folder.path, **SETTINGS)
    assert (again.worked("rung"), len(again.worked("fit"))) == ([], 2)
    assert folder.winner(key) in [fit["searched"] for fit in fit_facts(folder.path).values()]


def test_the_search_finds_a_planted_rate_and_shows_a_failed_trial(tmp_path):
    write_synthetic_cohort(tmp_path / "data", patients=15, images_each=2, size=(60, 40))
    for path in (tmp_path / "data").glob("SOB_M*"):
        Image.open(path).point(lambda value: value // 2).save(path)
    search = {"trials": 3, "grace_epochs": 6, "learning_rate": [1e-9, 3e-3, 1e30]}
    run_tiny(tmp_path / "data", tmp_path / "run", "fixed-split", search=search, epochs=12, schedule="cosine")
    trials = trials_of(tmp_path / "run").set_index("learning_rate")
    assert (trials.index[trials["winner"]].item(), trials.loc[1e30, "state"]) == (3e-3, "failed")

    report_run(RunFolder(tmp_path / "run"))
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
