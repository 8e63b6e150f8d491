"""Prints the CPU time of whole studies of a synthetic table, beyond imports: python -m benchmarks.table_alone"""

import importlib
import tempfile
import time

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import cvrunner

OUTCOMES = {
    "two classes": {},
    "survival": {"outcome": "survival", "horizon": 1},
    "continuous": {"outcome": "continuous", "label_column": "size"},
}


def table(patients: int, columns: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    prognosis, values = random.normal(size=patients), random.normal(size=(patients, columns))
    values[:, : 1 + columns // 60] += prognosis[:, None]
    outcomes = {"patient": range(patients), "label": 1 * (prognosis > 0), "size": prognosis}
    outcomes |= {"time": random.exponential(np.exp(-prognosis)), "event": 1 * (random.random(patients) < 0.7)}
    return pd.concat([pd.DataFrame(outcomes), pd.DataFrame(values.round(4)).add_prefix("x")], axis=1)


def seconds(data: pd.DataFrame, **settings) -> float:
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        data.to_csv(f"{folder}/table.csv", index=False)
        started = time.process_time()
        cvrunner.cross_validate(f"{folder}/table.csv", f"{folder}/run", executor="inline", quiet=True, **settings)
        return time.process_time() - started


if __name__ == "__main__":
    importlib.import_module("cvrunner.commands.run_study")
    arms = [
        {"name": name, "columns": [f"x{first + each}" for each in range(4)]} for name, first in (("a", 0), ("b", 4))
    ]
    for name, settings in OUTCOMES.items():
        narrow = seconds(table(80, 8), arms=arms, report=False, **settings)
        print(f"80 patients, two arms of 4 columns, {name}: {narrow:.1f} s")
    wide = seconds(table(200, 20_000), columns="x*", figures=False, **OUTCOMES["survival"])
    print(f"200 patients, 20,000 columns, survival: {wide:.0f} s")
