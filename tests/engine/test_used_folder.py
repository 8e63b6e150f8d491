"""Whatever setting changes, a folder that was used before gives the tables of a fresh one, or refuses."""

import json
import shutil
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cvrunner
from cvrunner.config.config import Config
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.bags import planted_bags
from tests.scans import long_table, scan_table
from tests.studies import Quantile

PATIENTS = 24
FROZEN = {
    **{"data": "cohort.csv", "backbones": ["test_resnet"], "pretrained": False, "frozen": True, "image_size": 32},
    **{"folds": 3, "repeats": 1, "inner_folds": 2, "methods": ["mean", "hierarchical"]},
    **{"executor": "inline", "cpus_per_fit": 1, "report": False, "figures": False, "quiet": True},
}
TUNED = {"frozen": False, "epochs": 2, "batch_size": 8, "learning_rate": 1e-2, "schedule": "cosine", "refits": False}
PLATEAU = TUNED | {"schedule": "plateau", "epochs": 5, "plateau_patience": 0, "stop_patience": 4}
BAGS = {"backbones": [], "features": "bags", "frozen": False, "epochs": 2}
GRADES = {"label_column": "grade", "outcome": "multiclass"}
WORDS = {"label_column": "finding", "positive": ["tumour"]}
TWO = {"backbones": ["test_resnet", "test_convnext"]}
CLINICAL = {"backbones": [], "arms": [{"name": "clinical", "columns": ["age"]}], "patients": "patients.xlsx"}
CLINICAL |= {"patients_sheet": "first", "patients_id_column": "id"}
SURVIVAL = {"outcome": "survival", "time_column": "days", "event_column": "dead", "horizon": 365}
SURVIVAL |= {"methods": ["mean"], "refits": False}
DATED = SURVIVAL | {"start_column": "seen", "time_column": "last_seen"}
SCANS = {"data": "scans/scans.csv", "mask_column": "mask", "methods": ["mean"], "refits": False}
FIXED = {"design": "fixed-split"}
TEMPORAL = {"date_column": "last_seen", "hold_out_latest": 0.3}
OWN_FOLDS = {"splits": "folds.xlsx", "splits_sheet": "first", "fold_column": "fold"}

