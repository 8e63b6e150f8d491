"""External validation, from a run and from an exported model."""

import re

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, recall_score, roc_auc_score

import cvrunner
from tests.bags import as_npy
from tests.commands.test_export import CLASSES, CLINICAL, GRADES, PROBE, labelled_table
from tests.outcomes import CONTINUOUS, SMALL, SURVIVAL, with_bags
from tests.studies import invoke, read_table

pytestmark = pytest.mark.slow

QUICK = {"figures": False, "quiet": True}


def new_cohort(root, prefix, seed, patients=60, age=0, tint=0):
    """Returns the table and the folder of bags of other patients, who may be older, or have other features."""
    table = labelled_table(patients, seed)
    table = table.assign(patient=prefix + table["patient"], image=prefix + table["patient"], age=table["age"] + age)
    random = np.random.default_rng(seed)
    for name, marker in zip(table["image"], table["marker"], strict=True):
        as_npy(
            root / prefix, name, (random.normal(size=(6, 8)) + marker * (np.arange(8) < 2) + tint).astype(np.float32)
        )
    return table, root / prefix


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("validation")
    settings = {"label_column": "high", "arms": [PROBE, CLINICAL], "subgroup": "sex", "methods": ["mean"]}
    settings |= {"primary_comparisons": {"method": "probe/mean", "reference": "clinical/mean"}}
    settings |= {"operating_point": ["sensitivity=0.9", "specificity=0.9"], "characteristics": "days"}
    run = cvrunner.cross_validate(out=root / "run", **SMALL | with_bags(labelled_table(90), root) | settings)
    (alike, near), (other, far) = new_cohort(root, "n", 1), new_cohort(root, "f", 2, age=25, tint=2)
    other["sex"] = alike["sex"]  # its own draw has 28 % men against 53 %, which is a shift too
    other = other.assign(high=other["high"].map({0: "calm", 1: "raised"}).mask(other.index < 12))
    other.drop(columns="days").rename(columns={"high": "<i>result"}).to_csv(root / "far.csv", sep=";", index=False)
    cohorts = {
        "near": {"data": alike, "features": near, "site_column": "site"},
        "<b>far": {"data": root / "far.csv", "features": far, "label_column": "<i>result", "positive": "raised"},
    }
    return run, cohorts, cvrunner.validate(run, cohorts, root / "external", **QUICK)


def test_each_cohort_has_the_metrics_of_its_own_locked_predictions(study):
    run, cohorts, validation = study
    for name, settings in cohorts.items():
        settings = {key: value for key, value in settings.items() if key != "site_column"}
        expected = cvrunner.predict(run, methods="probe/mean", quiet=True, **settings).patients
        rows = validation.patients[validation.patients["cohort"] == name].query("backbone == 'probe'")
        assert rows["probability"].tolist() == pytest.approx(expected["probability"].tolist())
        assert rows["threshold"].unique() == pytest.approx(
            run.patients.query("backbone == 'probe'").groupby("fold")["threshold"].first().mean()
        )
        rows = rows.dropna(subset="label").astype({"label": int})
        metrics = validation.metrics.query("cohort == @name and backbone == 'probe'").set_index("metric")["estimate"]
        assert metrics[["auroc", "brier", "sensitivity"]].tolist() == pytest.approx(
            [
                roc_auc_score(rows["label"], rows["probability"]),
                brier_score_loss(rows["label"], rows["probability"]),
                recall_score(rows["label"], rows["probability"] >= rows["threshold"]),
            ]
        )


def test_every_file_has_the_cohort_and_the_declared_comparison_is_tested_in_each(study):
    validation = study[2]
    assert {"operating_points", "calibration_lines", "decision_curve", "subgroups", "sites"} < set(validation.tables)
    for name in validation.tables:
        assert read_table(validation.report.with_name(f"{name}.csv")).columns[0] == "cohort"
    declared = validation.comparisons.query("family == 'primary' and metric == 'brier'")
    assert declared[["cohort", "test", "question"]].to_numpy().tolist() == [
        [name, "paired t", "fitted models"] for name in ("near", "<b>far")
    ]
    assert set(validation.tables["operating_points"]["operating_point"]) == {"sensitivity=0.9", "specificity=0.9"}
    assert set(validation.tables["sites"]["cohort"]) == {"near"}
    page = validation.report.read_text()
    assert "&lt;b&gt;far" in page and not re.search("<[bi]>", page) and "fp000" not in page
    first_screen = page[: page.index("</section>")]
    assert "Development: cross-validation" in first_screen and "These inputs have shifted" in first_screen


