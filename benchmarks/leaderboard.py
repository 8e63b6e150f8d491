"""Whether a leaderboard can be believed.

    python -m benchmarks.leaderboard FOLDER [--studies 200]

Each study draws a synthetic cohort with four related targets, and passes it through cvrunner's shared splits, probes
and calibration at the defaults. Four arms are equally good, and a fifth is better. FOLDER keeps the finished studies.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.simulated_cohorts import Cohort
from benchmarks.simulated_studies import FOLDS, Procedure, cross_validate, kept_studies
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.evaluation.leaderboard import TargetScores, leaderboard_table, skill_table
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.shared import SharedSplits
from cvrunner.targets.binary import Binary

PATIENTS, FRESH_PATIENTS, FEATURES = 120, 2000, 12
THRESHOLDS = np.array([0, 0.3, 0.5, 0.8])  # of each target's liability; 50 to 21 % are positive
SIGNALS = (1, 1, 1, 1, 1.6)
# Each leaderboard has these arms, and so many targets.
LEADERBOARDS = {
    "2 equal arms": ([0, 1], 4),
    "4 equal arms": ([0, 1, 2, 3], 4),
    "4 equal arms, 1 target": ([0, 1, 2, 3], 1),
    "an arm, and a better one": ([0, 4], 4),
    "4 equal arms, and a better one": ([0, 1, 2, 3, 4], 4),
}
PROCEDURE = Procedure(Binary(), ("recalibrated",))


def draw(random: np.random.Generator, patients: int) -> list[Cohort]:
    """Returns each target's cohort. They share their patients and features, and half of their liabilities' variance."""
    liabilities = (random.normal(size=(patients, 1)) + random.normal(size=(patients, len(THRESHOLDS)))) / 2**0.5
    shown = np.pad(liabilities, ((0, 0), (0, FEATURES - len(THRESHOLDS))))
    features = {f"arm{n}": signal * shown + random.normal(size=shown.shape) for n, signal in enumerate(SIGNALS)}
    everyone = np.arange(patients)
    table, index = (
        pd.DataFrame({"patient": everyone, "group": everyone}),
        PatientIndex(everyone, 0 * everyone, patients, 1),
    )
    return [Cohort(table.assign(label=1 * labels), index, features) for labels in (liabilities > THRESHOLDS).T]


def one_study(seed: int) -> list[tuple]:
    """Returns each target's held-out predictions, and each arm's Brier skill on fresh patients."""
    random, study = np.random.default_rng(seed), []
    cohorts, fresh_cohorts = draw(random, PATIENTS), draw(random, FRESH_PATIENTS)
    scheme, targets = CrossValidation(FOLDS, 3, FOLDS - 1, seed), [(each.patients, Binary()) for each in cohorts]
    shared = SharedSplits(scheme, cohorts[0].patients[["patient", "group"]], targets)
    for cohort, fresh in zip(cohorts, fresh_cohorts, strict=True):
        splits = shared.of_target(cohort.patients, Binary())
        data, on_fresh, _ = cross_validate(PROCEDURE, cohort, fresh, ["brier"], seed, splits=splits)
        study.append((data, 1 - on_fresh[:, 0] / fresh.labels.var()))
    return study


def outcomes(study: list[tuple], arms: list[int], targets: int) -> dict[str, float]:
    models, scores = [(f"arm{arm}", "recalibrated") for arm in arms], {}
    for number, (data, _) in enumerate(study[:targets]):
        metrics = data.target.metric("brier"), data.target.metric("auroc_per_fold")
        scores[str(number)] = TargetScores.of(data, data.groups, models, metrics, models)
    table, cells = leaderboard_table(list(scores.values()), 0), skill_table(scores)
    best = table.iloc[0]
    truth = np.mean([on_fresh[int(best["backbone"][3:])] for _, on_fresh in study[:targets]])
    return {
        "a winner is declared": table["tied_with_best"].sum() == 1,
        "an equal arm is marked in the heat map": (cells.query("backbone != 'arm4'")["q_difference"] < 0.05).any(),
        "true gap between the first and the last arm": np.mean([own[arms[-1]] - own[0] for _, own in study[:targets]]),
        "bias of the best arm's skill": best["skill"] - truth,
        "bias, corrected": best["corrected_skill"] - truth,
        "the corrected interval covers": best["corrected_skill_low"] <= truth <= best["corrected_skill_high"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", type=int, default=200)
    options = parser.parse_args()
    with threadpool_limits(1):
        studies = list(kept_studies(options.folder, "leaderboard", range(options.studies), one_study))
        means = {
            name: pd.DataFrame(outcomes(each, *own) for each in studies).mean() for name, own in LEADERBOARDS.items()
        }
    print(pd.DataFrame(means).T.round(3).to_string())


if __name__ == "__main__":
    main()
