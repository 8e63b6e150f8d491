"""Several arms on one set of folds."""

import json

import numpy as np
import pandas as pd
import pytest

import cvrunner
from cvrunner.cohort.reader import read_cohort
from cvrunner.config.loading import load_config
from cvrunner.plan.study import prepare
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.studies import TINY, Transcript, clinical_table, read_table, run_tiny

pytestmark = pytest.mark.slow

FROZEN = {"name": "frozen", "backbone": "test_resnet", "learner": "probe"}
TUNED = {"name": "tuned", "backbone": "test_resnet"}
CLINICAL = {"name": "clinical", "columns": ["age", "Sex"]}
BOTH = FROZEN | CLINICAL | {"name": "both"}
LARGER = FROZEN | {
    "name": "larger",
    "image_size": 48,
    "precision": "fp32",
    "search": {"trials": 2, "probe_c": [0.1, 1]},
}


def with_arms(*arms, **settings):
    return {"backbones": [], "arms": list(arms), **settings}


@pytest.fixture(scope="module")
def patients(cohort, tmp_path_factory):
    return clinical_table(cohort, tmp_path_factory.mktemp("clinical") / "patients.csv")


@pytest.fixture(scope="module")
def run(cohort, patients, tmp_path_factory):
    declared = [{"method": "both/mean", "reference": "clinical/mean"}]
    settings = with_arms(FROZEN, TUNED, CLINICAL, BOTH, LARGER, patients=patients, primary_comparisons=declared)
    return cvrunner.fixed_split(cohort, tmp_path_factory.mktemp("arms"), **TINY | settings, quiet=True)


def test_each_arm_has_its_rows_and_a_question_is_one_declared_row(run):
    methods = run.patients.groupby("backbone", sort=False)["method"].unique().map(list).to_dict()
    assert methods == {
        name: ["mean"] if name == "clinical" else ["mean", "platt"]
        for name in ("frozen", "tuned", "clinical", "both", "larger")
    }
    (row,) = run.comparisons.query("family == 'primary' and metric == 'brier'").itertuples()
    assert (row.backbone, row.reference_backbone) == ("both", "clinical")
    stored = read_run(RunFolder(run.path))
    assert {name: each.image_size for name, each in stored.record.backbones.items()} == {
        "frozen": 32,
        "tuned": 32,
        "both": 32,
        "larger": 48,
    }
    assert set(stored.trials["backbone"]) == {"larger"}


def test_predict_serves_every_arm(run, cohort, patients):
    predicted = cvrunner.predict(run, cohort, allow_seen=True, patients=patients, quiet=True).patients.query("not seen")
    assert predicted["backbone"].tolist() == run.patients["backbone"].tolist()
    np.testing.assert_allclose(predicted["probability"], run.patients["probability"], atol=1e-5)
    with pytest.raises(cvrunner.InputError, match="There is no column 'age'"):
        cvrunner.predict(run, cohort, allow_seen=True)


def test_predict_says_when_a_category_is_not_the_runs(run, cohort, patients, tmp_path, capsys):
    table = pd.read_csv(patients)
    table.replace({"F": "female", "M": "male"}).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(cvrunner.InputError, match="`sex` has 'female', 'male', but the run knows 'f', 'm'"):
        cvrunner.predict(run, cohort, allow_seen=True, patients=tmp_path / "new.csv")
    table.replace({"F": "X"}).to_csv(tmp_path / "new.csv", index=False)
    cvrunner.predict(run, cohort, allow_seen=True, patients=tmp_path / "new.csv")
    assert "The run never saw 'x' in `sex`" in capsys.readouterr().out


def test_an_arm_equals_the_short_form_and_another_trains_only_itself(cohort, finished, patients):
    before = cvrunner.load_run(finished).patients
    assert not run_tiny(cohort, finished, **with_arms(TUNED, CLINICAL, patients=patients)).worked("fit")
    after = cvrunner.load_run(finished).patients.query("backbone == 'tuned'")
    assert after["probability"].tolist() == before["probability"].tolist()
    progress = run_tiny(cohort, finished, **with_arms(TUNED, FROZEN, BOTH, patients=patients))
    assert {progress.tasks[key].title.split()[0] for key in progress.worked("fit")} == {"frozen"}
    assert len(progress.worked("embedding")) == 1


