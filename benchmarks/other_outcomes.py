"""Whether the intervals and tests of survival and of continuous outcomes hold.

    python -m benchmarks.other_outcomes FOLDER [--studies 300] [--scenario NAME]

Each study draws a synthetic cohort, and passes it through cvrunner's splitter, probes, aggregation and refits at the
defaults. The truth of a score is that of the fitted models on fresh patients. The two arms are equally good, so any
verdict between them is false. FOLDER keeps the finished studies, so the command resumes.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.duration.survfunc import survdiff
from threadpoolctl import threadpool_limits

from benchmarks.simulated_cohorts import Cohort
from benchmarks.simulated_studies import Learners, Procedure, cross_validate, kept_studies
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.refits import RefitJob, replicates_table
from cvrunner.evaluation.clinical.time_to_event import trend_test
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.evaluation.refits import Refits
from cvrunner.targets.continuous import Continuous
from cvrunner.targets.interface import Target
from cvrunner.targets.survival import Survival

FEATURES, FRESH_PATIENTS = 16, 2000
FIRST, SECOND = ("arm0", "recalibrated"), ("arm1", "recalibrated")


@dataclass(frozen=True)
class Scenario:
    target: Target
    patients: int
    signal: float
    first_seed: int
    arms: int = 1


SCENARIOS = {
    "survival": Scenario(Survival(horizon=3), 150, 1.5, 100_000, arms=2),
    "survival, no signal": Scenario(Survival(horizon=3), 150, 0, 200_000),
    "continuous": Scenario(Continuous(), 80, 1.5, 500_000, arms=2),
    "continuous, no signal": Scenario(Continuous(), 80, 0, 600_000),
}


def draw(random: np.random.Generator, scenario: Scenario, patients: int) -> Cohort:
    """A fifth of the patients share a group with another. Each has 1 to 3 images, which show its prognosis."""
    group = np.concatenate([np.arange(patients - patients // 10), np.arange(patients // 10)])
    prognosis = (random.normal(size=patients)[group] + random.normal(size=patients)) / 2**0.5
    if isinstance(scenario.target, Survival):
        event, censoring = (
            5 * (random.exponential(size=patients) / np.exp(prognosis)) ** 0.8,
            random.uniform(0, 9, patients),
        )
        labels = np.where(event <= censoring, event, -censoring)
    else:
        labels = 50 + 10 * prognosis + 5 * random.standard_t(8, patients)
    patient, features = np.repeat(np.arange(patients), random.integers(1, 4, patients)), {}
    for arm in range(scenario.arms):
        centres = random.normal(size=(patients, FEATURES))
        centres[:, :4] += scenario.signal / 2 * prognosis[:, None]
        features[f"arm{arm}"] = (centres[patient] + random.normal(0, 0.7, (len(patient), FEATURES))).astype(np.float32)
    table = pd.DataFrame({"patient": np.arange(patients), "group": group, "label": labels})
    return Cohort(table, PatientIndex(patient, 0 * patient, patients, 1), features)


def scored_metrics(target: Target) -> list[str]:
    return [metric.name for metric in target.metrics if not metric.scores_intervals]


def one_study(scenario: Scenario, seed: int) -> tuple:
    """Returns one study's predictions, the first arm's scores on fresh patients, and the values of its refits."""
    random, target = np.random.default_rng(seed), scenario.target
    cohort, fresh = draw(random, scenario, scenario.patients), draw(random, scenario, FRESH_PATIENTS)
    procedure, metrics = Procedure(target, (FIRST[1],), probe_c=None), scored_metrics(target)
    learners = Learners(procedure, cohort, fresh, random)
    data, on_fresh, repeats = cross_validate(procedure, cohort, fresh, metrics, seed, learners=learners)
    truth, tables = pd.Series(on_fresh[0], metrics), []
    if "r2" in truth:
        means = np.array([cohort.labels[~fold.held_out].mean() for fold in repeats[0]])
        truth["r2"] = 1 - truth["mse"] / np.mean((fresh.labels - means[:, None]) ** 2)
    for repeat, folds in enumerate(repeats if scenario.arms > 1 else ()):
        probe_c = [[learners.probe_c(member == "train") for member in fold.roles] for fold in folds]
        job = RefitJob(repeat, folds, probe_c, seed, [target.paired_metrics[0], target.discrimination_metric])
        tables.append(replicates_table(job, cohort.features))
    return data, truth, Refits.of(pd.concat(tables)) if tables else None


def outcomes(study: tuple) -> dict[str, float]:
    """Returns what one study adds to each figure of the table."""
    data, on_fresh, refits = study
    target, scores = data.target, metrics_table(data, 5, 0).query("backbone == 'arm0'").set_index("metric")
    lead, own = target.discrimination_metric, scores.loc[on_fresh.index]
    found = {f"{lead}, mean": scores["estimate"][lead], f"{lead}, mean on fresh patients": on_fresh[lead]}
    found["shows skill"] = scores["low"][lead] > target.metric(lead).no_skill(data.labels)
    covered = (own["low"] <= on_fresh) & (on_fresh <= own["high"])
    found |= {f"interval of {name} covers": value for name, value in covered.items()}
    if isinstance(target, Survival):
        groups = data.decisions(FIRST)[0]
        plain = survdiff(np.abs(data.labels), data.labels >= 0, groups)[1] if np.ptp(groups) else 1
        found |= {"test for trend rejects": trend_test(data, FIRST) < 0.05, "plain log-rank rejects": plain < 0.05}
    else:
        found["prediction intervals cover"] = scores["estimate"]["coverage"]
    for test, values in {"jackknife": refits, "combined t": None}.items() if refits else ():
        metrics, pair = [target.paired_metrics[0], lead], (SECOND, FIRST)
        rows = comparisons_table(data, [pair], metrics=metrics, calibrated=pair, refits=values).set_index("metric")
        found |= {f"false verdicts on {name}, {test}": p < 0.05 for name, p in rows["p"].items()}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    options = parser.parse_args()
    with threadpool_limits(1):
        for name in options.scenario or SCENARIOS:
            first = SCENARIOS[name].first_seed
            seeds = range(first, first + options.studies)
            studies = kept_studies(options.folder, name, seeds, partial(one_study, SCENARIOS[name]))
            means = pd.DataFrame(map(outcomes, studies)).astype(float).mean()
            print(f"{name}, {options.studies} studies", means.round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
