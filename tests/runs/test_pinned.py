"""Runs that earlier releases wrote keep their names, resume and predict as they did.

These tests use only the public API and the run folder's files, so that no change to the modules can weaken them.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import cvrunner
from tests.stored_tables import ROW_KEYS, assert_same_table, read_table

PINNED = Path(__file__).parents[1] / "stored/e2a1a12"
COMMANDS = {"frozen": cvrunner.cross_validate, "tuned": cvrunner.fixed_split, "searched": cvrunner.fixed_split}
WORK = "fits", "searches", "folds", "refits"
# Another kind of CPU rounds differently, and training carries that on.
TOLERANCE = 2e-3

FORMAT_2 = PINNED.parent / "1c1b4aa"
# For each run of format 2: its command, and the config keys that `predict` needs to read `new.csv`.
FORMAT_2_RUNS = {
    "binary": (cvrunner.cross_validate, {}),
    "multiclass": (cvrunner.cross_validate, {"label_column": "subtype"}),
    "ordinal": (cvrunner.cross_validate, {"label_column": "grade"}),
    "bags": (cvrunner.fixed_split, {"image_column": "slide"}),
}


@pytest.fixture(autouse=True)
def beside_the_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(next(PINNED.glob("frozen/backbones/*")), "start.safetensors")


def repeat_command(name, out):
    return COMMANDS[name](
        PINNED / "cohort", out, config=PINNED / f"{name}.yaml", executor="inline", figures=False, quiet=True
    )


def finished_work(run):
    paths = (path for kind in WORK for path in Path(run).glob(f"{kind}/*/*"))
    return {path.relative_to(run): (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_run_that_began_in_format_1_gets_the_same_keys_and_probabilities(name):
    """Only run.json is left of it, so everything is trained again."""
    Path("new").mkdir()
    shutil.copy(PINNED / name / "run.json", "new")
    run = repeat_command(name, "new")
    then, now = (json.loads((folder / "run.json").read_text()) for folder in (PINNED / name, run.path))
    assert [{key: fold[key] for key in then["folds"][0]} for fold in now["folds"]] == then["folds"]
    assert (now["identity"], now["format_version"], now["begun_in_format"]) == (then["identity"], 3, 1)
    assert_same_table("new/report/patients.csv", PINNED / name / "report/patients.csv", TOLERANCE)


def test_a_new_frozen_run_has_the_probabilities_of_format_1():
    """A probe draws no random numbers, so today's seeds change nothing."""
    repeat_command("frozen", "new")
    assert_same_table("new/report/patients.csv", PINNED / "frozen/report/patients.csv", TOLERANCE)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_stored_run_resumes_with_nothing_retrained(name):
    before = finished_work(shutil.copytree(PINNED / name, "run"))
    repeat_command(name, "run")
    assert finished_work("run") == before
    for table in ("patients.csv", "metrics.csv"):
        assert_same_table(f"run/report/{table}", PINNED / name / "report" / table, atol=1e-8)


@pytest.mark.parametrize("name", ["frozen", "tuned"])
def test_a_stored_run_predicts_the_same(name):
    cvrunner.predict(PINNED / name, PINNED / "new", f"{name}.csv", quiet=True)
    for file in (f"{name}.csv", f"{name}-images.csv", f"{name}-metrics.csv"):
        assert_same_table(file, PINNED / "predicted" / file, atol=1e-4)


def test_a_run_of_format_2_reports_and_predicts_the_same():
    stored = PINNED.parent / "format-2"
    cvrunner.predict(stored / "run", stored / "new.csv", "predicted.csv", quiet=True)
    pd.testing.assert_frame_equal(read_table("predicted.csv"), read_table(stored / "predicted.csv"), atol=1e-4)
    run = cvrunner.load_run(shutil.copytree(stored / "run", "run"))
    assert len(run.patients) == len(read_table(stored / "run/report/patients.csv"))
    for name, table in (("metrics", run.metrics), ("comparisons", run.comparisons)):
        table.to_csv(f"{name}.csv", index=False)
        assert_same_table(f"{name}.csv", stored / f"run/report/{name}.csv", atol=1e-6)


@pytest.fixture(params=[*(f"{FORMAT_2.name}/{name}" for name in FORMAT_2_RUNS), "format-3/ordinal"])
def stored(request, tmp_path):
    """Returns a stored run. Its inputs, and a copy of it under the same name, are in the working folder."""
    run = PINNED.parent / request.param
    shutil.copytree(FORMAT_2 / "inputs", tmp_path, dirs_exist_ok=True)
    shutil.copytree(run, run.name)
    return run


def resume(name):
    command, _ = FORMAT_2_RUNS[name]
    return command(out=name, config=f"{name}.yaml", executor="inline", figures=False, quiet=True)


def planned_folds(run):
    return json.loads(Path(run, "run.json").read_text())["folds"]


