"""How often the paired comparisons mislead, on synthetic cohorts of BreakHis's shape.

    python benchmarks/simulation.py [--runs 1000] [--attention-runs 100] [--scenario NAME]

Each run draws a cohort, splits it with cvrunner's splitter, refits cheap learners for every member, and passes their
logits through cvrunner's aggregation and comparisons. docs/statistics.md holds the table and explains its columns.
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import t as student
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from cvrunner.aggregation.aggregators import fit_aggregators, score_held_out
from cvrunner.aggregation.evidence import Bags
from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.rules import RULES, rules_named
from cvrunner.core.outcome import Outcome
from cvrunner.evaluation.aligned import Predictions, per_patient
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.models.fit import Examples
from cvrunner.report.results import standard_pairs
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.members import fold_roles

# Patients in each of the 16 benign and 54 malignant groups: 24 and 58 in all.
GROUP_SIZES = ([3, 3, 2, 2, 2, 2] + [1] * 10, [3, 2, 2] + [1] * 51)
# A quarter of BreakHis's 38 to 235 images a patient; their noise is a small part of a patient's score either way.
IMAGES = (10, 59)
MAGNIFICATION_NOISE = np.array([0.8, 1.0, 1.2, 1.6])
FEATURES = 6
FRESH_COPIES = 2
WITHOUT_ATTENTION = [rule.name for rule in RULES if not rule.attends]
TRAITS = {rule.name: rule.traits for rule in RULES}
OUTCOME = Outcome()


@dataclass(frozen=True)
class Scenario:
    signals: tuple[float, ...]  # for each learner, the distance between the classes in patient standard deviations
    methods: list[str]
    shared: float = 0.5  # of a patient's variance, with the others of its group
    jitter: float = 0.1  # of each fit's coefficients, as a stand-in for the randomness of training

    @property
    def exchangeable(self) -> bool:
        return len(set(self.signals)) == 1 and self.methods == ["mean"]


SCENARIOS = {
    "equal": Scenario((2.5,) * 6, ["mean"]),
    "equal, weak": Scenario((1.0,) * 6, ["mean"]),
    "equal, near-copies in groups": Scenario((2.5,) * 6, ["mean"], shared=0.95, jitter=0.5),
    "one better": Scenario((2.0, 3.5), ["mean"]),
    "rules": Scenario((2.5, 2.0), WITHOUT_ATTENTION),
    "attention": Scenario((2.5, 2.0), ["mean", "platt", "attention", "attention_anchored"]),
}


@dataclass(frozen=True)
class Cohort:
    patients: pd.DataFrame
    bags: Bags
    features: dict[str, np.ndarray]  # for each learner, (images, FEATURES)


def draw_cohort(random: np.random.Generator, scenario: Scenario, copies: int = 1) -> Cohort:
    sizes = [*GROUP_SIZES[0], *GROUP_SIZES[1]] * copies
    group = np.repeat(np.arange(len(sizes)), sizes)
    label = np.tile(np.repeat([0, 1], [len(each) for each in GROUP_SIZES]), copies)[group]
    counts = random.triangular(IMAGES[0], IMAGES[0], IMAGES[1], len(group)).astype(int)
    patient = np.repeat(np.arange(len(group)), counts)
    magnification = np.arange(len(patient)) % len(MAGNIFICATION_NOISE)

    def patient_effect() -> np.ndarray:
        of_group, own = random.normal(size=(len(sizes), FEATURES))[group], random.normal(size=(len(group), FEATURES))
        return np.sqrt(scenario.shared) * of_group + np.sqrt(1 - scenario.shared) * own

    # Half of a patient's effect is seen by every learner: a hard case is hard for all backbones.
    common, features = patient_effect(), {}
    for index, signal in enumerate(scenario.signals):
        centres = (common + patient_effect()) / np.sqrt(2) + signal * (label[:, None] - 0.5) / np.sqrt(FEATURES)
        noise = random.normal(size=(len(patient), FEATURES)) * MAGNIFICATION_NOISE[magnification, None]
        features[f"learner{index}"] = centres[patient] + noise
    table = pd.DataFrame({"patient": np.arange(len(group)), "group": group, "label": label})
    return Cohort(table, Bags(patient, magnification, len(group), len(MAGNIFICATION_NOISE)), features)


def fit_learner(random: np.random.Generator, features: np.ndarray, train: Examples, jitter: float) -> np.ndarray:
    """Weighted least squares on ±2, with the product's loss weights; the intercept comes last."""
    design = np.column_stack([features[train.rows], np.ones(len(train.rows))])
    weighted = design.T * train.weights
    theta = np.linalg.solve(weighted @ design, weighted @ (4.0 * train.labels - 2))
    return theta + jitter * np.abs(theta[:-1]).mean() * random.normal(size=len(theta))


def logits_of(cohort: Cohort, learners: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: cohort.features[name] @ theta[:-1, None] + theta[-1] for name, theta in learners.items()}


