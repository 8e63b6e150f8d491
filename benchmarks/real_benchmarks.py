"""Runs three benchmarks of real cohorts, and prints their leaderboards.

    python -m benchmarks.real_benchmarks DATA FOLDER [--study NAME]

DATA holds odir/, tcga-kidney/ and tcga-pan/. FOLDER keeps the runs, so the command resumes. The networks are trained
briefly, to fit a laptop. The exit status is 1 if the frozen arm misses its aim on ODIR.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import cvrunner
from benchmarks.real_cohorts import kidney_bags

LEAST_ODIR_AUROC = 0.74
SURVIVAL = {"outcome": "survival", "time_column": "os_days", "event_column": "os_event", "horizon": 1825}


def odir(data: Path, folder: Path) -> dict:
    backbone = {"backbone": "resnet18.a1_in1k"}
    joint = {
        "joint": True,
        "image_size": 128,
        "last_blocks": 2,
        "epochs": 4,
        "schedule": "cosine",
        "learning_rate": 1e-3,
    }
    return {
        "data": data / "odir/images.csv",
        "targets": ["normal", "diabetes", "glaucoma", "cataract", "amd", "hypertension", "myopia", "other"],
        "arms": [{"name": "frozen", "learner": "probe"} | backbone, {"name": "joint"} | backbone | joint],
        "repeats": 1,
    }


def kidney(data: Path, folder: Path) -> dict:
    stages = {"outcome": "ordinal", "classes": ["Stage I", "Stage II", "Stage III", "Stage IV"]}
    arms = [{"name": name, "learner": name, "epochs": 10} for name in ("mean_pool", "max_pool", "mil", "clam")]
    arms.append({"name": "transmil", "learner": "transmil", "epochs": 3, "model_arguments": {"hidden": 64, "heads": 4}})
    return {
        "data": data / "tcga-kidney/slides.csv",
        "image_column": "slide",
        "features": kidney_bags(data, folder),
        "targets": [
            {"name": "subtype", "label_column": "cancer", "outcome": "multiclass"},
            {"name": "stage", "label_column": "stage"} | stages,
            {"name": "kirc-survival", "where": {"cancer": "KIRC"}} | SURVIVAL,
        ],
        "arms": [{"name": "probe", "learner": "probe"}, *arms],
        "group_by": "site",
        "repeats": 1,
    }


def pan_cancer(data: Path, folder: Path) -> dict:
    if not (means := folder / "means").exists():
        means.mkdir(parents=True)
        values = np.load(data / "tcga-pan/means.npz")["features_x8"] / np.float32(8)
        for name, row in zip(pd.read_csv(data / "tcga-pan/slides.csv")["slide"], values, strict=True):
            np.save(means / f"{name}.npy", row[None])
    return {
        "data": data / "tcga-pan/slides.csv",
        "image_column": "slide",
        "targets": [{"for_each": "cancer"} | SURVIVAL | {"horizon": 1095}],
        "arms": [
            {"name": "probe", "learner": "probe", "features": means},
            {"name": "age and sex", "columns": ["age", "sex"]},
        ],
        "figures": False,
    }


STUDIES = {"odir": odir, "kidney": kidney, "pan-cancer": pan_cancer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--study", action="append", choices=STUDIES)
    options, missed = parser.parse_args(), False
    for name in options.study or STUDIES:
        run = cvrunner.cross_validate(out=options.folder / name, **STUDIES[name](options.data, options.folder))
        leading = run.metrics.merge(run.leaderboard[["backbone", "method"]]).query(
            "metric in ('auroc_per_fold', 'c_index')"
        )
        scores = leading.drop_duplicates(["target", "backbone"]).pivot(
            index="target", columns="backbone", values="estimate"
        )
        print(run, run.leaderboard.round(3).to_string(), scores.round(3).to_string(), sep="\n", flush=True)
        missed |= name == "odir" and scores["frozen"].mean() < LEAST_ODIR_AUROC
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
