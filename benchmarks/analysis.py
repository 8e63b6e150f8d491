"""Times the analysis stages on synthetic predictions. From the repository's root: python -m benchmarks.analysis"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from threadpoolctl import threadpool_limits

from tests.evaluation.tables import predictions_table
from tests.report.synthetic_runs import synthetic_run


def measure(what: str, *arguments: object) -> None:
    started = time.monotonic()
    command = subprocess.Popen([sys.executable, "-m", "cvrunner", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(command.pid, 0)
    if status:
        sys.exit(f"{what} failed")
    print(f"{what}: {time.monotonic() - started:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


with TemporaryDirectory() as temporary:
    folder = Path(temporary)
    began = time.monotonic()
    with threadpool_limits(1):
        synthetic_run(folder / "run", 82, images_each=97, folds=5, repeats=3, inner_folds=4)
    print(f"all aggregators of 15 folds, one after another on one core: {time.monotonic() - began:.1f} s")
    measure("report, 82 patients and 7,954 images, two backbones, 5 × 3", "report", folder / "run")
    table = predictions_table(10_000, signals=[1 + method / 10 for method in range(15)], decimals=9)
    table.to_csv(folder / "table.csv", index=False)
    flags = "--reference", "m0", "--out", folder / "compared"
    measure("compare, 10,000 patients × 3 repeats × 15 methods", "compare", folder / "table.csv", *flags)
