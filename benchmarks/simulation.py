"""How often the paired comparisons mislead, and how often they find what is there.

    python -m benchmarks.simulation FOLDER [--studies 1000] [--scenario NAME] [--real RUN]

Each study draws a cohort, and passes it through cvrunner's splitter, aggregation, refits and comparisons. FOLDER keeps
the finished studies, so the command resumes. docs/statistics.md holds the table and explains its columns.

A synthetic cohort has BreakHis's 82 patients in 70 groups, with 4 to 13 images each and 6 features. The noise on each
fit's logits in `noisy` and `large` stands for fine-tuning. `real` draws its patients from RUN, the knees' run of
benchmarks/real_cohorts.py. The truth is the mean difference on fresh patients, over all studies. A row of two models
that are identical in a study has no interval, and does not count.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from benchmarks.simulated_cohorts import Population, synthetic_cohort
from benchmarks.simulated_studies import FOLDS, Procedure, cross_validate, kept_studies
from cvrunner.aggregation.refits import RefitJob, refitted_scores, replicates_table
from cvrunner.aggregation.rules import calibrated_method, default_methods
from cvrunner.core.model_ids import Pair
from cvrunner.evaluation.inference import StandardError, without_rounding
from cvrunner.evaluation.paired import COMBINED_T, comparisons_table
from cvrunner.evaluation.refits import BLOCKS, GROUP_JACKKNIFE, Refits
from cvrunner.report.pairs import standard_pairs
from cvrunner.targets.binary import Binary
from cvrunner.targets.ordinal import Ordinal

FRESH_SCALE = 4
BOOTSTRAP = "bootstrap"
ROW = ["metric", "backbone", "method", "reference_backbone", "reference_method"]


@dataclass(frozen=True)
class Scenario:
    procedure: Procedure
    signals: tuple[float, ...] = ()  # of synthetic arms
    real_arms: tuple[int, ...] = ()
    tests: tuple[str, ...] = (COMBINED_T,)
    scale: int = 1  # the cohort has so many times 82 patients

    @property
    def metrics(self) -> list[str]:
        if self.procedure.target.is_ordered:
            return ["rps", "quadratic_kappa"]
        return ["brier", "auroc_per_fold", "auroc", "sensitivity"]

    def pairs(self, models: list) -> list[Pair]:
        """Returns the pairs between arms, by the primary method, and then the first arm's between rules."""
        method = "recalibrated" if self.procedure.affine else "mean"
        arms = [(model, ("arm0", method)) for model in models if model[1] == method and model[0] != "arm0"]
        rules = standard_pairs(models, "arm0") if ("arm0", "mean") in models else []
        return arms + [pair for pair in rules if pair[0][1] != "mean" and pair[1][0] == "arm0"]


# The default penalty, which suits thousands of features, would flatten the logits of six.
PRIMARY = Procedure(Binary(), ("recalibrated",), probe_c=1)
RULES = replace(PRIMARY, methods=(*default_methods(Binary), "recalibrated"))
THREE_ARMS, TWO_ARMS, BOTH = (2.5, 2.5, 1.85), (2.5, 1.85), (COMBINED_T, GROUP_JACKKNIFE)
SCENARIOS = {
    "arms": Scenario(PRIMARY, THREE_ARMS, tests=(*BOTH, BOOTSTRAP)),
    "rules": Scenario(RULES, TWO_ARMS, tests=BOTH),
    "study's recipe": Scenario(replace(RULES, methods=(*default_methods(Binary),), affine=False), THREE_ARMS),
    "noisy": Scenario(replace(RULES, jitter=0.4), TWO_ARMS),
    "large": Scenario(
        replace(PRIMARY, methods=("mean", "vote", "recalibrated"), jitter=0.4, repeats=1), THREE_ARMS, scale=8
    ),
    "grades": Scenario(replace(PRIMARY, target=Ordinal(tuple("abc"))), (2.0, 2.0, 1.4), tests=BOTH),
    "real": Scenario(replace(RULES, probe_c=0.01), real_arms=(2048, 128)),
    "rules again": Scenario(RULES, TWO_ARMS, tests=(BOOTSTRAP,)),
}


class Bootstrap(Refits):
    """Cai and others' bootstrap of a cross-validation (arXiv 2307.00260), on the study's own splits.

    Its values are (repeats, resamples). It stands in the jackknife's place, at the same number of refits.
    """

    def standard_error(self, pair: Pair, metric: str) -> StandardError:
        gaps = without_rounding(self.values[pair[0], metric] - self.values[pair[1], metric])
        (repeats, draws), means = gaps.shape, gaps.mean(axis=0)
        residuals = gaps - means - gaps.mean(axis=1, keepdims=True) + gaps.mean()
        between = means.var(ddof=1) - np.sum(residuals**2) / ((repeats - 1) * (draws - 1)) / repeats
        return StandardError(float(np.sqrt(max(between, 0))), draws - 1, means - means.mean())