def test_patients_without_a_label_are_scored_and_counted(study, tmp_path):
    run, cohorts, validation = study
    rows = validation.patients.query("cohort == '<b>far' and backbone == 'probe'")
    assert (len(rows), rows["probability"].count(), rows["label"].count()) == (60, 60, 48)
    assert "12 patients without a label" in validation.report.read_text()
    assert any("12 of 60 patients had no label" in warning for warning in validation.warnings)

    far = cohorts["<b>far"]
    flags = ["--features", far["features"], "--label-column", "<i>result", "--positive", "raised"]
    result = invoke("predict", run.path, "--data", far["data"], *flags, "--out", tmp_path / "p.csv")
    auroc = validation.metrics.query("cohort == '<b>far' and backbone == 'probe' and metric == 'auroc'").iloc[0]
    assert f"AUROC {auroc['estimate']:.2f} ({auroc['low']:.2f} to" in result.output
    written = pd.read_csv(tmp_path / "p.csv", dtype=str, keep_default_na=False).query("backbone == 'probe'")
    assert written["label"].isin(["0", "1"]).sum() == 48 and (written["label"] == "").sum() == 12
    page = (tmp_path / "p-report.html").read_text()
    assert "12 of 60 patients had no label" in page and "raised nothing" not in page and "fp000" not in page


def test_a_patient_whom_the_table_of_labels_lacks_is_scored_too(study, tmp_path):
    run, near = study[0], study[1]["near"]
    near["data"][5:][["patient", "high"]].to_csv(tmp_path / "labels.csv", index=False)
    given = {"patients": tmp_path / "labels.csv", "features": near["features"], "methods": "probe/mean", "quiet": True}
    rows = cvrunner.predict(run, near["data"].drop(columns="high"), **given).patients
    assert (len(rows), rows["label"].count()) == (60, 55)


def test_the_shift_is_found_where_it_was_planted_and_nowhere_else(study):
    _, cohorts, validation = study
    shifted = validation.tables["shift"].query("shifted and source != 'predictions'")
    assert shifted[["cohort", "name"]].to_numpy().tolist() == [["<b>far", "age"], ["<b>far", "features of probe"]]
    old, new = labelled_table(90)["age"], pd.read_csv(cohorts["<b>far"]["data"], sep=";")["age"]
    expected = (new.mean() - old.mean()) / np.sqrt((new.var() + old.var()) / 2)
    assert shifted["standardised_difference"].iloc[0] == pytest.approx(expected, rel=1e-5)


def test_an_exported_model_is_validated_from_a_file_of_cohorts_and_explained(study, tmp_path):
    run, cohorts, of_run = study
    model = cvrunner.export(run, tmp_path / "m.cvrunner", arms=["probe", "clinical"], quiet=True)
    far = cohorts["<b>far"]
    (tmp_path / "cohorts.yaml").write_text(
        f"label_column: <i>result\ncohorts:\n  - {{data: {far['data']}, features: {far['features']}, positive: raised}}"
    )
    validation = cvrunner.validate(model, out=tmp_path / "out", config=tmp_path / "cohorts.yaml", **QUICK)
    for name in ("side_by_side", "shift"):
        columns = ["estimate"] if name == "side_by_side" else ["name", "development_mean", "mean"]
        rows = (
            "cohort == 'development'"
            if name == "side_by_side"
            else "cohort.str.endswith('far') and source != 'predictions'"
        )
        got, expected = (each.tables[name].query(rows)[columns].reset_index(drop=True) for each in (validation, of_run))
        pd.testing.assert_frame_equal(got, expected)
    assert validation.comparisons["family"].eq("primary").all() and "holds no ids" in validation.warnings[-1]
    assert set(validation.tables["operating_points"]["operating_point"]) == {"sensitivity=0.9", "specificity=0.9"}

    moved = model.rename(tmp_path / "moved.cvrunner")
    explain = ["explain", tmp_path / "out", "--patient", "fp000", "--out", tmp_path / "maps"]
    assert "Say where it is with --model" in invoke(*explain).output
    assert "is not the model that was validated" in invoke(*explain, "--model", run.path).output
    assert invoke(*explain, "--model", moved).exit_code == 0
    assert len(read_table(tmp_path / "maps/fp000/probe/fp000.csv")) == 6


