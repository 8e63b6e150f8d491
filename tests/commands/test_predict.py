"""Predictions for new patients."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import cvrunner
from cvrunner.runs.folder import RunFolder
from tests.studies import TINY, invoke, run_tiny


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
        (held_out.assign(label=1), "never saw the labels '1'"),
        (held_out[:1].assign(image=str(tmp_path / "deep.png")), "use 12 bits, but the run's use 8"),
    ):
        with pytest.raises(cvrunner.InputError, match=message):
            cvrunner.predict(fixed, rows)


def test_a_frozen_cross_validation_joins_duplicates_and_predicts_with_every_member(table, tmp_path):
    shutil.copy(table.query("case == '007'")["image"].iloc[0], tmp_path / "copy.png")
    copy = table.query("case == '7'")[:1].assign(image=str(tmp_path / "copy.png"))
    settings = TINY | {"patient_column": "case", "positive": "tumour", "frozen": True, "probe_c": 1, "report": True}
    run = cvrunner.cross_validate(pd.concat([table, copy]), tmp_path / "run", **settings)
    assert set(run.splits.query("patient in ['007', '7']")["group"]) == {"007+7"}
    assert "Their groups were joined" in run.report.read_text()

    # The mean of the members' own logits, each under its fold's calibration
    image = table.query("case == '1e3'")[:1]
    digest = run.images.set_index("image").loc[image["image"].item(), "pixel_hash"]
    members = [
        pd.read_parquet(run.path / "fits" / member["test_resnet"] / "logits.parquet").set_index("pixel_hash")["logit"][
            digest
        ]
        / row.temperature
        + row.intercept
        for fold, row in zip(RunFolder(run.path).record().folds, run.calibration.itertuples(), strict=True)
        for member in fold.fits
    ]
    row = cvrunner.predict(run, image, methods="mean", allow_seen=True).patients.iloc[0]
    assert [row["probability"], row["spread"]] == pytest.approx(
        [expit(members).mean(), expit(members).std(ddof=1)], abs=1e-4
    )


def test_naming_the_other_class_turns_the_probabilities_with_the_labels(fixed, held_out):
    usual, turned = (cvrunner.predict(fixed, held_out, positive=word) for word in ("tumour", "normal"))
    np.testing.assert_array_equal(turned.patients["label"], 1 - usual.patients["label"])
    for table in ("patients", "images"):
        np.testing.assert_allclose(getattr(turned, table)["probability"], 1 - getattr(usual, table)["probability"])
    scores = [each.metrics.query("metric in ('auroc', 'brier')")["estimate"] for each in (usual, turned)]
    np.testing.assert_allclose(*scores)


def test_a_label_that_the_run_never_saw_is_not_taken_for_negative(fixed, held_out):
    misspelt = held_out["case"] == held_out.query("label == 'tumour'")["case"].iloc[0]
    with pytest.raises(cvrunner.InputError, match="never saw the labels 'tumor'"):
        cvrunner.predict(fixed, held_out.assign(label=held_out["label"].mask(misspelt, "tumor")))


def test_a_blank_tile_makes_no_new_patient_seen(cohort, tmp_path):
    data, new = shutil.copytree(cohort, tmp_path / "data"), tmp_path / "new/stranger/40X"
    new.mkdir(parents=True)
    for path in (data / "SOB_B_F-00-1-40-002.png", new / "glass.png"):
        Image.new("RGB", (60, 40), "white").save(path)
    run_tiny(data, tmp_path / "run", frozen=True)
    assert set(cvrunner.predict(tmp_path / "run", tmp_path / "new").patients["patient"]) == {"stranger"}
    shutil.copy(data / "SOB_B_F-00-1-40-001.png", new / "tissue.png")
    with pytest.raises(cvrunner.InputError, match="by an image's pixels: stranger"):
        cvrunner.predict(tmp_path / "run", tmp_path / "new")
