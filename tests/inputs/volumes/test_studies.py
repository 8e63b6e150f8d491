"""Studies of scans, from their tables to new patients."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cvrunner
from cvrunner.runs.folder import RunFolder
from cvrunner.splits.cross_validation import CrossValidation
from tests.outcomes import CONTINUOUS, SURVIVAL
from tests.scans import (
    FLAT,
    FROZEN_VOLUME,
    LARGEST,
    MEAN,
    PLANES,
    SHAPE,
    SLICES,
    SPACING,
    STUDY,
    VOLUME,
    long_table,
    scan_table,
)
from tests.sources.volumes import rectangle, write_rtstruct, write_series, write_volume
from tests.studies import invoke, read_table

EVERY_ARM = [SLICES, MEAN, LARGEST, PLANES, VOLUME, FROZEN_VOLUME]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    root = tmp_path_factory.mktemp("scans")
    return root, scan_table(root)


def study(scans, out, table=None, **settings):
    root, own = scans
    return cvrunner.cross_validate(own if table is None else table, out, image_root=root, **STUDY | settings)


def test_sequences_may_be_rows_or_columns_in_any_order_and_case(scans, tmp_path):
    rows = long_table(scans[1]).sample(frac=1, random_state=0)
    rows["sequence"] = rows["sequence"].where(rows["age"] % 2 == 0, rows["sequence"].str.upper())
    arms = [LARGEST | {"channels": ["ct", "mr"], "structure": 1}]
    wide = study(scans, tmp_path / "wide", arms=arms)
    long = study(scans, tmp_path / "long", rows, arms=arms, sequence_column="sequence")
    pd.testing.assert_frame_equal(wide.patients, long.patients)

    lacking = rows[(rows["patient"] != "p003") | (rows["sequence"].str.lower() == "ct")]
    with pytest.raises(cvrunner.InputError, match="p003 lacks the sequence mr"):
        study(scans, tmp_path / "lacking", lacking, arms=arms, sequence_column="sequence")
    run = study(scans, tmp_path / "lacking", lacking, arms=arms, sequence_column="sequence", missing_files="exclude")
    assert run.patients["patient"].nunique() == 17


def test_another_window_is_another_arm_and_not_another_cohort(scans, tmp_path):
    soft = LARGEST | {"window": "soft tissue", "structure": 1}
    first = study(scans, tmp_path, arms=[soft])
    fits = set((tmp_path / "fits").iterdir())
    both = study(scans, tmp_path, arms=[soft, soft | {"name": "lung", "window": "lung", "plane": "coronal"}])
    assert len(set((tmp_path / "fits").iterdir()) - fits) == len(fits)
    scores = both.patients.groupby("backbone")["probability"].agg(list)
    assert scores["largest"] == first.patients["probability"].tolist() != scores["lung"]


def test_every_bad_mask_is_named_before_any_training(scans, tmp_path):
    write_volume(tmp_path / "empty.nii", np.zeros(SHAPE, np.uint8), SPACING)
    write_volume(tmp_path / "elsewhere.nii", np.ones(SHAPE, np.uint8), SPACING, (300, 0, 0))
    table = scans[1].copy()
    table.loc[[2, 9], "mask"] = [str(tmp_path / "empty.nii"), str(tmp_path / "elsewhere.nii")]
    with pytest.raises(cvrunner.InputError, match=r"(?s)Cannot use 2 scans.*empty\.nii.*empty.*elsewhere\.nii"):
        study(scans, tmp_path / "run", table, arms=[LARGEST])
    assert not (tmp_path / "run/fits").exists()


@pytest.mark.parametrize(
    ("arm", "given", "message"),
    [
        (LARGEST, {"mask_column": None}, "needs `mask_column` or `point_columns`"),
        (MEAN | {"crop": "point"}, {}, "needs `point_columns`"),
        (SLICES | {"backbone": "monai:resnet10"}, {}, "needs a 2-D backbone"),
        (PLANES | {"slices": "all"}, {}, "Give it `learner: mil`"),
        (VOLUME | {"pretrained": True}, {}, "pretrained only by a file"),
        (VOLUME | {"backbone": "monai:resnet11"}, {}, "no 3-D network 'resnet11'"),
        (MEAN | {"window": [400, 40]}, {}, "not a width and level"),
        (MEAN | {"channels": ["ct", "flair"]}, {}, "flair"),
        (MEAN | {"structure": "tumour"}, {}, "tumour"),
    ],
)
def test_settings_that_cannot_work_are_refused(scans, tmp_path, arm, given, message):
    with pytest.raises(cvrunner.InputError, match=message):
        study(scans, tmp_path, arms=[arm], **given)


@pytest.mark.slow
def test_series_with_contours_give_what_their_nifti_files_give(tmp_path):
    random, rows = np.random.default_rng(0), []
    for patient in range(12):
        values, mask = random.integers(-200, 300, SHAPE).astype(np.int16), np.zeros(SHAPE, np.uint8)
        mask[3:7, 10 : 16 + patient, 8:14] = 1
        write_series(tmp_path / f"{patient}", values, SPACING)
        outlines = [rectangle(15, 19, 27, 31 + 2 * patient, z) for z in (12, 16, 20, 24)]
        write_rtstruct(tmp_path / f"{patient}.dcm", {"GTV-1": outlines, "Cord": [rectangle(1, 1, 5, 5, 0)]})
        write_volume(tmp_path / f"{patient}.nii", values, SPACING)
        write_volume(tmp_path / f"{patient}-mask.nii", mask, SPACING)
        rows.append({"patient": f"p{patient}", "label": patient % 2, "image": f"{patient}", "mask": f"{patient}.dcm"})
    dicom = pd.DataFrame(rows)
    nifti = dicom.assign(image=dicom["image"] + ".nii", mask=dicom["image"] + "-mask.nii")
    runs = [
        study((tmp_path, table), tmp_path / name, arms=[MEAN], window="soft_tissue", structure=structure)
        for name, table, structure in (("dicom", dicom, "gtv-1"), ("nifti", nifti, []))
    ]
    assert runs[0].patients["probability"].tolist() == pytest.approx(runs[1].patients["probability"].tolist(), abs=1e-5)


@pytest.mark.slow
def test_held_out_scans_and_masks_change_nothing_that_their_fold_fits(scans, tmp_path, monkeypatch):
    def fitted(root, table, out):
        folder = RunFolder(study((root, table), out, arms=EVERY_ARM, channels=["ct", "mr"]).path)
        for fold in folder.record().folds:
            weights = [folder.weights(key) for member in fold.fits for key in member.values()]
            yield weights, folder.fold_facts(fold.name) | {"logits": None}

    before, splits = list(fitted(*scans, tmp_path / "a")), RunFolder(tmp_path / "a").splits()
    monkeypatch.setattr(CrossValidation, "split", lambda *_: splits)
    root, held_out = (
        shutil.copytree(scans[0], tmp_path / "data"),
        splits.query("fold == 0 and role == 'test'")["patient"],
    )
    scan_table(tmp_path / "others", seed=1)
    for patient in set(held_out):
        shutil.copytree(tmp_path / "others" / patient, root / patient, dirs_exist_ok=True)
    table = scans[1].assign(label=scans[1]["label"] ^ scans[1]["patient"].isin(held_out))
    after = list(fitted(root, table, tmp_path / "b"))
    assert before[0] == after[0]
    # Of the next fold's two members, one trains on those patients, so in every arm the change must show.
    assert sum(old != new for old, new in zip(before[1][0], after[1][0], strict=True)) == len(EVERY_ARM)


@pytest.mark.slow
@pytest.mark.parametrize(
    "outcome",
    [
        *({"label_column": "grade", "outcome": kind} for kind in ("ordinal", "multiclass")),
        *(SURVIVAL, CONTINUOUS, {"targets": ["label", "dead"]}),
    ],
)
def test_every_kind_of_target_works_in_all_three_ways(tmp_path, outcome):
    scans = tmp_path, scan_table(tmp_path, 45)
    arms = [SLICES | {"epochs": 1}, LARGEST, VOLUME | {"epochs": 1}]
    run = study(scans, tmp_path / "run", arms=arms, structure=1, window=[-100, 300], **outcome)
    run = run["label"] if "targets" in outcome else run
    assert set(run.patients["backbone"]) == {"slices", "largest", "volume"}
    scores = run.metrics.query("backbone == 'largest'").set_index("metric")["estimate"]
    assert scores.filter(regex="^(auroc|macro_auroc|c_index|r2)$").min() > 0.6


@pytest.mark.slow
def test_a_model_of_scans_is_reported_exported_validated_and_explained(scans, tmp_path):
    given = {"arms": EVERY_ARM, "sequence_column": "sequence", "structure": 1, "report": True}
    long_table(scans[1]).to_csv(scans[0] / "long.csv", index=False)
    run = study(scans, tmp_path / "run", scans[0] / "long.csv", **given)
    page = (run.path / "report/report.html").read_text()
    assert "18 scans" in page and "sequence mr" in page and not re.search(r"(?i)\b(magnifications?|image type)\b", page)

    new = long_table(scan_table(tmp_path / "new", 8, seed=1, prefix="new-"))
    new.to_csv(table := tmp_path / "new/long.csv", index=False)
    for arm in EVERY_ARM:
        model = cvrunner.export(run, tmp_path / f"{arm['name']}.cvrunner", arms=arm["name"], onnx=True, quiet=True)
        assert model.with_suffix(".onnx").exists() and b"p003" not in model.read_bytes()
        together = cvrunner.predict(model, table, quiet=True).patients.set_index("patient")["probability"]
        alone = cvrunner.predict(model, new.query("patient == 'new-p005'"), image_root=table.parent, quiet=True)
        assert alone.patients["probability"].tolist() == pytest.approx([together["new-p005"]], abs=1e-5)

    validation = cvrunner.validate(run, table, tmp_path / "external", figures=False, quiet=True)
    assert "percentile 99.5 of the scans of volume" in set(validation.tables["shift"]["name"])
    for source, patient in ((run.path, "p005"), (tmp_path / "external", "new-p005")):
        for arm in EVERY_ARM:
            result = invoke("explain", source, "--patient", patient, "--arm", arm["name"], "--out", tmp_path / "maps")
            assert result.exit_code == 0, result.output
        tables = {path.parent.name: read_table(path) for path in (tmp_path / "maps" / patient).glob("*/*.csv")}
        assert tables["planes"]["plane"].tolist() == ["axial", "coronal", "sagittal"]
        assert tables["slices"]["attention"].sum() == pytest.approx(1, abs=1e-4) and len(tables["volume"]) == 8

    shutil.copy(tmp_path / "new/new-p001/mask.nii", tmp_path / "new/new-p005/mask.nii")
    result = invoke("explain", tmp_path / "external", "--patient", "new-p005", "--out", tmp_path / "maps")
    assert "or its mask is not what was scored" in " ".join(result.output.split())


@pytest.mark.slow
def test_the_audit_draws_the_masks_and_finds_that_their_volume_gives_the_label_away(tmp_path):
    table = scan_table(tmp_path, 24)
    for patient in table.query("label == 1")["patient"]:
        write_volume(tmp_path / patient / "mask.nii", np.pad(np.ones((8, 20, 20), np.uint8), [[2], [6], [6]]), SPACING)
    flags = ["--data", tmp_path / "scans.csv", "--mask-column", "mask", "--out", tmp_path / "audit", "--repeats", 1]
    result = invoke("audit", *flags, "--backbone", FLAT["backbone"], "--no-pretrained", "--image-size", 32)
    assert result.exit_code == 0, result.output
    findings = read_table(tmp_path / "audit/audit.csv").set_index("check")
    assert "alone predicts the label, with patient AUROC 1.00" in findings.loc["Mask volume", "text"]
    colours = np.asarray(Image.open(tmp_path / "audit/masks.png").convert("RGB")).astype(int)
    assert (np.ptp(colours, axis=2) > 100).any()  # an outline, among grey scans