@pytest.mark.parametrize("name", ["binary", "multiclass", "ordinal"])
def test_the_stored_runs_of_format_2_hold_both_jackknives(name):
    assert {"group jackknife", "fold jackknife"} <= set(read_table(FORMAT_2 / name / "report/comparisons.csv")["test"])


@pytest.mark.slow
def test_a_run_of_format_2_or_3_resumes_with_nothing_retrained(stored):
    before = finished_work(stored.name)
    shutil.rmtree(f"{stored.name}/report")
    run = resume(stored.name)
    assert finished_work(stored.name) == before
    for table in stored.glob("report/*.csv"):
        if not (table.stem == "decision_changes" and stored.name == "binary"):  # which now follows its thresholds
            assert_same_table(run.path / "report" / table.name, table, atol=1e-6)
    resume(stored.name)  # its run.json is now of today's format
    assert finished_work(stored.name) == before


def test_a_run_of_format_2_or_3_opens_without_its_inputs(stored, monkeypatch):
    monkeypatch.chdir(stored.name)
    run = cvrunner.load_run(".")
    for name in ("patients", "metrics", "comparisons"):
        getattr(run, name).to_csv(f"{name}.csv", index=False)
        assert_same_table(f"{name}.csv", stored / f"report/{name}.csv", atol=1e-6)


def test_a_stored_runs_metrics_now_have_the_sensitivity_that_its_page_had():
    run, columns = FORMAT_2 / "binary", ["backbone", "method", "metric", "estimate", "low", "high"]
    now, then = cvrunner.load_run(run).metrics, read_table(run / "report/operating_points.csv")
    now, then = (each.query("metric in ['sensitivity', 'specificity']")[columns] for each in (now, then))
    pd.testing.assert_frame_equal(now.reset_index(drop=True), then.reset_index(drop=True))


def test_a_run_of_format_2_or_3_predicts_the_same(stored):
    _, reading = FORMAT_2_RUNS[stored.name]
    cvrunner.predict(stored.name, "new.csv", f"{stored.name}.csv", quiet=True, **reading)
    for ending in (".csv", "-images.csv", "-metrics.csv"):
        assert_same_table(stored.name + ending, stored.parent / "predicted" / (stored.name + ending), atol=1e-4)


@pytest.mark.slow
def test_an_unfinished_run_of_format_2_or_3_keeps_its_keys_and_seeds(stored):
    """Each arm loses one fit and its search, and the run loses every fold and refit."""
    run, first = Path(stored.name), planned_folds(stored)[0]
    lost = {f"fits/{key}" for key in first["fits"][0].values()}
    lost |= {f"searches/{key}" for key in first["searches"].values()}
    for folder in (*lost, "folds", "report", *(["refits"] if (run / "refits").exists() else [])):
        shutil.rmtree(run / folder)
    kept = finished_work(run)

    resume(stored.name)

    after = finished_work(run)
    assert after.keys() == finished_work(stored).keys()
    assert {path: after[path] for path in kept} == kept
    for path in (path for path in after if path.name in ("logits.parquet", "patients.parquet")):
        pd.testing.assert_frame_equal(
            pd.read_parquet(run / path), pd.read_parquet(stored / path), atol=TOLERANCE, obj=str(path)
        )
    # Rounding can move a patient across a threshold or past another, so only a smooth metric is compared.
    now, then = (read_table(folder / "report/comparisons.csv").query("metric == 'brier'") for folder in (run, stored))
    keys = [name for name in then if name in ROW_KEYS]
    now, then = then[keys].merge(now, "left"), then.reset_index(drop=True)
    columns, stands = ["backbone", "method", "difference"], then["test"].isin(["group jackknife", "paired t"])
    stands &= now["test"] != "combined t"
    pd.testing.assert_frame_equal(now[columns], then[columns], atol=TOLERANCE)
    assert (now["test"] == "group jackknife").tolist() == (then["test"] == "group jackknife").tolist()
    assert now["standard_error"][stands].tolist() == pytest.approx(then["standard_error"][stands], abs=TOLERANCE)


@pytest.mark.slow
def test_a_stored_benchmark_resumes_with_nothing_retrained_and_predicts_the_same(tmp_path):
    stored = PINNED.parent / "benchmark"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    before = [finished_work(run) for run in sorted(Path("run/targets").iterdir())]
    opened, run = cvrunner.load_run("run"), cvrunner.fixed_split(out="run", config="benchmark.yaml", quiet=True)
    assert [finished_work(run) for run in sorted(Path("run/targets").iterdir())] == before
    for table in ("leaderboard", "metrics", "patients"):
        pd.testing.assert_frame_equal(*(read_table(each / f"run/report/{table}.csv") for each in (tmp_path, stored)))
    for name, column in (("dead", "probability"), ("survival", "risk"), ("size", "predicted")):
        new = cvrunner.predict(run[name], "slides.csv", allow_seen=True, quiet=True).patients.query("not seen")
        assert new[column].tolist() == pytest.approx(opened[name].patients[column].tolist(), rel=TOLERANCE)
