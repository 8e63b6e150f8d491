"""What `cvrunner report` adds to a finished run equals what a fresh run declares, and is marked as added."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.metrics import recall_score

import cvrunner
from cvrunner.commands.additions import Request, add_to_runs
from cvrunner.config.loading import load_config
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from cvrunner.splits.cross_validation import CrossValidation
from tests.outcomes import CONTINUOUS, SMALL, SURVIVAL, outcome_table, with_bags
from tests.studies import invoke, read_table

ADDED = "added_afterwards"
TABLE = outcome_table(60).assign(grade=lambda table: pd.qcut(table["size"], 3, labels=False))
ARMS = [{"name": "marker", "columns": ["marker"]}, {"name": "age", "columns": ["age"]}]
BINARY = SMALL | {"label_column": "dead", "arms": ARMS}
GRADES = SMALL | {"label_column": "grade", "outcome": "ordinal", "columns": ["marker", "age"]}
SEX = TABLE[["patient", "sex"]]


def added(run, **settings):
    """Returns the run with these additions, without the time that writing its report takes."""
    add_to_runs([RunFolder(Path(run))], Request.of(**settings))
    return cvrunner.load_run(run)


def rows_added(table):
    return table[table[ADDED]].drop(columns=[ADDED, "operating_point"], errors="ignore").reset_index(drop=True)


@pytest.fixture(scope="module")
def declared(tmp_path_factory):
    return cvrunner.cross_validate(TABLE, tmp_path_factory.mktemp("declared"), **BINARY, operating_point="youden")


@pytest.fixture
def run(declared, tmp_path):
    return shutil.copytree(declared.path, tmp_path / "run")


def test_additions_equal_a_fresh_run_that_declared_them_and_change_nothing_else(declared, run, tmp_path):
    asked = {"subgroup": "Sex", "primary_metric": "nll", "operating_point": "sensitivity=90%"}
    record, tables = (run / "run.json").read_bytes(), added(run, patients=SEX, **asked).tables
    fresh = cvrunner.cross_validate(TABLE, tmp_path / "fresh", **BINARY, **asked).tables
    assert_frame_equal(rows_added(tables["operating_points"]), fresh["operating_points"])
    assert_frame_equal(
        rows_added(tables["subgroups"]).query("metric in ('auroc', 'brier')").assign(column="Sex"),
        fresh["subgroups"].query("metric in ('auroc', 'brier')"),
    )
    assert_frame_equal(
        rows_added(tables["comparisons"]), fresh["comparisons"].query("metric == 'nll'").reset_index(drop=True)
    )
    assert (
        rows_added(tables["cohort"])["all"].str.split().str[0].astype(int).tolist()
        == SEX["sex"].value_counts().sort_index().tolist()
    )

    assert (run / "run.json").read_bytes() == record
    for name, before in declared.tables.items():
        kept = tables[name][~tables[name][ADDED]] if ADDED in tables[name] else tables[name]
        assert_frame_equal(kept[before.columns], before.loc[kept.index])
        assert len(kept) == len(before) or name == "comparisons"


@pytest.mark.slow
@pytest.mark.parametrize("design", [cvrunner.cross_validate, cvrunner.fixed_split])
def test_an_added_point_has_the_declared_thresholds_for_every_kind_of_arm_and_rule(tmp_path, design):
    arms = [
        {"name": "probe", "learner": "probe"},
        {"name": "mil", "epochs": 1},
        {"name": "clinical", "columns": ["age"]},
    ]
    arms.append({"name": "both", "learner": "probe", "features": tmp_path / "bags", "columns": ["age", "sex"]})
    settings = with_bags(TABLE, tmp_path, each=2) | BINARY | {"arms": arms, "select": "validation", "prevalence": 0.1}
    settings["repeats"] = 2
    rows = rows_added(
        added(design(out=tmp_path / "a", **settings), operating_point="specificity=0.8").tables["operating_points"]
    )
    fresh = design(out=tmp_path / "b", **settings, operating_point={"specificity": 0.8}).tables["operating_points"]
    has_network = rows["method"].str.startswith("attention")
    assert set(rows["method"][has_network]) == {"attention", "attention_anchored"}
    assert rows["note"][has_network].str.contains("cannot run this method's code").all()
    assert_frame_equal(
        *(each[~each["method"].str.startswith("attention")].reset_index(drop=True) for each in (rows, fresh))
    )
    assert {"both", "clinical", "pair", "primary"} <= set(rows["backbone"][~has_network])


def test_several_declared_points_keep_the_folds_of_the_first(declared, tmp_path):
    points = ["youden", {"threshold": 0.3}, "Youden"]
    several = cvrunner.cross_validate(TABLE, tmp_path, **BINARY, operating_point=points)
    folds = [{path.name for path in (each.path / "folds").iterdir()} for each in (declared, several)]
    assert folds[0] == folds[1]
    assert_frame_equal(several.patients, declared.patients)
    stored = json.loads((declared.path / "run.json").read_text())["config"]["operating_point"]
    assert stored == {"sensitivity": None, "specificity": None, "youden": True, "threshold": None}
    rows, patients = several.tables["operating_points"], several.patients.query("backbone == 'marker'")
    assert not rows[ADDED].any()
    found = rows.query("backbone == 'marker' and metric == 'sensitivity'").set_index("operating_point")["estimate"]
    expected = [
        recall_score(patients["label"], each) for each in (patients["decision"], patients["probability"] >= 0.3)
    ]
    assert found.to_dict() == pytest.approx(dict(zip(("youden", "threshold=0.3"), expected, strict=True)))


def test_a_point_between_grades_is_chosen_out_of_fold_and_applied_to_the_held_out(tmp_path, monkeypatch):
    run = cvrunner.cross_validate(TABLE, tmp_path / "a", **GRADES, operating_point={"sensitivity": 0.9, "grade": 1})
    stored = read_run(RunFolder(run.path))
    thresholds = stored.further_thresholds.set_index("fold")["threshold"]
    for fold, rows in stored.image_predictions.query("role == 'validation'").groupby("fold"):
        p, positive = 1 - rows["probability_0"].to_numpy(), stored.images["label"].to_numpy()[rows["image"]] >= 1
        next_patient = p[p > thresholds[fold]].min()
        assert recall_score(positive, p >= thresholds[fold]) >= 0.9 > recall_score(positive, p > next_patient)
    patients = stored.patients("test")
    decided = 1 - patients["probability_0"] >= patients["fold"].map(thresholds)
    found = run.tables["operating_points"].query("`class` == '≥ 1'").set_index("metric")["estimate"]
    assert found["sensitivity"] == pytest.approx(recall_score(patients["label"] >= 1, decided))
    assert found["specificity"] == pytest.approx(recall_score(patients["label"] < 1, ~decided))

    # Other held-out patients change the thresholds of the folds that train on them, and not that of their own.
    monkeypatch.setattr(CrossValidation, "split", lambda *_: stored.splits)
    held_out = TABLE["patient"].isin(patients.query("fold == 0")["patient"])
    others = TABLE.mask(held_out, TABLE.assign(grade=2 - TABLE["grade"], age=20), axis=0)
    again = added(cvrunner.cross_validate(others, tmp_path / "b", **GRADES), operating_point="sensitivity=0.9,grade=1")
    changed = read_run(RunFolder(again.path)).further_thresholds["threshold"].to_numpy()
    assert (changed == thresholds.to_numpy()).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("text", "point"),
    [
        ("Sensitivity = 90 %", {"sensitivity": 0.9}),
        ("{specificity: 0.8}", {"specificity": 0.8}),
        ("threshold=0,3", {"threshold": 0.3}),
        ("grade=2, youden", {"youden": True, "grade": 2}),
        ("sensitivity=0.9,class=Lung, NOS", {"sensitivity": 0.9, "class": "Lung, NOS"}),
    ],
)
def test_a_point_is_read_as_people_type_it(text, point):
    assert load_config(operating_point=text) == load_config(operating_point=[point])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"subgroup": "sex"}, "there is no column 'sex'.*--patients"),
        ({"subgroup": "dead", "patients": TABLE}, "part of the label"),
        ({"primary_metric": "c_index"}, "is a metric of --outcome survival"),
        ({"operating_point": "0.9"}, "is no operating point"),
        ({"operating_point": "sensitivity=90"}, "less than or equal to 1"),
        ({"operating_point": "youden,grade=2"}, "has two classes"),
        ({"patients": SEX.assign(patient="x" + SEX["patient"])}, "No patient of the run"),
        ({"patients": SEX.replace("p001", "P001")}, "'P001' and 'p001'"),
        ({"patients": pd.concat([SEX, SEX[:1].assign(sex="X")]), "subgroup": "sex"}, "one row a patient"),
        ({"patients": TABLE[["patient", "age"]]}, "no column that the run lacks"),
        ({"sheet": "first"}, "none was given"),
        ({"margin": 0.1}, "does not take margin"),
    ],
)
def test_a_bad_request_is_refused_and_stores_nothing(declared, settings, message):
    with pytest.raises(cvrunner.InputError, match=message):
        declared.add_to_report(**settings)
    assert not list(declared.path.glob("add*"))


@pytest.mark.slow
def test_a_table_may_lack_patients_or_list_images_and_the_runs_own_values_stand(run):
    images = pd.concat([TABLE[2:].assign(image=name) for name in "ab"])
    opened = added(run, patients=images, subgroup="sex")
    sizes = opened.tables["subgroups"].groupby("subgroup")["patients"].first().to_dict()
    assert sizes == SEX["sex"][2:].value_counts().to_dict() | {"(missing)": 2}
    assert any("lacks 2 patients" in warning for warning in opened.warnings)
    opened = added(run, patients=TABLE[["patient", "age"]].assign(age=1), subgroup="age")
    assert opened.tables["subgroups"].query("column == 'age'")["subgroup"].nunique() == 3
    assert any("differs from the run in 'age'" in warning for warning in opened.warnings)


@pytest.mark.slow
def test_additions_last_until_they_are_reset_or_the_predictions_change(run):
    added(run, patients=SEX, subgroup="sex")
    assert ADDED in added(run, operating_point="threshold=0.2").tables["subgroups"]
    again = cvrunner.cross_validate(TABLE, run, **BINARY, operating_point="youden", permutations=2)
    assert {"subgroups", "permutations"} <= set(again.tables)
    assert "subgroups" not in added(run, reset=True, primary_metric="nll").tables
    assert not (run / "added_columns.parquet").exists()
    assert ADDED not in cvrunner.cross_validate(TABLE, run, **BINARY, seed=1).comparisons


@pytest.mark.slow
def test_a_column_may_differ_between_a_patients_units(tmp_path):
    knees = pd.concat([TABLE.assign(side="left", dead=1 - TABLE["dead"]), TABLE.assign(side="right")])
    knees["pain"] = np.random.default_rng(0).choice(["no", "yes"], len(knees))
    settings, asked = BINARY | {"unit": "side"}, ["side", "pain"]
    run = cvrunner.cross_validate(knees, tmp_path / "a", **settings)
    added(run, subgroup="side")
    rows = rows_added(added(run, patients=knees[::-1], subgroup="pain").tables["subgroups"])
    assert_frame_equal(
        rows, cvrunner.cross_validate(knees, tmp_path / "b", **settings, subgroup=asked).tables["subgroups"]
    )


def test_a_users_file_of_the_same_name_is_kept(run):
    (run / "added_columns.parquet").write_text("mine")
    with pytest.raises(cvrunner.InputError, match=r"added_columns\.parquet"):
        added(run, patients=SEX)
    assert (run / "added_columns.parquet").read_text() == "mine"


@pytest.mark.slow
def test_every_form_of_the_report_marks_them_and_needs_neither_torch_nor_ray(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "stored/1c1b4aa/binary", tmp_path / "run")
    patients = cvrunner.load_run(run).images["patient"].unique()
    pd.DataFrame({"patient": patients, "scanner": np.resize(["<b>old", "new"], len(patients))}).to_csv(
        tmp_path / "more.csv", index=False
    )
    asked = {"patients": "more.csv", "subgroup": "scanner", "operating_point": "youden", "primary_metric": "accuracy"}
    script = f"import sys, cvrunner; cvrunner.load_run('run').add_to_report(**{asked}); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not {"torch", "ray"} & set(imported.stdout.split())

    page, word = (run / "report/report.html").read_text(), docx.Document(run / "report/report.docx").paragraphs
    for text in (page, "\n".join(each.text for each in word)):
        assert len(set(re.findall(r"(\w+) \(added afterwards\)", text))) == 5  # a table and a figure end in `subgroup`
        assert "After the results were known, we added these post hoc analyses: results by scanner;" in text
    assert "<b>old" not in page
    tables = cvrunner.load_run(run).tables
    assert {f"{name}.csv" for name in tables} == {path.name for path in (run / "report").glob("*.csv")}
    for name in ("cohort", "subgroups", "comparisons", "operating_points"):
        assert read_table(run / f"report/{name}.csv")[ADDED].tolist() == tables[name][ADDED].tolist()
        assert tables[name][ADDED].any()


@pytest.mark.slow
def test_each_target_of_a_benchmark_takes_the_additions_that_suit_it(tmp_path, blank_figures):
    targets = ["dead", SURVIVAL | {"name": "time"}, CONTINUOUS, {"label_column": "grade", "outcome": "ordinal"}]
    cvrunner.cross_validate(TABLE, tmp_path / "run", **SMALL, arms=ARMS, targets=targets)
    SEX.to_csv(tmp_path / "sex.csv", index=False)
    flags = "--patients", tmp_path / "sex.csv", "--subgroup", "sex", "--primary-metric", "c_index"
    points = "--operating-point", "youden", "--operating-point", "youden,grade=2"
    assert invoke("report", tmp_path / "run", "--operating-point", "youden,grade=7").exit_code == 2
    assert "Added afterwards" in invoke("report", tmp_path / "run", *flags, *points).output

    def with_additions(name):
        rows = read_table(tmp_path / f"run/report/{name}.csv")
        return set(rows["target"][rows[ADDED].eq(True)])

    assert with_additions("subgroups") == {"dead", "time", "size", "grade"}
    assert with_additions("operating_points") == {"dead", "grade"}
    assert with_additions("comparisons") == {"time"}
