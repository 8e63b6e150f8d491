"""A user who sets nothing gets calibrated probabilities, one decision a patient, and a report of what matters."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score, recall_score

import cvrunner
from cvrunner.cohort.reader import read_cohort
from cvrunner.config.loading import load_config
from cvrunner.engine.recording import study_in_folder
from cvrunner.plan.study import prepare
from cvrunner.report.results import analyse_run
from cvrunner.report.tables import all_tables
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.bags import as_npy, write_cohort
from tests.studies import invoke, run_tiny

QUICK = {"frozen": True, "executor": "inline", "repeats": 1, "refits": False, "report": False, "quiet": True}


def study_of(root, labels, bags, slides_each=1, **settings):
    cohort = write_cohort(root, labels, bags, as_npy, slides_each)
    run = cvrunner.cross_validate(out=root / "run", features=root / "uni", **cohort, **QUICK | settings)
    return analyse_run(read_run(RunFolder(run.path)))


def settled(config):
    return config.calibration, config.primary_method, config.framing, config.vertical_flip, config.grade_rule


STUDY, GENERAL = ("temperature", None, "crop", None, "likeliest"), ("affine", "recalibrated", "auto", 0, "cut_points")


@pytest.fixture(scope="module")
def table(cohort, tmp_path_factory):
    """These are the files of `cohort`, which have BreakHis's names, as a plain table."""
    images, path = read_cohort(cohort).images, tmp_path_factory.mktemp("table") / "images.csv"
    images.assign(image=[cohort / name for name in images["image"]])[["image", "patient", "label"]].to_csv(path)
    return path


def test_only_breakhis_and_the_studys_presets_get_its_recipe(cohort, table, tmp_path):
    def study(preset=None, **settings):
        return prepare("cv", load_config(preset, out=tmp_path, **settings))

    assert (settled(study(data=cohort).config), settled(study(data=table).config)) == (STUDY, GENERAL)
    assert ["BreakHis" in study(data=each).note_on_defaults for each in (cohort, table)] == [True, False]
    assert [settled(study(Path(name), data=table).config) for name in ("paper", "confirmatory")] == [STUDY] * 2
    assert settled(study(data=cohort, defaults="general").config) == GENERAL
    own = study(data=table, calibration="temperature", flip_probability=0.2, methods=["vote"], framing="crop")
    assert settled(own.config) == ("temperature", None, "crop", None, "cut_points")
    assert study(data=table, frozen=True).warnings == []


