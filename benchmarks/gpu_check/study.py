"""Whole inline studies, as rows of a table: python -m benchmarks.gpu_check.study DATA WORK"""

import sys
import time
from pathlib import Path

import numpy as np
import torch

import cvrunner
from benchmarks.gpu_check.sizes import GPU, SIZES
from cvrunner.api import Run
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run

SETTINGS = {
    "executor": "inline",
    "backbones": [SIZES.backbone],
    "pretrained": False,
    "image_size": SIZES.image_size,
    "epochs": SIZES.study_epochs,
    "learning_rate": 1e-3,
    "folds": 3,
    "repeats": 1,
    "inner_folds": 2,
    "quiet": True,
}


def study(title: str, data: Path, out: Path, **settings: object) -> Run:
    started = time.monotonic()
    run = cvrunner.cross_validate(data, out, **SETTINGS | settings)
    auroc = run.metrics.query("method == 'mean' and metric == 'auroc'")["estimate"].item()
    precision = RunFolder(out).require_record().precision
    print(f"| {title} | {time.monotonic() - started:.1f} | {precision} | {auroc:.2f} |", flush=True)
    return run


def main(data: Path, work: Path) -> None:
    tuned = study("fine-tuned, with its figures", data, work / "tuned")
    devices = {fit["device"] for fit in read_run(RunFolder(tuned.path)).fits.values()}
    assert devices == {torch.cuda.get_device_name() if GPU else "cpu"}, f"The fits ran on {devices}."
    predicted = cvrunner.predict(tuned, data, allow_seen=True, quiet=True).patients
    assert np.isfinite(predicted["probability"]).all(), "predict gave no probability for some patients."

    frozen = {"frozen": True, "figures": False, "cache": work / "cache"}
    first = study("frozen, `cache` empty", data, work / "first", **frozen)
    second = study("frozen, `cache` filled", data, work / "second", **frozen)
    assert first.patients.equals(second.patients), "Cached features gave other probabilities."


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
