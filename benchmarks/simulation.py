"""How often the paired comparisons mislead, and how often they find what is there.

    python -m benchmarks.simulation FOLDER [--studies 1000] [--scenario NAME] [--real RUN]

Each study draws a cohort, and passes it through cvrunner's splitter, aggregation, refits and comparisons. FOLDER keeps
the finished studies, so the command resumes. docs/statistics.md holds the table and explains its columns.
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from statsmodels.stats.proportion import proportion_confint
from threadpoolctl import threadpool_limits

from benchmarks.simulated_cohorts import Cohort, Population, synthetic_cohort
from cvrunner.aggregation.fold_logits import FoldLogits, Logits
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.refits import RefitJob, refittable_rules, replicates_table
from cvrunner.aggregation.rules import default_methods, rules_named
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.evaluation.predictions import Predictions
from cvrunner.evaluation.refits import FOLD_JACKKNIFE, GROUP_JACKKNIFE, Refits, replicate_scores
from cvrunner.models.fit import LabelledRows
from cvrunner.report.results import standard_pairs
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.members import fold_roles
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target
from cvrunner.targets.linear import fit_standardised
from cvrunner.targets.multiclass import Multiclass

FOLDS, REPEATS = 5, 3
METRICS = ["brier", "auroc"]
STUDIES_A_FILE = 25
NO_REFITS = "no refits"
ROW = ["metric", "backbone", "method", "reference_backbone", "reference_method"]


@dataclass(frozen=True)
class Scenario:
    signals: tuple[float, ...] = ()  # of synthetic arms
    real_arms: tuple[tuple[int, int], ...] = ()
    every_rule: bool = False  # or only `mean`
    classes: int = 2
    # The noise of each fit's logits, as a share of their spread. It stands for fine-tuning, so nothing is refitted.
    jitter: float = 0

    @property
    def target(self) -> Target:
        return Binary() if self.classes == 2 else Multiclass(tuple("abc"))

    @property
    def probe_c(self) -> float:
        """The default, which suits thousands of features, would flatten the logits of six."""
        return 0.01 if self.real_arms else 1


ARMS, RULES = Scenario((2.5, 2.5, 2.5, 1.85)), Scenario((2.5, 2.0), every_rule=True)
SCENARIOS = {
    "arms": ARMS,
    "rules": RULES,
    "three classes": Scenario((2.5, 2.5, 2.5, 1.85), classes=3),
    "noisy arms": replace(ARMS, jitter=0.4),
    "noisy rules": replace(RULES, jitter=0.4),
    "real arms": Scenario(real_arms=((0, 2048), (1, 512), (0, 128), (1, 8))),
    "real rules": Scenario(real_arms=((0, 2048), (1, 512)), every_rule=True),
}


class Learners:
    """It fits each member on the cohort. Its logits are of the cohort's images, and then of the fresh patients'."""

    def __init__(self, scenario: Scenario, cohort: Cohort, fresh: Cohort, random: np.random.Generator) -> None:
        self._scenario, self._cohort, self._random = scenario, cohort, random
        self._features = {arm: np.vstack([x, fresh.features[arm]]) for arm, x in cohort.features.items()}
        self._fitted: dict[bytes, Logits] = {}

    def logits(self, train: np.ndarray) -> Logits:
        if train.tobytes() not in self._fitted:
            patient = self._cohort.index.patient
            examples = LabelledRows.of(np.flatnonzero(train[patient]), patient, self._cohort.labels[patient])
            self._fitted[train.tobytes()] = {arm: self._fit(x, examples) for arm, x in self._features.items()}
        return {arm: self._jittered(z, self._features[arm]) for arm, z in self._fitted[train.tobytes()].items()}

    def _fit(self, features: np.ndarray, train: LabelledRows) -> np.ndarray:
        c, target = self._scenario.probe_c, self._scenario.target
        return fit_standardised(target, features[train.rows], train.labels, train.weights[None], c).logits(features)[0]

    def _jittered(self, logits: np.ndarray, features: np.ndarray) -> np.ndarray:
        if not self._scenario.jitter:
            return logits
        noise = features @ self._random.normal(size=(features.shape[1], logits.shape[1]))
        return logits + self._scenario.jitter * logits.std() * (noise - noise.mean()) / noise.std()


def one_study(scenario: Scenario, population: Population | None, seed: int) -> pd.DataFrame:
    """Returns one study's comparisons under each test, beside the same differences on fresh patients."""
    random, target = np.random.default_rng(seed), scenario.target
    if population and scenario.real_arms:
        cohort, fresh = population.two_cohorts(random, scenario.real_arms)
    else:
        cohort, fresh = (synthetic_cohort(random, scenario.signals, scenario.classes) for _ in range(2))
    rules = refittable_rules(rules_named(default_methods(type(target)) if scenario.every_rule else ["mean"]))
    labels, groups, images = cohort.labels, cohort.patients["group"].to_numpy(), len(cohort.index.patient)
    splits = CrossValidation(FOLDS, REPEATS, FOLDS - 1, seed).split(cohort.patients, target)
    learners, folds = Learners(scenario, cohort, fresh, random), [[] for _ in range(REPEATS)]
    numbers, held_out, on_fresh = np.zeros((REPEATS, len(labels)), int), {}, []
    for (repeat, number), roles in fold_roles(splits).items():
        members = [learners.logits(member == "train") for member in roles]
        logits = [{arm: z[:images] for arm, z in member.items()} for member in members]
        fold = FoldLogits("cv", target, cohort.index, labels, groups, roles, logits, rules, False, seed)
        fitted = FoldPredictor.fit(fold)
        folds[repeat].append(fold)
        numbers[repeat, fold.held_out] = number
        for model, p in fitted.predict_held_out(fold).items():
            held_out.setdefault(model, np.zeros((*numbers.shape, target.width)))[repeat, fold.held_out] = p[0]
        if repeat == 0:
            scores = [
                fitted.predict(rules, fresh.index, {arm: z[images:] for arm, z in each.items()}) for each in members
            ]
            p = np.mean([np.concatenate(list(each.values())) for each in scores], axis=0)
            on_fresh.append(replicate_scores(METRICS, p, fresh.labels, numbers[0], target))

    features = {} if scenario.jitter else cohort.features
    probe_c = [dict.fromkeys(features, scenario.probe_c)] * FOLDS
    jobs = [RefitJob(repeat, of_repeat, probe_c, seed, METRICS) for repeat, of_repeat in enumerate(folds)]
    replicates = pd.concat([replicates_table(job, features) for job in jobs])
    tests = {NO_REFITS: None} | {test: Refits.of(rows) for test, rows in replicates.groupby("test")}

    data = Predictions(cohort.patients, labels, groups, numbers, held_out, target)
    traits = {rule.name: rule.traits for rule in rules}
    pairs = standard_pairs(list(held_out), "arm0", traits)
    sharing_a_fit = [model for model in held_out if traits[model[1]].moves_with_its_fit]
    expected = dict(zip(held_out, np.mean(on_fresh, axis=0), strict=True))
    fresh_gaps = np.transpose([expected[method] - expected[reference] for method, reference in pairs]).ravel()
    kept = [*ROW, "difference", "low", "high", "p", "p_adjusted", "standard_error", "degrees_of_freedom"]
    return pd.concat(
        comparisons_table(data, pairs, (), METRICS, sharing_a_fit, refits=refits)[kept].assign(
            test=test, study=seed, fresh=fresh_gaps
        )
        for test, refits in tests.items()
    )