def test_what_cannot_be_validated_is_refused_before_any_work(study, tmp_path):
    run, cohorts, _ = study
    near = cohorts["near"]
    (tmp_path / "metrics.csv").write_text("mine")
    for data, out, given, message in (
        (near | {"data": near["data"].drop(columns="high")}, None, {}, "has no labels"),
        ({"a": near, "b": near | {"subgroup": "smoker"}}, None, {}, "b: There is no column 'smoker'"),
        ({"A": near, "a": near}, None, {}, "The name a is taken"),
        (near, None, {"folds": 3}, "validate does not take folds"),
        (near, tmp_path, {}, "would overwrite"),
        (near, run.path, {}, "is a run's folder"),
        (run.path.parent / "slides.csv", None, {}, "by id: p000"),
    ):
        with pytest.raises(cvrunner.InputError, match=message):
            cvrunner.validate(run, data, out, **QUICK | given)
    assert [path.name for path in tmp_path.iterdir()] == ["metrics.csv"]


def test_seen_patients_one_patient_and_a_shared_patient_are_said(study):
    run, near = study[0], study[1]["near"]
    seen = cvrunner.validate(run, run.path.parent / "slides.csv", allow_seen=True, **QUICK)
    assert seen.warnings[0] == "90 patients took part in training, so this is no external validation."
    both = cvrunner.validate(run, {"all": near, "one": near | {"data": near["data"][:1]}}, **QUICK)
    assert any(line.startswith("  AUROC undefined") for line in both.summary)
    for text in ("one: No patient is of the class", "one: The cohorts are not independent"):
        assert any(warning.startswith(text) for warning in both.warnings)


@pytest.mark.parametrize("outcome", [{"label_column": "high"}, GRADES, CLASSES, SURVIVAL, CONTINUOUS])
def test_every_kind_of_target_gets_its_figures_word_file_and_workbook(outcome, tmp_path):
    settings = SMALL | with_bags(labelled_table(90), tmp_path) | outcome | {"arms": [PROBE, CLINICAL]}
    run = cvrunner.cross_validate(out=tmp_path / "run", **settings)
    flags = ["--out", out := tmp_path / "out", "--subgroup", "sex", "--site-column", "site"]
    for seed, name in enumerate(("cptac", "local"), 1):
        table, features = new_cohort(tmp_path, name, seed, patients=90)
        labels = ["high", "grade", "days", "size"]
        table.assign(**table[labels].mask(table["patient"].str.endswith("7"), axis=0)).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
        flags += ["--data", tmp_path / f"{name}.csv", "--features", features]
    result = invoke("validate", run.path, *flags)
    assert result.exit_code == 0, result.output
    assert read_table(out / "patients.csv").groupby("cohort")["patient"].nunique().to_dict() == {
        "cptac": 90,
        "local": 90,
    }
    assert read_table(out / "updating.csv")["estimate"].count() == 6
    assert {"subgroups.png", "sites.png", "forest.png"} < {path.name for path in (out / "figures/local").iterdir()}
    assert {"results", "metrics.csv"} < set(openpyxl.load_workbook(out / "tables.xlsx").sheetnames)
    assert any("cptac: Updating" in each.text for each in docx.Document(out / "report.docx").paragraphs)

    assert invoke("validate", run.path, *flags[:-4]).exit_code == 0
    assert not (out / "figures/local").exists() and (out / "figures/subgroups.png").exists()


def test_gbsg_gives_the_published_validation_of_the_rotterdam_model(real_data, tmp_path):
    folder, columns = real_data / "rotterdam-gbsg", ["size_20_50", "size_over_50", "nodes", "nodes_spline", "grade3"]
    settings = {"outcome": "survival", "time_column": "years", "horizon": 4.99, "columns": columns, "penalty": 0}
    run = cvrunner.cross_validate(
        folder / "rotterdam_5y.csv", tmp_path / "run", **SMALL | settings | {"inner_folds": 4}
    )
    model = cvrunner.export(run, tmp_path / "m.cvrunner", quiet=True)
    metrics = cvrunner.validate(model, folder / "gbsg_5y.csv", **QUICK).metrics.set_index("metric")["estimate"]
    published = {"c_index": 0.65, "uno_c": 0.64, "auroc": 0.68, "calibration_slope": 1.056, "brier": 0.22}
    assert metrics[list(published)].to_dict() == pytest.approx(published, abs=0.01)
