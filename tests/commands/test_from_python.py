import pandas as pd

import cvrunner
from tests.studies import TINY, patients_csv


def test_a_run_holds_its_tables(fixed):
    assert {"007", "7", "1e3", "NA"} <= set(fixed.splits["patient"])
    assert "Leakage audit" in fixed.report.read_text()
    loaded = cvrunner.load_run(str(fixed.path))
    for name in ("patients", "metrics", "comparisons", "calibration"):
        pd.testing.assert_frame_equal(getattr(loaded, name), pd.read_parquet(fixed.path / f"report/{name}.parquet"))


def test_runs_and_dataframes_compare(fixed):
    mine = fixed.patients.query("backbone == 'primary' and method == 'mean'").drop(columns="backbone")
    compared = cvrunner.compare({"run": fixed, "mine": mine}, "mine:mean")
    verdicts = compared.comparisons.query("metric == 'brier'").set_index(["backbone", "method"])["verdict"]
    assert (verdicts["run:primary", "mean"], compared.report) == ("identical", None)


def test_the_data_may_come_from_the_environment(cohort, original, finished, monkeypatch):
    monkeypatch.setenv("CVRUNNER_DATA", str(cohort))
    assert cvrunner.cross_validate(out=finished, **TINY).patients.to_csv(index=False) == patients_csv(original)
