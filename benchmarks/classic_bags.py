"""Scores `mil`, at its defaults, on the classic benchmarks: python -m benchmarks.classic_bags PATH [SEED]

PATH holds musk1.csv.gz, musk2.csv.gz and elephant.csv.gz. A row is an instance: its bag's label and id, then features.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import cvrunner

SETTINGS = {"folds": 5, "repeats": 2, "methods": ["mean"], "executor": "inline", "report": False, "quiet": True}
SEED = int(sys.argv[2]) if sys.argv[2:] else None

for name in ("musk1", "musk2", "elephant"):
    bags = [bag.to_numpy() for _, bag in pd.read_csv(Path(sys.argv[1], f"{name}.csv.gz"), header=None).groupby(1)]
    rows = range(len(bags))
    table = pd.DataFrame({"image": rows, "patient": rows, "label": [int(bag[:, 0].max() > 0) for bag in bags]})
    with TemporaryDirectory() as temporary:
        (folder := Path(temporary, name)).mkdir()
        for row, bag in enumerate(bags):
            np.save(folder / f"{row}.npy", bag[:, 2:])
        run = cvrunner.cross_validate(table, Path(temporary, "run"), features=folder, seed=SEED, **SETTINGS)
    print(name, run.metrics.set_index("metric")["estimate"][["accuracy", "auroc"]].round(3).to_dict(), flush=True)
