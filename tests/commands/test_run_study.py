"""Whole runs, in this process."""

import base64

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import cvrunner
from cvrunner.cohort.reader import read_cohort
from cvrunner.commands.predict import PredictOptions, predict
from cvrunner.core.errors import InputError
from cvrunner.report.results import analyse_run
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.studies import (
    Transcript,
    fit_facts,
    invoke,
    patients_csv,
    read_table,
    run_tiny,
    scratch_files,
)


def test_weights_stay_for_the_first_repeat_and_scratch_is_emptied(cohort, finished):
    run_tiny(cohort, finished, repeats=2)
    folder = RunFolder(finished)
    for fold in folder.record().folds:
        assert {folder.has_weights(member["test_resnet"]) for member in fold.fits} == {fold.repeat == 0}
    assert scratch_files(finished) == ["lock", "report.json"]


def test_without_early_stopping_two_folds_share_a_member(cohort, tmp_path):
    assert len(run_tiny(cohort, tmp_path, schedule="cosine").worked("fit")) == 3


def test_a_declaration_made_after_results_is_marked(cohort, finished, tmp_path):
    declared = {"primary_comparisons": [{"method": "platt", "reference": "mean"}]}
    for out, late in ((finished, True), (tmp_path / "new", False), (tmp_path / "new", False)):
        run_tiny(cohort, out, frozen=True, **declared)
        results = analyse_run(read_run(RunFolder(out)))
        assert any("declared after" in warning for warning in results.warnings) == late
        assert results.verdict_rows["family"].tolist() == ["primary"]


def test_frozen_resnet50_learns_from_real_tissue(real_data, tmp_path):
    flags = ["--frozen", "--backbone", "resnet50.a1_in1k", "--repeats", 1, "--executor", "inline", "--out", tmp_path]
    (tmp_path / "config.yaml").write_text("{figures: false, methods: mean}")
    result = invoke("cv", "--data", real_data / "breakhis-sample", "--config", tmp_path / "config.yaml", *flags)
    assert result.exit_code == 0, result.output
    assert "fits 10/10 done; folds 5/5 done" in result.output

    patients = read_table(tmp_path / "report/patients.csv").query("method == 'mean'")
    auroc = (
        read_table(tmp_path / "report/metrics.csv").query("method == 'mean' and metric == 'auroc'")["estimate"].item()
    )
    assert (len(patients), patients["group"].nunique()) == (56, 46)
    assert auroc == pytest.approx(roc_auc_score(patients["label"], patients["probability"]))
    assert auroc > 0.8
    assert pd.read_parquet(tmp_path / "images.parquet")["magnification"].value_counts()["100X"] == 204


def test_own_splits_decide_the_folds(cohort, tmp_path):
    folds = read_cohort(cohort).units.assign(fold=lambda rows: rows.index % 2)
    folds.to_csv(tmp_path / "folds.csv")
    run_tiny(cohort, tmp_path / "run", frozen=True, splits=tmp_path / "folds.csv")
    scored = cvrunner.load_run(tmp_path / "run").patients.query("method == 'mean'").sort_values("patient")
    assert scored["fold"].tolist() == folds["fold"].tolist()


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.slow
def test_a_run_that_keeps_no_weights_cannot_predict_until_it_is_repeated_with_them(cohort, tmp_path, frozen):
    run_tiny(cohort, tmp_path, frozen=frozen, repeats=2, keep_weights="none")
    before = patients_csv(tmp_path)
    # A probe's few coefficients always stay.
    assert not list(tmp_path.glob("backbones/*" if frozen else "fits/*/weights.safetensors"))
    with pytest.raises(InputError, match="lacks the weights to predict with"):
        cvrunner.predict(tmp_path, cohort, allow_seen=True)
    run_tiny(cohort, tmp_path, frozen=frozen, repeats=2, keep_weights="all")
    assert all(map(RunFolder(tmp_path).has_weights, fit_facts(tmp_path)))
    assert patients_csv(tmp_path) == before
    progress = Transcript()
    predict(tmp_path, cohort, None, PredictOptions(allow_seen=True), {}, progress)
    assert "Scoring with 12 members." in progress.lines


def test_figures_can_be_left_out_and_drawn_later_and_no_examples_leaves_no_patients_picture(
    cohort, finished, blank_figures
):
    def tables():
        return {path.name: path.read_bytes() for path in finished.glob("report/*.csv")}

    undrawn = tables()
    assert not list(finished.glob("report/figures/*"))
    assert "<img" not in (finished / "report/report.html").read_text()
    assert invoke("report", finished).exit_code == 0
    assert tables() == undrawn != {}

    picture = base64.b64encode((finished / "report/figures/examples.png").read_bytes())
    run_tiny(cohort, finished, methods=["vote"])
    (page,) = finished.glob("earlier/*/report/report.html")
    figures = page.read_bytes().count(b"<img")
    assert picture in page.read_bytes()
    run_tiny(cohort, finished, methods=["vote"], examples=False)
    assert picture not in page.read_bytes()
    assert page.read_bytes().count(b"<img") == figures - 2
    assert not [*finished.rglob("examples.*"), *finished.rglob("*.jpg")]


def test_a_repeated_command_writes_its_report_again_only_if_something_changed(cohort, finished):
    page, table = finished / "report/report.html", finished / "report/metrics.csv"

    def is_rewritten(**settings):
        before = page.stat().st_ino, page.stat().st_mtime_ns
        run_tiny(cohort, finished, report=True, **settings)
        return (page.stat().st_ino, page.stat().st_mtime_ns) != before

    is_rewritten()  # the folder was copied
    assert not is_rewritten()
    table.unlink()
    assert is_rewritten() and table.exists()
    assert is_rewritten(labels={"mean": "Plain average"}) and "Plain average" in page.read_text()
