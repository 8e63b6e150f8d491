"""Passes a simulated cohort through cvrunner's splitter, probes, aggregation and refits."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.simulated_cohorts import Cohort
from cvrunner.aggregation.fold_logits import FoldLogits, Logits
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.refits import refittable_rules
from cvrunner.aggregation.rules import rules_named
from cvrunner.evaluation.predictions import Predictions
from cvrunner.evaluation.refits import replicate_scores
from cvrunner.models.fit import LabelledRows
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.members import fold_roles
from cvrunner.targets.interface import Target
from cvrunner.targets.linear import fit_standardised, standardised
from cvrunner.targets.penalty import choose_penalty

FOLDS = 5


@dataclass(frozen=True)
class Procedure:
    """A procedure is all that a user would set."""

    target: Target
    methods: tuple[str, ...]
    probe_c: float | None = 0.01  # None stands for `penalty: auto`
    repeats: int = 3
    affine: bool = True
    # The noise of each fit's logits, as a share of their spread. It stands for fine-tuning.
    jitter: float = 0


class Learners:
    """It fits each member on the cohort. Its logits are of the cohort's images, and then of the fresh patients'."""

    def __init__(self, procedure: Procedure, cohort: Cohort, fresh: Cohort, random: np.random.Generator) -> None:
        self._procedure, self._cohort, self._random = procedure, cohort, random
        self._features = {arm: np.vstack([x, fresh.features[arm]]) for arm, x in cohort.features.items()}
        self._fitted: dict[bytes, dict[str, tuple[np.ndarray, float]]] = {}

    def logits(self, train: np.ndarray) -> Logits:
        return {arm: self._jittered(z, self._features[arm]) for arm, (z, _) in self._fits(train).items()}

    def probe_c(self, train: np.ndarray) -> dict[str, float]:
        return {arm: c for arm, (_, c) in self._fits(train).items()}

    def _fits(self, train: np.ndarray) -> dict[str, tuple[np.ndarray, float]]:
        if train.tobytes() not in self._fitted:
            patient, target = self._cohort.index.patient, self._procedure.target
            examples = LabelledRows.of(np.flatnonzero(train[patient]), patient, self._cohort.labels[patient], target)
            self._fitted[train.tobytes()] = {arm: self._fit(x, examples) for arm, x in self._features.items()}
        return self._fitted[train.tobytes()]

    def _fit(self, features: np.ndarray, train: LabelledRows) -> tuple[np.ndarray, float]:
        c, target, own = self._procedure.probe_c, self._procedure.target, features[train.rows]
        c = c or 1 / choose_penalty(
            target, standardised(own, np.float32)[0], train.labels, train.weights, train.patients
        )
        return fit_standardised(target, own, train.labels, train.weights[None], c).logits(features)[0], c

    def _jittered(self, logits: np.ndarray, features: np.ndarray) -> np.ndarray:
        if not self._procedure.jitter:
            return logits
        noise = features @ self._random.normal(size=(features.shape[1], logits.shape[1]))
        return logits + self._procedure.jitter * logits.std() * (noise - noise.mean()) / noise.std()


def cross_validate(
    procedure: Procedure,
    cohort: Cohort,
    fresh: Cohort,
    metrics: list[str],
    seed: int,
    scored_repeats: int = 1,
    learners: Learners | None = None,
    splits: pd.DataFrame | None = None,
) -> tuple[Predictions, np.ndarray, list[list[FoldLogits]]]:
    """Returns the held-out predictions, their (models, metrics) scores on fresh patients, and each repeat's folds.

    Those scores are the mean over the folds of the first `scored_repeats` repeats.
    """
    target, rules = procedure.target, refittable_rules(rules_named(procedure.methods))
    labels, groups, images = cohort.labels, cohort.patients["group"].to_numpy(), len(cohort.index.patient)
    if splits is None:
        splits = CrossValidation(FOLDS, procedure.repeats, FOLDS - 1, seed).split(cohort.patients, target)
    learners = learners or Learners(procedure, cohort, fresh, np.random.default_rng([seed, 1]))
    criterion = ("cut_points", 0) if target.is_ordered else target.threshold_criterion
    settings = {"affine": procedure.affine, "operating_point": criterion}
    numbers, folds = np.zeros((procedure.repeats, len(labels)), int), [[] for _ in range(procedure.repeats)]
    held_out, decided, intervals, on_fresh = {}, {}, {}, []
    for (repeat, number), roles in fold_roles(splits).items():
        members = [learners.logits(member == "train") for member in roles]
        logits = [{arm: z[:images] for arm, z in member.items()} for member in members]
        fold = FoldLogits("cv", target, cohort.index, labels, groups, roles, logits, rules, False, seed, **settings)
        fitted = FoldPredictor.fit(fold)
        folds[repeat].append(fold)
        numbers[repeat, fold.held_out] = number
        for model, p in fitted.predict_held_out(fold).items():
            held_out.setdefault(model, np.zeros((*numbers.shape, target.width)))[repeat, fold.held_out] = p[0]
            decided.setdefault(model, np.zeros_like(numbers))[repeat, fold.held_out] = fitted.decide(model, p)[0]
            if target.interval_columns:
                ends = p[0] + fitted.thresholds[model]
                intervals.setdefault(model, np.zeros((*numbers.shape, 2)))[repeat, fold.held_out] = ends
        if repeat < scored_repeats:
            scores = [
                fitted.predict(rules, fresh.index, {arm: z[images:] for arm, z in each.items()}) for each in members
            ]
            means = {model: np.mean([each[model] for each in scores], axis=0) for model in held_out}
            p, decisions = np.concatenate(list(means.values())), [fitted.decide(*each)[0] for each in means.items()]
            on_fresh.append((p, np.array(decisions)))
    data = Predictions(cohort.patients, labels, groups, numbers, held_out, target, decided, intervals=intervals)
    if target.predicts_classes:
        scores = [replicate_scores(metrics, *each, fresh.labels, 0 * fresh.labels, target) for each in on_fresh]
        return data, np.mean(scores, axis=0), folds
    # A slope belongs to the folds' predictions together, and each other metric knows how it treats folds.
    p, decisions = (np.concatenate(each, axis=1) for each in zip(*on_fresh, strict=True))
    numbers = np.repeat(np.arange(len(on_fresh)), len(fresh.labels))
    return data, replicate_scores(metrics, p, decisions, np.tile(fresh.labels, len(on_fresh)), numbers, target), folds


def kept_studies(folder: Path, name: str, seeds: range, simulate: Callable[[int], object]) -> Iterator:
    """Yields each seed's study, and keeps it in the folder so that a command resumes."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        if not (path := folder / f"{name} {seed}.pickle").exists():
            path.with_suffix(".partial").write_bytes(pickle.dumps(simulate(seed)))
            path.with_suffix(".partial").rename(path)
        yield pickle.loads(path.read_bytes())
