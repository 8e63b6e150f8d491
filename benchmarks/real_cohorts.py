"""Whether the defaults give calibrated probabilities on real cohorts, and scores as good as another release's.

    python -m benchmarks.real_cohorts DATA FOLDER [--study NAME] [--against CHECKOUT]

DATA holds tcga-kidney/, odir/, knee-kl/ and breakhis-sample/, which docs/architecture.md describes. FOLDER keeps the
runs, so the command resumes. CHECKOUT is the source of the other release. The exit status is 1 if an aim is missed.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from cvrunner.cohort.reader import read_cohort

LARGE_COHORT = 500
MAX_INTERCEPT, SLOPES, LEAST_KAPPA = 0.25, (0.75, 1.35), 0.47
RESNET = ["--frozen", "--backbone", "resnet50.a1_in1k"]


def kidney_bags(data: Path, folder: Path) -> Path:
    """Returns a folder with a file for each slide, which it writes once."""
    slides, bags = pd.read_csv(data / "tcga-kidney/slides.csv", dtype=str), folder / "kidney"
    if not bags.exists():
        stored = np.load(data / "tcga-kidney/bags.npz")
        bags.mkdir(parents=True)
        for name, bag in zip(slides["slide"], np.split(stored["features_x8"], stored["offsets"][1:-1]), strict=True):
            np.save(bags / f"{name}.npy", bag.astype(np.float32) / 8)
    return bags


def studies(data: Path, folder: Path) -> dict[str, list]:
    """Writes the tables and features that the studies read, and returns the flags of each."""
    bags = kidney_bags(data, folder)
    sample = read_cohort(data / "breakhis-sample").images
    sample[["image", "patient", "group", "label"]].to_csv(folder / "breakhis.csv", index=False)
    kich = ["--data", data / "tcga-kidney/slides.csv", "--features", bags, "--image-column", "slide"]
    kich += ["--label-column", "cancer", "--positive", "KICH"]
    grades = ["--label-column", "kl_grade", "--outcome", "ordinal", "--unit", "image"]
    return {
        "knees": ["--data", data / "knee-kl/images.csv", *grades, *RESNET],
        "KICH, probe": [*kich, "--frozen"],
        "BreakHis sample": ["--data", folder / "breakhis.csv", "--image-root", data / "breakhis-sample", *RESNET],
        "cataract": ["--data", data / "odir/images.csv", "--label-column", "cataract", *RESNET],
        "KICH, mil": kich,
    }


def measure(flags: list, out: Path, source: Path) -> dict:
    """Runs one study with the package in `source`, and returns the figures of the model that its report leads with."""
    command = [sys.executable, "-m", "cvrunner", "cv", *map(str, flags), "--out", str(out), "--executor", "inline"]
    if not (out / "report/report.html").exists():
        subprocess.run(command, cwd=source, env=os.environ | {"PYTHONPATH": str(source)}, stdout=sys.stderr, check=True)
    method = json.loads((out / "run.json").read_text())["config"].get("primary_method") or "mean"
    metrics, lines, patients = (
        pd.read_csv(out / f"report/{name}.csv").query("method == @method", local_dict={"method": method})
        for name in ("metrics", "calibration_lines", "patients")
    )
    return {
        "method": method,
        "units": len(patients) // patients["repeat"].nunique(),
        **{name: rows["estimate"].to_numpy() for name, rows in lines.groupby("metric")},
        **metrics.set_index("metric")["estimate"],
    }


def misses(ours: dict, theirs: dict | None) -> list[str]:
    missed = [name for name in ("brier", "nll", "rps") if theirs and name in ours and ours[name] > theirs[name]]
    if ours["units"] >= LARGE_COHORT:
        slopes = ours["calibration_slope"]
        missed += ["intercept"] * bool(np.abs(ours["calibration_intercept"]).max() > MAX_INTERCEPT)
        missed += ["slope"] * bool(slopes.min() < SLOPES[0] or slopes.max() > SLOPES[1])
    return missed + ["kappa"] * bool(ours.get("quadratic_kappa", 1) < LEAST_KAPPA)


def line(name: str, release: str, figures: dict, missed: str = "") -> str:
    spans = [
        " to ".join(dict.fromkeys(f"{end:.2f}" for end in (figures[key].min(), figures[key].max())))
        for key in ("calibration_intercept", "calibration_slope")
    ]
    scores = [
        f"{figures[key]:.4f}" if key in figures else ""
        for key in ("brier", "nll", "rps", "quadratic_kappa", "auroc_per_fold")
    ]
    return f"| {' | '.join([name, str(figures['units']), release, figures['method'], *spans, *scores, missed])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--study", action="append")
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    folder, failed = options.folder.absolute(), False
    print("| study | units | release | method | intercept | slope | Brier | NLL | RPS | kappa | AUROC | missed |")
    print("|---" * 12 + "|")
    for name, flags in studies(options.data.absolute(), folder).items():
        if options.study and name not in options.study:
            continue
        theirs = options.against and measure(flags, folder / "other" / name, options.against.absolute())
        if theirs:
            print(line(name, "other", theirs))
        ours = measure(flags, folder / "this" / name, Path(__file__).parents[1])
        missed = misses(ours, theirs)
        print(line(name, "this", ours, ", ".join(missed)), flush=True)
        failed |= bool(missed)
    sys.exit(failed)


if __name__ == "__main__":
    main()
