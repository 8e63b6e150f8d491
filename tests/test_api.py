"""A user's own table, from Python: runs, predictions for new patients, comparisons and tracking."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import cvrunner
from cvrunner.cluster.connection import LOOPBACK_ONLY, NO_REPORTS, environment
from cvrunner.cohort.breakhis import read_breakhis
from cvrunner.run_folder import RunFolder
from tests.runs import TINY, fit_facts, invoke, run_tiny

IDS = {"DC-00-3": "007", "DC-00-4": "7", "F-00-1": "1e3", "F-00-2": "NA"}
METHODS = ["mean", "hierarchical", "platt", "stack", "attention", "attention_anchored"]


@pytest.fixture(scope="module", autouse=True)
def own_ray():
    with environment(NO_REPORTS | LOOPBACK_ONLY):
        import ray
        from ray._private import ray_constants

        ray_constants.ENABLE_RAY_CLUSTER = False
        ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False)
    yield ray
    ray.shutdown()


@pytest.fixture(scope="module")
def table(cohort):
    """Some patients lack a magnification, and one has a single image."""
    images = read_breakhis(cohort).images[3:].drop(index=[9, 22])
    return pd.DataFrame(
        {
            "image": [str(cohort / name) for name in images["image"]],
            "case": images["patient"].replace(IDS),
            "label": images["label"].map({0: "Normal", 1: "tumour"}),
            "magnification": images["magnification"],
        }
    )


@pytest.fixture(scope="module")
def fixed(table, tmp_path_factory, own_ray):
    settings = {"backbones": ["test_resnet", "test_convnext"], "methods": METHODS, "select": "validation"}
    settings |= {"train_fraction": 0.5, "validation_fraction": 0.2, "track": ["tensorboard", "mlflow"]}
    out = tmp_path_factory.mktemp("fixed")
    return cvrunner.fixed_split(table, out, patient_column="case", positive="tumour", **TINY | settings)


@pytest.fixture(scope="module")
def held_out(table, fixed):
    return table[table["case"].isin(fixed.patients["patient"])]


def test_a_run_holds_its_tables_and_leaves_the_callers_ray_running(fixed, own_ray):
    assert own_ray.is_initialized()
    assert set(IDS.values()) <= set(fixed.splits["patient"])
    assert "Leakage audit" in fixed.report.read_text()
    loaded = cvrunner.load_run(str(fixed.path))
    for name in ("patients", "metrics", "comparisons", "calibration"):
        pd.testing.assert_frame_equal(getattr(loaded, name), pd.read_parquet(fixed.path / f"report/{name}.parquet"))


def test_a_moved_run_reproduces_its_test_patients(fixed, held_out, tmp_path):
    moved = shutil.copytree(fixed.path, tmp_path / "moved", ignore=shutil.ignore_patterns("scratch"))
    predicted = cvrunner.predict(moved, held_out)
    keys = ["backbone", "method", "patient"]
    got, expected = (rows.set_index(keys).sort_index() for rows in (predicted.patients, fixed.patients))
    pd.testing.assert_series_equal(got["probability"], expected["probability"], atol=1e-5)
    assert (got["decision"] == (got["probability"] >= 0.5)).all()
    own = got.loc["primary", "mean"]
    auroc = predicted.metrics.query("backbone == 'primary' and method == 'mean' and metric == 'auroc'")
    assert auroc["estimate"].item() == pytest.approx(roc_auc_score(own["label"], own["probability"]))
    np.testing.assert_allclose(predicted.images.groupby("patient")[["attention", "attention_anchored"]].sum(), 1)


def test_unlabelled_folders_are_scored_from_the_command_line(fixed, held_out, tmp_path):
    for row in held_out.itertuples():
        (folder := tmp_path / "new" / row.case / row.magnification.lower()).mkdir(parents=True)
        shutil.copy(row.image, folder / f"{row.Index}.png")
    result = invoke("predict", fixed.path, "--data", tmp_path / "new", "--out", tmp_path / "p.csv", "--method", "stack")
    assert result.exit_code == 0, result.output
    written = pd.read_csv(tmp_path / "p.csv", dtype={"patient": str}, keep_default_na=False)
    expected = fixed.patients.query("method == 'stack'")
    assert written["patient"].tolist() == expected["patient"].tolist()
    np.testing.assert_allclose(written["probability"], expected["probability"], atol=1e-5)
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == ["p-images.csv", "p.csv"]


def test_patients_and_pixels_that_trained_the_run_are_refused(fixed, table, held_out):
    trained = table.drop(held_out.index)[:1]
    with pytest.raises(cvrunner.InputError, match=f"by id: {trained['case'].item()}"):
        cvrunner.predict(fixed, trained)
    with pytest.raises(cvrunner.InputError, match="by an image's pixels: renamed"):
        cvrunner.predict(fixed, trained.assign(case="renamed"))
    with pytest.raises(cvrunner.InputError, match="by their group"):
        cvrunner.predict(fixed, held_out.assign(group=trained["case"].item()))
    allowed = cvrunner.predict(fixed, pd.concat([trained, held_out]), allow_seen=True)
    assert set(allowed.patients.query("seen")["patient"]) == set(trained["case"])
    assert allowed.metrics["note"].str.contains("no external validation").all()


def test_new_images_that_the_run_would_misread_are_refused(fixed, held_out, tmp_path):
    Image.fromarray(np.full((40, 40), 4000, np.uint16)).save(tmp_path / "deep.png")
    for rows, message in (
        (held_out.assign(magnification="63x"), "but the new images have 63X"),
        (held_out.assign(label=1), "there is no label 'tumour'"),
        (held_out[:1].assign(image=str(tmp_path / "deep.png")), "use 12 bits, but the run's use 8"),
    ):
        with pytest.raises(cvrunner.InputError, match=message):
            cvrunner.predict(fixed, rows)


def test_a_frozen_cross_validation_joins_duplicates_and_predicts_with_every_member(table, tmp_path):
    shutil.copy(table.query("case == '007'")["image"].iloc[0], tmp_path / "copy.png")
    copy = table.query("case == '7'")[:1].assign(image=str(tmp_path / "copy.png"))
    settings = TINY | {"patient_column": "case", "positive": "tumour", "frozen": True, "probe_c": 1, "quiet": True}
    run = cvrunner.cross_validate(pd.concat([table, copy]), tmp_path / "run", **settings)
    assert set(run.splits.query("patient in ['007', '7']")["group"]) == {"007+7"}
    assert "Their groups were joined" in run.report.read_text()

    # The mean of the members' own logits, each under its fold's temperature
    image = table.query("case == '1e3'")[:1]
    digest = run.images.set_index("image").loc[image["image"].item(), "pixel_hash"]
    members = [
        pd.read_parquet(run.path / "fits" / member["test_resnet"] / "logits.parquet").set_index("pixel_hash")["logit"][
            digest
        ]
        / temperature
        for fold, temperature in zip(RunFolder(run.path).record()["folds"], run.calibration["temperature"], strict=True)
        for member in fold["fits"]
    ]
    row = cvrunner.predict(run, image, methods="mean", allow_seen=True).patients.iloc[0]
    assert [row["probability"], row["spread"]] == pytest.approx(
        [expit(members).mean(), expit(members).std(ddof=1)], abs=1e-4
    )


def test_own_splits_decide_the_folds(cohort, tmp_path):
    folds = read_breakhis(cohort).patients.assign(fold=lambda rows: rows.index % 2)
    folds.to_csv(tmp_path / "folds.csv")
    run_tiny(cohort, tmp_path / "run", frozen=True, splits=tmp_path / "folds.csv")
    scored = cvrunner.load_run(tmp_path / "run").patients.query("method == 'mean'").sort_values("patient")
    assert scored["fold"].tolist() == folds["fold"].tolist()


def test_runs_and_dataframes_compare(fixed):
    mine = fixed.patients.query("backbone == 'primary' and method == 'mean'").drop(columns="backbone")
    compared = cvrunner.compare({"run": fixed, "mine": mine}, "mine:mean")
    verdicts = compared.comparisons.query("metric == 'brier'").set_index(["backbone", "method"])["verdict"]
    assert (verdicts["run:primary", "mean"], compared.report) == ("identical", None)


def losses_and_brier(fixed):
    fit = next(fit for fit in fit_facts(fixed.path).values() if fit["backbone"] == "test_resnet")
    brier = fixed.metrics.query("backbone == 'pair' and method == 'stack' and metric == 'brier'")["estimate"].item()
    return pytest.approx([epoch["train_loss"] for epoch in fit["history"]]), pytest.approx(brier)


def test_tensorboard_reads_back_the_curves_and_the_metrics(fixed):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def values(run, tag):
        return [event.value for event in EventAccumulator(str(fixed.path / "tensorboard" / run)).Reload().Scalars(tag)]

    read = values("test_resnet-repeat-0-member-0.0", "train_loss"), *values("metrics", "brier/pair/stack")
    assert read == losses_and_brier(fixed)


def test_mlflow_reads_back_the_curves_and_the_metrics(fixed):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{fixed.path}/mlflow.db")
    runs = {
        run.info.run_name: run for run in client.search_runs(client.get_experiment_by_name("cvrunner").experiment_id)
    }
    curve = client.get_metric_history(runs["test_resnet-repeat-0-member-0.0"].info.run_id, "train_loss")
    parent = runs[fixed.path.name].data
    assert ([point.value for point in curve], parent.metrics["brier/pair/stack"]) == losses_and_brier(fixed)
    assert (len(runs), parent.params["epochs"]) == (3, "2")
    assert not Path("mlruns").exists()


def test_a_missing_tracker_is_refused_before_training(cohort, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(cvrunner.InputError, match=r"\[mlflow\] extra"):
        run_tiny(cohort, tmp_path, track="mlflow")
