"""The bias of the two AUROCs of a cross-validation, and how often their intervals cover the truth.

    python -m benchmarks.auroc_interval FOLDER [--studies 1000]

A synthetic patient has one vector of 64 features. The truth is the fitted models' AUROC on 4,000 fresh patients. FOLDER
keeps the finished studies, so the command resumes. docs/statistics.md holds the table.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.simulated_cohorts import Cohort
from benchmarks.simulated_studies import Procedure, cross_validate, kept_studies
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.targets.binary import Binary

FEATURES, FRESH_PATIENTS = 64, 4000
METRICS = ["auroc", "auroc_per_fold"]
PROCEDURE = Procedure(Binary(), ("recalibrated",))
# Patients, the share of them who are positive, and the distance between the classes in standard deviations
SCENARIOS = [
    *((40, 0.35, 0), (40, 0.35, 1.9), (80, 0.35, 0), (80, 0.35, 1.85)),
    *((300, 0.35, 0), (300, 0.35, 1.75), (300, 0.1, 1.85)),
]


def synthetic_cohort(random: np.random.Generator, patients: int, share: float, distance: float) -> Cohort:
    everyone = np.arange(patients)
    labels = (everyone < round(share * patients)).astype(int)
    features = random.normal(size=(patients, FEATURES)) + labels[:, None] * distance / FEATURES**0.5
    table = pd.DataFrame({"patient": everyone, "group": everyone, "label": labels})
    return Cohort(table, PatientIndex(everyone, 0 * everyone, patients, 1), {"arm": features.astype(np.float32)})


def one_study(patients: int, share: float, distance: float, seed: int) -> tuple:
    random = np.random.default_rng(seed)
    cohort, fresh = (synthetic_cohort(random, size, share, distance) for size in (patients, FRESH_PATIENTS))
    data, truth, _ = cross_validate(PROCEDURE, cohort, fresh, ["auroc"], seed, PROCEDURE.repeats)
    return data, truth.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", type=int, default=1000)
    options = parser.parse_args()
    print("| patients | positive | true AUROC | `auroc`: bias | coverage | `auroc_per_fold`: bias | coverage |")
    print("|---" * 7 + "|")
    for number, scenario in enumerate(SCENARIOS):
        seeds = range(10_000 * number, 10_000 * number + options.studies)
        with threadpool_limits(1):
            studies = list(kept_studies(options.folder, "auroc", seeds, partial(one_study, *scenario)))
        rows = pd.concat(metrics_table(data, 5, 0, METRICS).assign(truth=truth) for data, truth in studies)
        cells = [str(scenario[0]), f"{100 * scenario[1]:.0f} %", f"{rows['truth'].mean():.2f}"]
        for _, own in rows.groupby("metric"):
            covered = own["truth"].between(own["low"], own["high"]).mean()
            cells += [f"{(own['estimate'] - own['truth']).mean():+z.3f}".replace("-", "−"), f"{100 * covered:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
