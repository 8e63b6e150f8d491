"""Times one more epoch of a user's own command, beside a plain loop: python -m benchmarks.epoch DATA [PRECISION]

Both fine-tune ResNet-18 on the patients of `cvrunner fixed-split`, and validate after each epoch. The plain loop is in
fp32 with one loader worker. They take turns, and each one's first epoch is left out.
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.training import plain
from benchmarks.training.job import Fit, make_job
from cvrunner.models.fit import LabelledRows
from cvrunner.splits.members import ROLES

BACKBONE, EPOCHS, TURNS = "resnet18.a1_in1k", 3, 2


def own_command(data: Path, out: Path) -> list[float]:
    """Returns the seconds from each epoch's line of the log to the next, so checkpoints and the driver count."""
    settings = {"stop_patience": EPOCHS, "figures": False, "precision": (sys.argv[2:] or ["auto"])[0]}
    (config := out.with_suffix(".yaml")).write_text(json.dumps(settings))
    flags = ["--backbone", BACKBONE, "--no-pretrained", "--epochs", str(EPOCHS), "--config", config]
    command = [sys.executable, "-u", "-m", "cvrunner", "fixed-split", "--data", data, "--out", out, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        ends = [time.time() for line in process.stdout if re.search(r": epoch \d+/", line)]
    assert (process.returncode, len(ends)) == (0, EPOCHS)
    return list(np.diff(ends))


def plain_loop(data: Path, run: Path) -> list[float]:
    images, splits = (pd.read_parquet(run / f"{name}.parquet") for name in ("images", "splits"))
    role, patient = images["patient"].map(splits.set_index("patient")["role"]), pd.factorize(images["patient"])[0]
    parts = (LabelledRows.of(np.flatnonzero(role == each), patient, images["label"].to_numpy()) for each in ROLES)
    history = plain.train(make_job(data, BACKBONE, False, 1, EPOCHS, None), Fit(0, *parts), EPOCHS, workers=1)
    return [epoch["seconds"] for epoch in history[1:]]


if __name__ == "__main__":
    data, ours, theirs = Path(sys.argv[1]), [], []
    with TemporaryDirectory() as folder:
        for turn in range(TURNS):
            ours += own_command(data, Path(folder, str(turn)))
            theirs += plain_loop(data, Path(folder, str(turn)))
    for name, seconds in (("cvrunner", ours), ("plain", theirs)):
        print(f"{name}: {np.median(seconds):.1f} s an epoch ({min(seconds):.1f} to {max(seconds):.1f})")
    print(f"cvrunner is {np.median(theirs) / np.median(ours):.2f} times as fast")