def one_run(scenario: Scenario, seed: int) -> pd.DataFrame:
    """The Brier comparisons of one study, beside the same differences on fresh patients."""
    random = np.random.default_rng(seed)
    cohort, fresh = draw_cohort(random, scenario), draw_cohort(random, scenario, FRESH_COPIES)
    labels, groups = (cohort.patients[column].to_numpy() for column in ("label", "group"))
    patient = cohort.bags.patient
    folds, held_out, on_fresh = np.zeros((3, len(labels)), int), {}, {}
    rules, splits = rules_named(scenario.methods), CrossValidation(5, 3, 4, seed).split(cohort.patients, OUTCOME)
    for (repeat, index), roles in fold_roles(splits).items():
        members = []
        for member in roles:
            train = Examples.of(np.flatnonzero((member == "train")[patient]), patient, labels[patient])
            members.append(
                {name: fit_learner(random, x, train, scenario.jitter) for name, x in cohort.features.items()}
            )
        logits = [logits_of(cohort, member) for member in members]
        fold = FoldLogits("cv", OUTCOME, cohort.bags, labels, groups, roles, logits, rules, False, seed)
        aggregators = fit_aggregators(fold)
        folds[repeat, fold.held_out] = index
        for series, p in score_held_out(fold, aggregators).items():
            held_out.setdefault(series, np.zeros(folds.shape))[repeat, fold.held_out] = p[:, 0]
        if not scenario.exchangeable:
            scores = [aggregators.score(rules, fresh.bags, logits_of(fresh, member)) for member in members]
            for series in scores[0]:
                p = np.mean([each[series][:, 0] for each in scores], axis=0)
                on_fresh.setdefault(series, []).append(per_patient("brier", p, fresh.patients["label"].to_numpy()))

    data = Predictions(np.arange(len(labels)), labels, groups, folds, held_out)
    pairs = standard_pairs(list(held_out), "learner0", TRAITS)
    of_one_fit = [series for series in held_out if TRAITS[series[1]].moves_with_its_fit]
    table = comparisons_table(data, pairs, metrics=["brier"], of_one_fit=of_one_fit)
    losses = {series: data.fold_means(per_patient("brier", p, labels)) for series, p in held_out.items()}
    gaps = np.array([losses[method] - losses[reference] for method, reference in pairs])
    naive_error = gaps.std(axis=1, ddof=1) / np.sqrt(gaps.shape[1])
    naive = student(gaps.shape[1] - 1)
    naive_p = 2 * naive.sf(np.abs(gaps.mean(axis=1)) / np.maximum(naive_error, 1e-300))
    return table.assign(
        run=seed,
        fresh=[np.mean(on_fresh[a]) - np.mean(on_fresh[b]) if on_fresh else 0.0 for a, b in pairs],
        naive_difference=gaps.mean(axis=1),
        naive_half=naive.ppf(0.975) * naive_error,
        naive_holm=multipletests(naive_p, method="holm")[1],
        plain_holm=multipletests(np.maximum(table["p_patient"], table["p_fold"]), method="holm")[1],
    )


def summarise(name: str, rows: pd.DataFrame) -> str:
    scenario, runs = SCENARIOS[name], rows["run"].nunique()
    pair = rows.groupby("run").cumcount()
    # The expected difference on fresh patients; exactly 0 for exchangeable learners.
    truth = rows["fresh"].groupby(pair).transform("mean")
    covered = ((rows["low"] <= truth) & (truth <= rows["high"])).groupby(pair).mean()
    naive_covered = ((rows["naive_difference"] - truth).abs() <= rows["naive_half"]).groupby(pair).mean()
    cells = [name, f"{runs:,}", str(len(covered)), f"{covered.mean():.1%} ({covered.min():.1%})"]
    cells.append(f"{naive_covered.mean():.1%}")
    for column in ("p_holm", "plain_holm", "naive_holm"):
        called = rows[column] < 0.05
        if scenario.exchangeable:
            wrong = called.groupby(rows["run"]).any().sum()
            low, high = proportion_confint(wrong, runs, method="wilson")
            cells.append(f"false {wrong / runs:.1%}" + (f" ({low:.1%} to {high:.1%})" if column == "p_holm" else ""))
        else:
            cells.append(f"power {(called & (rows['difference'] * truth > 0)).mean():.1%}")
    return f"| {' | '.join(cells)} | {truth.abs().median():.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--attention-runs", type=int, default=100)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    print(
        "| scenario | runs | rows | coverage (worst row) | naive coverage | cvrunner | no allowance | naive | truth |"
    )
    print("|---" * 9 + "|")
    started = time.time()
    for name in options.scenario or SCENARIOS:
        runs = options.attention_runs if name == "attention" else options.runs
        first = 1_000_000 * list(SCENARIOS).index(name)
        tables = Parallel(options.jobs)(delayed(one_run)(SCENARIOS[name], first + run) for run in range(runs))
        print(summarise(name, pd.concat(tables, ignore_index=True)), flush=True)
    print(f"\n{time.time() - started:.0f} s")


if __name__ == "__main__":
    main()