def summary(name: str, rows: pd.DataFrame) -> Iterator[str]:
    """Yields one scenario's lines of the table."""
    scenario = SCENARIOS[name]
    truth = rows.groupby(ROW)["fresh"].transform("mean")
    equals = [f"arm{index}" for index, signal in enumerate(scenario.signals) if signal == scenario.signals[0]]
    if not scenario.every_rule:
        truth = truth.mask(rows["backbone"].isin(equals), 0)
    half = stdtrit(rows["degrees_of_freedom"], 0.975) * rows["standard_error"]
    rows = rows.assign(
        truth=truth.abs(),
        missed=(truth < rows["low"] - 1e-9) | (rows["high"] + 1e-9 < truth),
        covered=(rows["difference"] - truth).abs() <= half + 1e-9,
        found=(rows["p"] < 0.05) & (rows["difference"] * truth > 0),
    )
    # Power is of the last arm, or the mean over the rules that differ from their reference at all.
    between = rows["method"] != "mean" if scenario.every_rule else rows["backbone"] == rows["backbone"].max()
    for metric in METRICS:
        for test in (NO_REFITS, GROUP_JACKKNIFE, FOLD_JACKKNIFE):
            tested = rows[chosen := (rows["metric"] == metric) & (rows["test"] == test)]
            if tested.empty:
                continue
            studies, powered = tested["study"].nunique(), rows[chosen & between & (rows["truth"] > 1e-9)]
            cells = [
                *(name, metric, f"{studies:,}", test),
                _per_cent(tested.groupby("study")["missed"].any().mean(), studies),
                _per_cent(tested.groupby(ROW)["covered"].mean().min(), studies),
                _per_cent(powered["found"].mean(), studies),
                f"{powered['truth'].median():.3f}",
            ]
            yield f"| {' | '.join(cells)} |"


def _per_cent(share: float, studies: int) -> str:
    low, high = proportion_confint(share * studies, studies, method="wilson")
    return f"{100 * share:.1f} ({100 * low:.1f} to {100 * high:.1f})"


def studies_of(name: str, count: int, population: Population | None, folder: Path) -> pd.DataFrame:
    tables, offset = [], 10_000 * (1 + list(SCENARIOS).index(name))
    for first in range(offset, offset + count, STUDIES_A_FILE):
        if not (path := folder / f"{name} {first}.parquet").exists():
            table = pd.concat(one_study(SCENARIOS[name], population, first + n) for n in range(STUDIES_A_FILE))
            table.to_parquet(path.with_suffix(".partial"), index=False)
            path.with_suffix(".partial").rename(path)
        tables.append(pd.read_parquet(path))
    return pd.concat(tables, ignore_index=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", type=int, default=1000, help=f"rounded up to a multiple of {STUDIES_A_FILE}")
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    parser.add_argument("--real", type=Path, help="a frozen run of two classes, with ResNet-50 and ResNet-18")
    options = parser.parse_args()
    names = options.scenario or [name for name, each in SCENARIOS.items() if options.real or not each.real_arms]
    if not options.real and any(SCENARIOS[name].real_arms for name in names):
        parser.error("the real scenarios need --real")
    population = options.real and Population.of_run(options.real)
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| scenario | metric | studies | test | family-wise error | worst coverage | power | at a gap of |")
    print("|---" * 8 + "|")
    with threadpool_limits(1):
        for name in names:
            print(*summary(name, studies_of(name, options.studies, population, options.folder)), sep="\n", flush=True)
    print(f"\n{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    main()