def test_columns_alone_make_a_study_and_one_that_gives_the_label_away_is_named(cohort, tmp_path, monkeypatch):
    table = read_cohort(cohort).images.assign(treated=lambda rows: rows["label"].map({0: "No", 1: "surgery"}))
    monkeypatch.chdir(cohort.parent)
    settings = with_arms({"name": "leak", "columns": "treated"}, image_root=cohort.name)
    run = cvrunner.cross_validate(table, tmp_path, **TINY | settings, quiet=True)
    assert any("gives the label away: `treated`, AUROC 1.00" in warning for warning in run.warnings)
    assert run.metrics.query("metric == 'accuracy'")["estimate"].tolist() == [1]
    monkeypatch.chdir(tmp_path)  # predict remembers where the images are
    predicted = cvrunner.predict(run, table, allow_seen=True).patients
    assert predicted["decision"].tolist() == predicted["label"].tolist()


def test_a_key_that_an_arm_ignores_gets_a_warning(cohort, patients):
    arms = with_arms(FROZEN | {"colour_jitter": 0.3}, TUNED | {"probe_c": 1, "epochs": 1}, CLINICAL | {"epochs": 3})
    study = prepare("cv", load_config(data=cohort, patients=patients, **TINY | arms))
    assert study.warnings == [
        "The arm frozen ignores colour_jitter: its learner is probe.",
        "The arm tuned ignores probe_c: its learner is finetune.",
        "The arm clinical ignores epochs: it has only columns.",
        "No arm reads epochs.",  # the one arm that would has its own
    ]
    assert [arm.epochs for arm in study.arms] == [0, 1]


def test_a_shared_search_gives_each_arm_the_ranges_that_it_can_use(cohort):
    arms = with_arms(
        FROZEN, TUNED, TUNED | {"name": "fixed", "search": None}, search={"probe_c": [1, 2], "weight_decay": [0, 1]}
    )
    study = prepare("cv", load_config(data=cohort, **TINY | arms))
    assert [arm.search and list(arm.search.space) for arm in study.arms] == [["probe_c"], ["weight_decay"], None]


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ([FROZEN, FROZEN | {"name": "Frozen"}], "two arms have the same name"),
        ([{"name": "empty"}], "needs a backbone, features or columns"),
        ([FROZEN | {"name": "a/b"}], "neither / nor :"),
        ([FROZEN | {"name": "pair"}], "give the arm another"),
        ([FROZEN | {"learning_rat": 1}], "no key 'arms.0.learning_rat'. Did you mean 'learning_rate'"),
        ([FROZEN | {"search": {"learning_rate": [1, 2]}}], "search.learning_rate changes nothing"),
        ([CLINICAL | {"columns": ["agee"]}], "It lacks agee.*Did you mean 'age'"),
        ([CLINICAL | {"columns": ["label"]}], "`label` is the label column"),
        ([CLINICAL | {"columns": ["magnification"]}], "must have one value for each patient"),
    ],
)
def test_a_wrong_arm_is_refused_before_any_work(cohort, patients, tmp_path, arms, message):
    with pytest.raises(cvrunner.InputError, match=message):
        run_tiny(cohort, tmp_path / "run", **with_arms(*arms, patients=patients))
    assert not (tmp_path / "run").exists()


def test_a_learning_curve_scores_the_same_patients_and_keeps_the_whole_run(cohort, tmp_path):
    whole = cvrunner.cross_validate(cohort, tmp_path, frozen=True, **TINY, quiet=True).patients
    progress = run_tiny(cohort, tmp_path, progress=Transcript(), frozen=True, learning_curve=[0.5, 1], report=True)
    assert all("at a share of 0.5" in progress.tasks[key].title for key in progress.worked("fit"))
    pd.testing.assert_frame_equal(cvrunner.load_run(tmp_path).patients, whole)
    half, full = (own for _, own in read_run(RunFolder(tmp_path)).curve.groupby("share"))
    assert half[["fold", "patient"]].to_numpy().tolist() == full[["fold", "patient"]].to_numpy().tolist()
    assert (half["training_groups"].to_numpy() < full["training_groups"].to_numpy()).all()
    assert full["probability"].tolist() == whole["probability"].tolist() != half["probability"].tolist()
    assert set(read_table(tmp_path / "report/learning_curve.csv")["share"]) == {0.5, 1}


def test_predict_decides_at_the_threshold_that_the_folds_chose(cohort, tmp_path):
    settings = {"frozen": True, "operating_point": {"sensitivity": 0.9}, "calibration": "affine"}
    run = cvrunner.cross_validate(cohort, tmp_path, **TINY | settings, quiet=True)
    chosen = [json.loads(path.read_text())["thresholds"][0][2] for path in tmp_path.glob("folds/*/fold.json")]
    predicted = cvrunner.predict(run, cohort, methods="mean", allow_seen=True, quiet=True).patients
    assert predicted["threshold"].tolist() == pytest.approx([np.mean(chosen)] * 15)
    assert predicted["decision"].tolist() == (predicted["probability"] >= np.mean(chosen)).tolist()
    assert run.calibration["intercept"].abs().min() > 0