# For each key: a study that reads it, and another value, which must change what a fresh folder holds.
CHANGES = {
    "data": ({}, "shifted.csv"),
    "group_by": ({}, "site"),
    "sheet": ({"data": "cohort.xlsx", "sheet": "first"}, "second"),
    "encoding": ({"data": "accented.csv", "encoding": "cp1252"}, "cp1251"),
    "patients": (CLINICAL, "other_patients.xlsx"),
    "patients_id_column": (CLINICAL, "other_id"),
    "patients_sheet": (CLINICAL, "second"),
    "patient_pattern": ({"data": "nameless.csv", "patient_pattern": r"(p\d+)-"}, r"p(\d+)-"),
    "unit": ({}, ["magnification"]),
    "positive": (WORDS, ["cyst"]),
    "negative": (WORDS | {"label_separator": "|"}, ["cyst", "normal"]),
    "exclude": (WORDS, ["cyst"]),
    "label_separator": (WORDS, "|"),
    "image_root": ({}, "darker"),
    "image_column": ({}, "other_image"),
    "patient_column": ({}, "other_patient"),
    "label_column": ({}, "other_label"),
    "magnification_column": ({}, "stain"),
    "group_column": ({}, "family"),
    "duplicates": ({"image_column": "copied_image"}, "report"),
    "intensity": ({}, {"window": [50, 200]}),
    "outcome": (GRADES, "ordinal"),
    "classes": (GRADES | {"outcome": "ordinal"}, ["1", "0", "2"]),
    "time_column": (SURVIVAL, "other_days"),
    "event_column": (SURVIVAL, "other_label"),
    "start_column": (DATED, "first_seen"),
    "time_unit": (SURVIVAL | {"time_column": "other_days", "time_unit": "days", "horizon": "80 weeks"}, "weeks"),
    "horizon": (SURVIVAL, 300),
    "event": (SURVIVAL | {"event_column": "other_label"}, ["0"]),
    "censored": (SURVIVAL | {"event_column": "other_label"}, ["1"]),
    "splits": ({}, "folds.csv"),
    "splits_sheet": (OWN_FOLDS, "second"),
    "fold_column": (OWN_FOLDS, "other"),
    "leave_one_out": ({}, "site"),
    "date_column": (TEMPORAL, "year"),
    "hold_out_from": (TEMPORAL | {"hold_out_latest": None, "hold_out_from": "2021-01-01"}, "2021-06-01"),
    "hold_out_latest": (TEMPORAL, 0.5),
    "seed": ({}, 1),
    "folds": ({}, 4),
    "repeats": ({}, 2),
    "inner_folds": ({}, 3),
    "train_fraction": (FIXED, 0.5),
    "validation_fraction": (FIXED | {"train_fraction": 0.5}, 0.3),
    "backbones": ({}, ["test_convnext"]),
    "arms": (CLINICAL, [{"name": "clinical", "columns": ["age"], "backbone": "test_resnet"}]),
    "select": (TWO, "validation"),
    "learning_curve": ({}, [0.7]),
    "rules": ({"rules": [Quantile((0.25,))]}, [Quantile((0.75,))]),
    "methods": ({}, ["mean", "platt"]),
    "defaults": ({}, "study"),
    "primary_method": ({}, "platt"),
    "grade_rule": (GRADES | {"outcome": "ordinal"}, "likeliest"),
    "top_k": ({"methods": ["mean", "top_k"]}, 1),
    "calibration": ({}, "temperature"),
    "operating_point": ({}, "youden"),
    "primary_metric": ({}, "nll"),
    "margin": ({}, 0.9),
    "refits": ({}, False),
    "permutations": ({"permutations": 2}, 3),
    "primary_comparisons": ({}, [{"method": "hierarchical", "reference": "mean"}]),
    "ece_bins": ({}, 3),
    "frozen": (TUNED, True),
    "learner": (BAGS, "probe"),
    "features": (BAGS, "other/bags"),
    "model_arguments": (BAGS, {"hidden": 16}),
    "max_bag_size": (BAGS, 3),
    "pooling": ({"backbones": ["test_vit"]}, "mean"),
    "normalisation": ({}, {"mean": [0.1], "std": [0.9]}),
    "probe_c": ({}, 1),
    "penalty": (CLINICAL | {"arms": [{"name": "both", "columns": ["age"], "backbone": "test_resnet"}]}, "auto"),
    "image_size": ({}, 40),
    "framing": ({"framing": "crop"}, "whole"),
    "precision": ({"precision": "fp32"}, "bf16"),
    "epochs": (TUNED, 1),
    "batch_size": (TUNED, 4),
    "learning_rate": (TUNED, 1e-3),
    "weight_decay": (TUNED, 1),
    "schedule": (TUNED, "plateau"),
    "plateau_patience": (PLATEAU, 5),
    "stop_patience": (PLATEAU, 1),
    "min_crop_area": (TUNED, 0.3),
    "flip_probability": (TUNED, 0),
    "horizontal_flip": (TUNED, False),
    "vertical_flip": (TUNED, 0.9),
    "rotation_degrees": (TUNED, 90),
    "colour_jitter": (TUNED, 0.5),
    "augmentation_strength": (TUNED, 2),
    "stain_jitter": (TUNED, 0.2),
    "optimiser": (TUNED | {"weight_decay": 0.1}, "adamw"),
    "last_blocks": (TUNED, 1),
    "gradient_accumulation": (TUNED, 2),
    "mask_column": (SCANS, "other_mask"),
    "sequence_column": (SCANS | {"data": "scans/long.csv", "sequence_column": "sequence"}, "other_sequence"),
    "point_columns": (SCANS | {"mask_column": None, "point_columns": ["x", "y", "z"]}, ["y", "x", "z"]),
    "slices": (SCANS, "three_planes"),
    "plane": (SCANS, "coronal"),
    "spacing": (SCANS, 3),
    "size": (SCANS | {"backbones": ["monai:resnet10"], "model_arguments": {"widen_factor": 0.125}, "size": 16}, 20),
    "window": (SCANS, "lung"),
    "channels": (SCANS, ["lung", "bone"]),
    "structure": (SCANS, 1),
    "crop": (SCANS, "none"),
    "crop_margin": (SCANS, 2),
    "merge_bags": (BAGS, True),
    "where": ({}, {"magnification": "40X"}),
    "search": ({"search": {"trials": 2, "probe_c": [0.1, 1]}}, {"trials": 2, "probe_c": [1e-3, 10]}),
}
# These are changed too, but alter only other tables, or none.
OTHER_CHANGES = {
    "blank_labels": ({}, "exclude"),
    "missing_files": ({}, "exclude"),
    "prevalence": ({}, 0.1),
    "subgroup": ({}, ["site"]),
    "characteristics": ({}, ["site"]),
    "keep_weights": ({"keep_weights": "none"}, "all"),
    "examples": ({}, False),
    "report": ({}, True),
    "figures": ({}, True),
    "patient_ids": ({}, True),
    "labels": ({}, {"mean": "Mean"}),
    "trust_remote_code": ({}, True),
    "cache": ({}, "cache"),
    "activation_checkpointing": (TUNED, True),
}
NOT_CHANGED = {
    "out",  # which is the folder
    *("targets", "joint", "models"),  # which tests/commands/test_benchmark.py and test_users_models.py change
    *("pretrained", "orientation"),  # they need a download or volumes, and alter the weights' or the images' hashes
    *("track", "mlflow_uri"),  # which only receive results
    # These say where a fit runs, which may alter its rounding and nothing else.
    *("executor", "address", "gpus_per_fit", "cpus_per_fit", "max_concurrent_fits", "pack_gpus", "images_on_gpu"),
    *("cudnn_benchmark", "compile", "runtime", "retries", "wait_minutes"),
}