def one_study(scenario: Scenario, population: Population | None, seed: int) -> tuple:
    """Returns one study's predictions, its models' scores on fresh patients, and the values of each test's refits."""
    random, procedure, metrics = np.random.default_rng(seed), scenario.procedure, scenario.metrics
    if population and scenario.real_arms:
        cohort, fresh = population.two_cohorts(random, scenario.real_arms)
    else:
        draw = partial(synthetic_cohort, random, scenario.signals, len(procedure.target.classes))
        cohort, fresh = (draw(scale, procedure.target.is_ordered) for scale in (scenario.scale, FRESH_SCALE))
    data, on_fresh, folds = cross_validate(procedure, cohort, fresh, metrics, seed)

    models, refits = list(data.probabilities), {COMBINED_T: {}} if COMBINED_T in scenario.tests else {}
    probe_c = [[dict.fromkeys(cohort.features, procedure.probe_c)] * (FOLDS - 1)] * FOLDS
    jobs = [RefitJob(repeat, of_repeat, probe_c, seed, metrics) for repeat, of_repeat in enumerate(folds)]
    if GROUP_JACKKNIFE in scenario.tests:
        refits[GROUP_JACKKNIFE] = Refits.of(pd.concat([replicates_table(job, cohort.features) for job in jobs])).values
    if BOOTSTRAP in scenario.tests:
        groups = data.group_count
        counts = random.multinomial(groups, np.ones(groups) / groups, BLOCKS)[:, data.groups]
        scores = np.array([list(refitted_scores(job, cohort.features, models, counts)) for job in jobs])
        refits[BOOTSTRAP] = {(models[i], metrics[j]): scores[:, :, i, j] for i, j in np.ndindex(scores.shape[2:])}
    return data, dict(zip(models, on_fresh, strict=True)), refits


def comparisons(scenario: Scenario, study: tuple) -> Iterator[pd.DataFrame]:
    """Yields one study's comparisons under each test, beside the same differences on fresh patients."""
    data, on_fresh, refits = study
    pairs = scenario.pairs(list(data.probabilities))
    gaps = np.transpose([on_fresh[method] - on_fresh[reference] for method, reference in pairs]).ravel()
    calibrated = [model for model in data.probabilities if calibrated_method(model[1:])]
    for test, values in refits.items():
        own = (Bootstrap if test == BOOTSTRAP else Refits)(values)
        table = comparisons_table(data, pairs, (), scenario.metrics, calibrated=calibrated, refits=own)
        yield table.assign(test=test, fresh=gaps)


def summary(name: str, rows: pd.DataFrame) -> Iterator[str]:
    """Yields one scenario's lines of the table."""
    signals, between_arms = SCENARIOS[name].signals, rows["method"] == rows["reference_method"]
    equals = [f"arm{index}" for index, signal in enumerate(signals) if signal == signals[0]]
    truth = rows.groupby(ROW)["fresh"].transform("mean").mask(between_arms & rows["backbone"].isin(equals), 0)
    half = stdtrit(rows["degrees_of_freedom"], 0.975) * rows["standard_error"]
    differs = (rows["difference"] != 0) | (half > 0)  # models that are identical in a study get no interval
    rows = rows.assign(
        missed=differs & ((truth < rows["low"] - 1e-9) | (rows["high"] + 1e-9 < truth)),
        covered=((rows["difference"] - truth).abs() <= half + 1e-9).astype(float).where(differs),
        found=((rows["p"] < 0.05) & (rows["difference"] * truth > 0)).where(between_arms & (truth != 0)),
    )
    for test, of_test in rows.groupby("test", sort=False):
        cells = [
            f"{100 * own.groupby('study')['missed'].any().mean():.1f} / "
            f"{100 * own.groupby(ROW)['covered'].mean().min():.0f} / {100 * own['found'].mean():.0f}"
            for _, own in of_test.groupby("metric", sort=False)
        ]
        yield f"| {' | '.join([name, str(rows['study'].nunique()), test, *cells])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    parser.add_argument("--real", type=Path, help="the knees' run from benchmarks.real_cohorts")
    options = parser.parse_args()
    names = options.scenario or [name for name, each in SCENARIOS.items() if options.real or not each.real_arms]
    if not options.real and any(SCENARIOS[name].real_arms for name in names):
        parser.error("the real scenario needs --real")
    population = options.real and Population.of_run(options.real)
    print("Each cell is: family-wise error / worst coverage / power")
    with threadpool_limits(1):
        for name in names:
            scenario, first = SCENARIOS[name], 100_000 * (1 + list(SCENARIOS).index(name))
            seeds = range(first, first + options.studies)
            studies = kept_studies(options.folder, name, seeds, partial(one_study, scenario, population))
            rows = [table.assign(study=n) for n, study in enumerate(studies) for table in comparisons(scenario, study)]
            print(f"| scenario | studies | test | {' | '.join(scenario.metrics)} |")
            print(*summary(name, pd.concat(rows, ignore_index=True)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
