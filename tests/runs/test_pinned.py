"""Runs that earlier releases wrote keep their names, resume and predict as they did."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import cvrunner
from cvrunner.runs.ownership import output_store, run_store
from tests.studies import read_table

PINNED = Path(__file__).parents[1] / "stored/e2a1a12"
COMMANDS = {"frozen": cvrunner.cross_validate, "tuned": cvrunner.fixed_split, "searched": cvrunner.fixed_split}
# Another kind of CPU rounds differently, and training carries that on.
TOLERANCE = 2e-3


@pytest.fixture(autouse=True)
def beside_the_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(next(PINNED.glob("frozen/backbones/*")), "start.safetensors")


def repeat_command(name, out):
    return COMMANDS[name](
        PINNED / "cohort", out, config=PINNED / f"{name}.yaml", executor="inline", figures=False, quiet=True
    )


def finished_work(run):
    paths = (path for kind in ("fits", "searches", "folds") for path in Path(run).glob(f"{kind}/*/*"))
    return {path.relative_to(run): (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_new_run_has_the_same_keys_and_probabilities(name):
    run = repeat_command(name, "new")
    then, now = (json.loads((folder / "run.json").read_text()) for folder in (PINNED / name, run.path))
    assert [{key: fold[key] for key in then["folds"][0]} for fold in now["folds"]] == then["folds"]
    assert now["identity"] == then["identity"]
    expected = read_table(PINNED / name / "report/patients.csv")
    pd.testing.assert_frame_equal(read_table("new/report/patients.csv"), expected, atol=TOLERANCE)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_stored_run_resumes_with_nothing_retrained(name):
    before = finished_work(shutil.copytree(PINNED / name, "run"))
    repeat_command(name, "run")
    assert finished_work("run") == before
    for table in ("patients.csv", "metrics.csv"):
        pd.testing.assert_frame_equal(read_table(f"run/report/{table}"), read_table(PINNED / name / "report" / table))


@pytest.mark.parametrize("name", ["frozen", "tuned"])
def test_a_stored_run_predicts_the_same(name):
    cvrunner.predict(PINNED / name, PINNED / "new", f"{name}.csv", quiet=True)
    for file in (f"{name}.csv", f"{name}-images.csv", f"{name}-metrics.csv"):
        pd.testing.assert_frame_equal(read_table(file), read_table(PINNED / "predicted" / file), atol=1e-4)


@pytest.mark.parametrize("name", ["audit", "compared", "dry-run", "predicted", *COMMANDS])
def test_every_file_that_it_wrote_counts_as_cvrunners_own(name):
    store = (output_store if name in ("audit", "compared", "predicted") else run_store)(PINNED / name)
    assert store.owned(store.names()) == store.names() != []


def test_a_run_of_format_2_reports_and_predicts_the_same():
    stored = PINNED.parent / "format-2"
    cvrunner.predict(stored / "run", stored / "new.csv", "predicted.csv", quiet=True)
    pd.testing.assert_frame_equal(read_table("predicted.csv"), read_table(stored / "predicted.csv"), atol=1e-4)
    run = cvrunner.load_run(shutil.copytree(stored / "run", "run"))
    assert len(run.patients) == len(read_table(stored / "run/report/patients.csv"))
    for name, table in (("metrics", run.metrics), ("comparisons", run.comparisons)):
        then = read_table(stored / f"run/report/{name}.csv")[["metric", "low", "high"]]
        pd.testing.assert_frame_equal(table[then.columns], then, atol=1e-6)