def write_workbook(path, first, second):
    with pd.ExcelWriter(path) as book:
        first.to_excel(book, sheet_name="first", index=False)
        second.to_excel(book, sheet_name="second", index=False)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A synthetic cohort, with a second version of every column and file."""
    root, random = tmp_path_factory.mktemp("settings"), np.random.default_rng(0)
    patient = np.arange(2 * PATIENTS) // 2
    names = np.array([f"p{own:02}-{row % 2}.png" for row, own in enumerate(patient)])
    grade, sizes = patient % 3, (5, 9)
    for folder in ("darker", "bags", "other/bags"):
        (root / folder).mkdir(parents=True)
    for name, own in zip(names, grade, strict=True):
        pixels = random.integers(40, 160, (4, 4, 3)).repeat(10, 0).repeat(10, 1) + np.array([15 * own, 0, 0])
        Image.fromarray(pixels.astype(np.uint8)).save(root / name)
        Image.fromarray((pixels // (1 + (name < "p05"))).astype(np.uint8)).save(root / "darker" / name)
    for folder, shift in (("bags", 0), ("other/bags", 1)):
        for name, bag in zip(names, planted_bags(grade > 0, sizes=sizes, share=0.3), strict=True):
            np.save(root / folder / f"{name[:-4]}.npy", bag**2 if shift else bag)
    shutil.copy(root / names[0], root / "copy.png")

    ids = np.array([f"p{own:02}" for own in patient])
    table = pd.DataFrame({"image": names, "patient": ids, "label": np.minimum(grade, 1), "grade": grade})
    table = table.assign(
        magnification=["40X", "100X"] * PATIENTS,
        stain=random.choice(["HE", "IHC"], len(table)),
        finding=np.array(["normal", "cyst", "tumour"])[grade],
        site=[f"site {own // 6}" for own in patient],
        family=[f"f{own if own < 18 else own - 3}" for own in patient],
        other_image=np.roll(names, 6),
        copied_image=np.where(np.arange(len(names)) == 6, "copy.png", names),
        other_patient=np.roll(ids, 6),
        other_label=patient % 2,
        days=30 * (1 + patient),
        other_days=np.where(patient < 12, 4 * (1 + patient), 40 * patient),
        dead=(patient % 4 > 0).astype(int),
        seen="2020-01-01",
        year=2030 - patient,
        first_seen="2019-12-01",
        last_seen=pd.Timestamp("2020-01-01") + pd.to_timedelta(30 * (1 + patient), "D"),
    )
    shifted = table.assign(image=table["other_image"])
    table.to_csv(root / "cohort.csv", index=False)
    shifted.to_csv(root / "shifted.csv", index=False)
    table[["image", "label", "magnification"]].to_csv(root / "nameless.csv", index=False)
    table.assign(magnification=["é", "à"] * PATIENTS).to_csv(root / "accented.csv", index=False, encoding="cp1252")
    write_workbook(root / "cohort.xlsx", table, shifted)

    each = np.unique(ids)
    for name in ("patients.xlsx", "other_patients.xlsx"):
        ages = (pd.DataFrame({"id": each, "other_id": each[::-1], "age": random.normal(60, 9, PATIENTS)}) for _ in "12")
        write_workbook(root / name, *ages)
    folds = pd.DataFrame({"patient": each, "fold": np.arange(PATIENTS) // 8, "other": np.arange(PATIENTS) // 3 % 3})
    folds[["patient", "fold"]].to_csv(root / "folds.csv", index=False)
    write_workbook(root / "folds.xlsx", folds, folds.assign(fold=folds["other"]))

    scans = scan_table(root / "scans")
    scans.assign(other_mask=np.roll(scans["mask"], 1)).to_csv(root / "scans/scans.csv", index=False)
    rows = long_table(scans)
    rows.assign(other_sequence=rows["sequence"].map({"ct": "b", "mr": "a"})).to_csv(
        root / "scans/long.csv", index=False
    )
    return root


def tables_of(out, settings):
    """Runs the study, and returns all that its tables are made of, and the tables that take a decision."""
    settings = FROZEN | settings
    command = cvrunner.fixed_split if settings.pop("design", "") else cvrunner.cross_validate
    run = command(out=out, **settings)
    stored = read_run(RunFolder(out))
    tables = {each.name: getattr(stored, each.name) for each in fields(stored)} | vars(run)
    tables |= {name: pd.DataFrame(scores) for name, scores in stored.permutations.items()}
    found = {name: table.to_csv() for name, table in tables.items() if isinstance(table, pd.DataFrame)}
    histories = [[epoch["learning_rate"] for epoch in fit["history"]] for fit in stored.fits.values()]
    return found | {"audit": stored.record.audit, "classes": stored.record.classes, "histories": histories}


@pytest.fixture(scope="module")
def used(root):
    """Returns the folder and the tables of a study, which runs once."""
    runs = {}

    def folder_of(settings):
        if (name := json.dumps(settings, default=lambda rule: vars(rule))) not in runs:
            runs[name] = (out := root / f"used-{len(runs)}"), tables_of(out, settings)
        return runs[name]

    return folder_of


def test_every_key_is_listed():
    listed = [*CHANGES, *OTHER_CHANGES, *NOT_CHANGED]
    assert sorted(listed) == sorted(Config.model_fields)


@pytest.mark.parametrize(
    "key", [key if key == "outcome" else pytest.param(key, marks=pytest.mark.slow) for key in CHANGES | OTHER_CHANGES]
)
def test_a_used_folder_gives_the_tables_of_a_fresh_one_or_refuses(key, root, used, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    settings, value = (CHANGES | OTHER_CHANGES)[key]
    folder, before = used(settings)
    fresh = tables_of(tmp_path / "fresh", settings | {key: value})
    assert key in OTHER_CHANGES or fresh != before
    try:
        again = tables_of(shutil.copytree(folder, tmp_path / "used"), settings | {key: value})
    except cvrunner.InputError as error:
        assert "holds a run on a different cohort" in str(error)
    else:
        assert [name for name in fresh if again[name] != fresh[name]] == []