@pytest.mark.slow
def test_a_run_that_began_before_these_defaults_keeps_its_own(table, tmp_path):
    run_tiny(table, tmp_path, frozen=True, defaults="study")
    record = json.loads((tmp_path / "run.json").read_text())
    del record["config"]["defaults"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert settled(study_in_folder("cv", load_config(data=table, out=tmp_path)).config) == STUDY
    flags = "--backbone test_resnet --no-pretrained --image-size 32 --frozen --folds 3 --repeats 1 --inner-folds 2"
    flags += " --executor inline --no-report --method mean,platt"
    output = invoke("cv", "--data", table, "--out", tmp_path, *flags.split()).output
    assert "This run began with the BreakHis study's recipe" in output
    assert "0 fits to do" in output


@pytest.mark.slow
def test_a_rare_class_with_several_slides_a_patient_gets_calibrated_risks(tmp_path):
    random, labels = np.random.default_rng(0), (np.arange(600) % 10 == 0).astype(int).repeat(4)
    bags = random.normal(0.3 * labels[:, None, None], 1, (len(labels), 1, 8))
    results = study_of(tmp_path, labels, bags, 4)
    lines = results.clinical.calibration_lines.pivot(index="method", columns="metric", values="estimate")
    assert results.primary_model == ("uni", "recalibrated")
    assert lines.loc["recalibrated"].tolist() == pytest.approx([0, 1], abs=0.15)
    # Without its two steps, the risks are too high, or too near one another.
    assert lines.loc["mean_uncalibrated", "calibration_intercept"] < -1
    assert lines.loc["mean", "calibration_slope"] > 2
    assert lines.loc["platt", "calibration_slope"] > 1.25


@pytest.mark.slow
def test_calibrating_costs_grades_no_kappa(tmp_path):
    random = np.random.default_rng(0)
    grades = random.choice(5, 500, p=[0.45, 0.15, 0.25, 0.1, 0.05])
    results = study_of(
        tmp_path, grades, random.normal(0.08 * grades[:, None, None], 1, (500, 1, 30)), outcome="ordinal"
    )
    rows = results.patients.astype({"label": int, "predicted": int}).set_index("method")
    ours, uncalibrated = rows.loc["recalibrated"], rows.loc["mean_uncalibrated"]
    kappa = cohen_kappa_score(ours["label"], ours["predicted"], weights="quadratic")
    assert results.metric_row(results.primary_model, "quadratic_kappa")["estimate"] == pytest.approx(kappa)
    for each in (ours, uncalibrated):
        likeliest = each.filter(like="probability").to_numpy().argmax(axis=1)
        assert kappa > cohen_kappa_score(each["label"], likeliest, weights="quadratic")
    assert np.bincount(ours["predicted"]) / 500 == pytest.approx(np.bincount(grades) / 500, abs=0.04)
    expected = ours.filter(like="probability").to_numpy() @ np.arange(5)
    assert ours["predicted"].tolist() == (expected[:, None] >= ours.filter(like="threshold")).sum(axis=1).tolist()

    results.patients.to_csv(tmp_path / "patients.csv", index=False)
    again = cvrunner.compare(tmp_path / "patients.csv", "mean", outcome="ordinal").metrics
    assert again.query("method == 'recalibrated' and metric == 'quadratic_kappa'")["estimate"].item() == pytest.approx(
        kappa
    )


@pytest.fixture(scope="module")
def one_slide_each(tmp_path_factory):
    random, labels, root = (
        np.random.default_rng(0),
        (np.arange(60) % 4 == 0).astype(int),
        tmp_path_factory.mktemp("one"),
    )
    methods = "mean,vote,confidence,entropy,hierarchical,mean_logit,mean_uncalibrated,platt,recalibrated"
    arms = [{"name": "first"}, {"name": "second", "probe_c": 10}]
    settings = {
        "operating_point": {"sensitivity": 0.95},
        "methods": methods,
        "arms": arms,
        "folds": 3,
        "inner_folds": 2,
    }
    return study_of(root, labels, random.normal(0.4 * labels[:, None, None], 1, (60, 1, 8)), **settings), root


def test_methods_that_cannot_differ_are_only_in_the_csv_files(one_slide_each):
    results, _ = one_slide_each
    assert results.metrics["method"].nunique() == results.comparisons["method"].nunique() == 9
    assert {method for _, method in results.models} == {"mean", "mean_uncalibrated", "recalibrated"}
    assert {method for _, method in results.calibrated} == {"platt", "recalibrated"}
    assert len(results.verdict_rows) == 5  # two methods against `mean` in each arm, and the arms by `recalibrated`
    cells = {cell.text for table in all_tables(results).values() for _, row in table.rows for cell in row}
    assert not [text for text in cells if "vote" in text or "entropy" in text]
    summary = cvrunner.load_run(one_slide_each[1] / "run").summary
    assert summary[-1] == "  - {method: second/recalibrated, reference: first/recalibrated}"
    auroc = results.metric_row(("first", "recalibrated"), "auroc_per_fold")["estimate"]
    assert any(line.startswith(f"  AUROC per fold {auroc:.2f} (") for line in summary)


def test_every_table_has_the_decisions_of_the_folds_thresholds(one_slide_each, tmp_path):
    results, root = one_slide_each
    rows = results.patients.query("backbone == 'first' and method == 'recalibrated'")
    assert rows["decision"].tolist() == (rows["probability"] >= rows["threshold"]).tolist()
    sensitivity = recall_score(rows["label"], rows["decision"])
    assert sensitivity > recall_score(rows["label"], rows["probability"] >= 0.5) + 0.2
    expected = sensitivity, rows.groupby("fold")["threshold"].first().mean()

    results.patients.to_csv(tmp_path / "both.csv", index=False)
    results.patients.drop(columns="decision").to_csv(tmp_path / "thresholds.csv", index=False)
    compared = [cvrunner.compare(each, "first/mean").metrics for each in (root / "run", *tmp_path.glob("*.csv"))]
    for table in (results.metrics, results.clinical.operating_points, *compared):
        row = table.query("backbone == 'first' and method == 'recalibrated' and metric == 'sensitivity'")
        assert row[["estimate", "threshold"]].to_numpy()[0] == pytest.approx(expected)


def test_primary_method_names_the_model_that_the_report_leads_with(one_slide_each, tmp_path):
    labels = np.arange(24) % 2
    bags = np.random.default_rng(0).normal(labels[:, None, None], 1, (24, 1, 4))
    results = study_of(tmp_path, labels, bags, methods=["mean"], primary_method="vote", folds=2, inner_folds=2)
    assert (results.primary_model, results.models) == (("uni", "vote"), [("uni", "mean"), ("uni", "vote")])
    with pytest.raises(cvrunner.InputError, match="`primary_method: stack` gives no results with these arms"):
        study_of(tmp_path, labels, bags, primary_method="stack")


def readers_and_model(**columns):
    labels = np.arange(40) % 2
    p = np.random.default_rng(0).uniform(0.3 * labels, 0.7 + 0.3 * labels)
    table = pd.DataFrame({"patient": range(40), "label": np.array(["benign", "malignant"])[labels]})
    calls = table.assign(method="reader", probability=np.where(np.arange(40) < 6, 1 - labels, labels))
    return pd.concat([calls, table.assign(method="model", probability=p, **columns)])


def test_compare_leads_with_the_method_and_does_not_judge_decisions_by_the_brier_score():
    comparison = cvrunner.compare(readers_and_model(), "reader")
    assert "(model) scored" in " ".join(comparison.summary)
    assert comparison.comparisons.query("verdict != ''")["metric"].tolist() == ["balanced_accuracy"]
    assert "reader is 0 or 1" in " ".join(comparison.warnings)
    insisted = cvrunner.compare(readers_and_model(), "reader", primary_metric="brier")
    assert "Use --primary-metric balanced_accuracy" in " ".join(insisted.warnings)


@pytest.mark.parametrize(
    ("columns", "sensitivity", "threshold", "is_used"),
    [
        ({"decision": "Malignant "}, 1, np.nan, True),
        ({"decision": "1"}, 1, np.nan, True),
        ({"threshold": "0,3"}, 1, 0.3, True),
        ({"Threshold": "30 %"}, 1, 0.3, True),
        ({"decision": "biopsy"}, None, 0.5, False),
    ],
)
def test_compare_reads_a_tables_own_decisions(columns, sensitivity, threshold, is_used):
    table = readers_and_model(**columns)
    comparison = cvrunner.compare(table, "reader")
    row = comparison.metrics.query("method == 'model' and metric == 'sensitivity'").iloc[0]
    at_half = (table.query("method == 'model' and label == 'malignant'")["probability"] >= 0.5).mean()
    assert at_half < 1
    assert [row["estimate"], row["threshold"]] == pytest.approx([sensitivity or at_half, threshold], nan_ok=True)
    assert any("was not used" in warning for warning in comparison.warnings) != is_used
