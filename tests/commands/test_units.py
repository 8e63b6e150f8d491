"""The label belongs to a part of the patient: here, to one of two sides."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from statsmodels.api import OLS
from statsmodels.stats.proportion import proportion_confint

import cvrunner
from cvrunner.cohort.reader import read_cohort
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.studies import TINY, read_table

SETTINGS = TINY | {"unit": "side", "methods": ["mean", "platt", "attention_anchored"], "quiet": True, "report": True}


@pytest.fixture(scope="module")
def knees(cohort):
    """15 patients with two sides of two images each. Every third patient's sides differ in label."""
    images = read_cohort(cohort).images
    number, left = pd.factorize(images["patient"])[0], images["magnification"].isin(["40X", "100X"])
    return pd.DataFrame(
        {
            "image": [str(cohort / name) for name in images["image"]],
            "patient": images["patient"],
            "side": np.where(left, "L", "R"),
            "label": images["label"] ^ (left & (number % 3 == 0)),
        }
    )


@pytest.fixture(scope="module")
def run(knees, tmp_path_factory):
    """One more patient's rows have no label, and the first two patients only train."""
    root, who = tmp_path_factory.mktemp("knees"), knees[["patient"]].drop_duplicates()
    who.assign(age=range(50, 65)).to_csv(root / "clinical.csv", index=False)
    who.assign(fold=[-1, -1, *(n % 3 for n in range(13))]).to_csv(root / "folds.csv", index=False)
    unread = pd.DataFrame([{"image": "lost.png", "patient": "x", "side": "L", "label": None}])
    settings = {"patients": root / "clinical.csv", "splits": root / "folds.csv", "blank_labels": "exclude"}
    return cvrunner.cross_validate(pd.concat([knees, unread]), root / "run", **SETTINGS | settings)


def test_units_are_scored_and_patients_stay_whole(knees, run):
    assert (run.splits.groupby(["fold", "inner", "patient"])["role"].nunique() == 1).all()
    written = read_table(run.path / "report/patients.csv").query("method == 'mean'").set_index(["patient", "unit"])
    expected = knees.groupby(["patient", "side"])["label"].first().drop(knees["patient"].unique()[:2])
    assert written["label"].to_dict() == expected.to_dict()
    images = read_run(RunFolder(run.path)).image_predictions.query("role == 'test'")
    by_hand = (
        images.join(run.images[["patient", "unit"]], on="image").groupby(["patient", "unit"])["probability"].mean()
    )
    np.testing.assert_allclose(written["probability"].sort_index(), by_hand)
    assert run.patients["probability"].notna().all()


def test_the_statistics_score_units_and_count_patients(run):
    scores = run.patients.pivot(
        index=["patient", "unit", "label"], columns="method", values="probability"
    ).reset_index()
    metrics = run.metrics.query("method == 'mean'").set_index("metric")
    assert metrics.loc["auroc", "estimate"] == pytest.approx(roc_auc_score(scores["label"], scores["mean"]))
    wilson = proportion_confint(13 * metrics.loc["accuracy", "estimate"], 13, method="wilson")
    assert metrics.loc["accuracy", ["low", "high"]].tolist() == pytest.approx(wilson)
    gaps = (scores["platt"] - scores["label"]) ** 2 - (scores["mean"] - scores["label"]) ** 2
    clusters = {"groups": pd.factorize(scores["patient"])[0]}
    test = OLS(gaps, np.ones(26)).fit(cov_type="cluster", cov_kwds=clusters, use_t=True)
    ours = run.comparisons.query("method == 'platt' and metric == 'brier'")["p_patient"]
    assert ours.item() == pytest.approx(test.pvalues.item())


def test_the_run_says_what_it_scored_and_left_out_and_keeps_the_patient_columns(run):
    ages = pd.read_csv(run.path.with_name("clinical.csv"), dtype="str").sort_values("patient")
    page = run.report.read_text()
    assert "On 26 sides of 13 held-out patients, the primary" in page
    assert '<td>the label is blank</td><td class="n">1</td><td class="n">1</td>' in page
    assert "never holds out 2 patients" in page
    kept = pd.read_parquet(run.path / "patient_columns.parquet").drop(columns="unit").drop_duplicates()
    assert kept.to_dict("list") == ages.to_dict("list")


def test_its_table_of_units_can_be_compared(run):
    again = cvrunner.compare(run.path / "report/patients.csv", "mean")
    pd.testing.assert_frame_equal(again.metrics, run.metrics)
    whole = run.patients.drop_duplicates(["patient", "method"]).drop(columns="unit")
    with pytest.raises(cvrunner.InputError, match="these have no `unit`"):
        cvrunner.compare({"run": run, "whole": whole}, "run:mean")


def test_predict_scores_units_as_the_run_did(knees, tmp_path):
    run = cvrunner.fixed_split(knees, tmp_path, **SETTINGS | {"frozen": True})
    predicted = cvrunner.predict(run, knees, allow_seen=True).patients.query("not seen").reset_index(drop=True)
    columns = ["patient", "unit", "label", "method", "probability"]
    pd.testing.assert_frame_equal(predicted[columns], run.patients[columns], atol=1e-5)
