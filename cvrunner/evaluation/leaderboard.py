"""Ranks arms by their mean skill over targets. docs/benchmarks.md gives each formula."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.differences import pseudo_values
from cvrunner.evaluation.inference import ALPHA, StandardError, over_folds, over_patients_and_folds, without_rounding
from cvrunner.evaluation.paired import IF_CALIBRATED, OTHERWISE
from cvrunner.evaluation.predictions import MODEL_COLUMNS, Predictions
from cvrunner.targets.metrics import MeanMetric, Metric

DRAWS, DRAWS_AT_ONCE = 2000, 100


@dataclass(frozen=True)
class Scores:
    """Each arm has a score, and terms which show how that varies with the patients and with the folds."""

    estimates: np.ndarray  # (arms,)
    by_group: pd.DataFrame  # each group's part in the error, by its name; a column an arm
    by_fold: np.ndarray  # (arms, folds of all repeats)

    @classmethod
    def of(cls, values: Sequence[np.ndarray], data: Predictions, groups: np.ndarray) -> Self:
        """Sums up each arm's (repeats, patients) pseudo-values. `groups` has the name of each patient's group."""
        of_patients = np.mean(values, axis=1)
        errors = (of_patients.T - of_patients.mean(axis=1)) / len(groups)
        by_fold = np.array([data.fold_means(each) for each in values])
        return cls(of_patients.mean(axis=1), pd.DataFrame(errors).groupby(groups).sum(), by_fold)

    @classmethod
    def mean(cls, each: Sequence[Self]) -> Self:
        """Returns the mean over targets. A group that several have moves them together."""
        by_group = each[0].by_group
        for other in each[1:]:
            by_group = by_group.add(other.by_group, fill_value=0)
        estimates, by_fold = (
            np.mean([getattr(own, name) for own in each], axis=0) for name in ("estimates", "by_fold")
        )
        return cls(estimates, by_group / len(each), by_fold)


@dataclass(frozen=True)
class TargetScores:
    """This is all that a leaderboard needs of one target."""

    models: list[ModelId]  # one of each arm
    metric: Metric  # on which the skill rests
    discrimination: Metric
    scores: dict[str, Scores]  # the skill, and the score in each of those two
    folds: float  # of a repeat
    fold_weight: float  # as in `combined t`

    @classmethod
    def of(
        cls,
        data: Predictions,
        groups: np.ndarray,
        models: list[ModelId],
        metrics: tuple[Metric, Metric],
        calibrated: Collection[ModelId],
    ) -> Self:
        """`metrics` are the one for the skill, and the one of discrimination."""
        score, discrimination = ([pseudo_values(metric, data, model) for model in models] for metric in metrics)
        values = {"skill": [_skill(data, metrics[0], each) for each in score], "score": score}
        scores = {name: Scores.of(each, data, groups) for name, each in values.items()}
        scores["discrimination"] = Scores.of(discrimination, data, groups)
        weight = IF_CALIBRATED if set(models) <= set(calibrated) else OTHERWISE
        return cls(models, *metrics, scores, data.fold_count, weight)

    def error(self, scores: Scores, arm: int, reference: int | None = None) -> StandardError:
        """Returns the standard error of an arm's score, or of its difference from another's, as `combined t` has it."""
        terms, by_fold = scores.by_group[arm].to_numpy(), scores.by_fold[arm]
        if reference is not None:
            terms, by_fold = terms - scores.by_group[reference].to_numpy(), by_fold - scores.by_fold[reference]
        count = len(terms)
        patients = StandardError(float(np.sqrt(count / max(count - 1, 1) * terms @ terms)), count - 1)
        folds = over_folds(by_fold, self.folds)
        return over_patients_and_folds(patients, folds, self.fold_weight) if folds else patients


def has_skill(metric: Metric, labels: np.ndarray) -> bool:
    """Returns whether the metric runs from a known score of no skill to a perfect one."""
    no_skill = metric.target.metric(metric.name.removesuffix("_per_fold")).no_skill(labels)
    return metric.is_proper or (isinstance(no_skill, float) and not metric.scores_decisions)


def _skill(data: Predictions, metric: Metric, values: np.ndarray) -> np.ndarray:
    """Returns the pseudo-values of 1 − (the score's distance from perfect) / (no skill's distance from perfect)."""
    target, labels, perfect = data.target, data.labels, metric.bounds[not metric.lower_is_better]
    if metric.is_proper and isinstance(metric, MeanMetric):
        encoded = target.encode(labels)
        no_skill = metric.terms(labels, np.broadcast_to(encoded.mean(axis=0), encoded.shape))
    else:
        no_skill = np.array(target.metric(metric.name.removesuffix("_per_fold")).no_skill(labels))
    distance, most = values - perfect, no_skill - perfect
    ratio = distance.mean() / most.mean()
    return 1 - ratio - (distance - ratio * most) / most.mean()


def leaderboard_table(targets: Sequence[TargetScores], seed: int) -> pd.DataFrame:
    """Returns a row for each arm, the best first. Only that one has corrected scores."""
    first = max(targets, key=lambda each: each.fold_weight)
    shared = {
        "score": {each.metric.name for each in targets},
        "discrimination": {each.discrimination.name for each in targets},
    }
    # A score without an upper bound has the unit of its target, so no mean of several is taken.
    if len(targets) > 1 and not np.isfinite(first.metric.bounds).all():
        shared["score"] = set()
    names = ["skill", *(name for name, metrics in shared.items() if len(metrics) == 1)]
    means = {name: Scores.mean([each.scores[name] for each in targets]) for name in names}
    skill = means["skill"]
    half = np.array([first.error(skill, arm).half_width for arm in range(len(first.models))])
    is_better = _shown_better(first, skill)
    table = pd.DataFrame(first.models, columns=MODEL_COLUMNS).assign(
        targets=len(targets),
        skill=skill.estimates,
        low=skill.estimates - half,
        high=np.minimum(skill.estimates + half, 1),
        rank=1 + (without_rounding(skill.estimates - skill.estimates[:, None]) > 0).sum(axis=1),
        rank_low=1 + is_better.sum(axis=0),
        rank_high=len(is_better) - is_better.sum(axis=1),
        tied_with_best=~is_better.any(axis=0),
    )
    is_best = np.arange(len(table)) == table["rank"].argmin()
    for name, draws in _out_of_bag(means, seed).items():
        metric = {"score": first.metric, "discrimination": first.discrimination}.get(name)
        if metric:
            table["metric" if name == "score" else f"{name}_metric"], table[name] = metric.name, means[name].estimates
        # The resamples know nothing of the folds, so the interval is never narrower than the arm's own.
        own = draws.mean() + first.error(means[name], int(is_best.argmax())).half_width * np.array([-1, 1])
        ends = [*own, *np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2])]
        corrected = np.clip([draws.mean(), min(ends), max(ends)], *(metric.bounds if metric else (None, 1)))
        for suffix, value in zip(("", "_low", "_high"), corrected, strict=True):
            table[f"corrected_{name}{suffix}"] = np.where(is_best, value, np.nan)
    return table.sort_values("rank", kind="stable", ignore_index=True)


def _shown_better(target: TargetScores, skill: Scores) -> np.ndarray:
    """Returns whether each arm is shown to be better than each other, by Bonferroni's level for its rivals."""
    arms = len(skill.estimates)
    is_better = np.zeros((arms, arms), bool)
    for one, other in combinations(range(arms), 2):
        gap = float(without_rounding(skill.estimates[one] - skill.estimates[other]))
        if target.error(skill, one, other).p(gap) < ALPHA / (arms - 1):
            is_better[(one, other) if gap > 0 else (other, one)] = True
    return is_better


def _out_of_bag(means: Mapping[str, Scores], seed: int) -> dict[str, np.ndarray]:
    """Returns what the best arm of each resample of groups scores on the groups that it left out.

    This is the bootstrap bias correction of Tsamardinos and others (2018), to first order in each group's weight.
    """
    skill, random = means["skill"], np.random.default_rng(seed)
    groups, chosen, left_out = len(skill.by_group), [], {name: [] for name in means}  # type: ignore[var-annotated]
    for _ in range(DRAWS // DRAWS_AT_ONCE):
        weights = random.multinomial(groups, np.full(groups, 1 / groups), DRAWS_AT_ONCE)
        chosen.append((skill.estimates + weights @ skill.by_group.to_numpy()).argmax(axis=1))
        for name, scores in means.items():
            left_out[name].append((weights == 0) @ scores.by_group.to_numpy() / (1 - 1 / max(groups, 2)) ** groups)
    draws = {}
    for name, parts in left_out.items():
        # Each arm's errors are centred, so that an arm which always wins is not corrected by the luck of the draws.
        errors = np.vstack(parts)
        draws[name] = (means[name].estimates + errors - errors.mean(axis=0))[np.arange(DRAWS), np.concatenate(chosen)]
    return draws


def skill_table(targets: Mapping[str, TargetScores]) -> pd.DataFrame:
    """Returns a row for each target and arm, with its tests against no skill and against the first arm.

    Each kind of test has Benjamini and Hochberg's q-values over all rows.
    """
    rows = []
    for name, target in targets.items():
        skill = target.scores["skill"]
        for arm, model in enumerate(target.models):
            estimate, error = skill.estimates[arm], target.error(skill, arm)
            gap = float(without_rounding(estimate - skill.estimates[0])) if arm else np.nan
            rows.append(
                {"target": name, **dict(zip(MODEL_COLUMNS, model, strict=True)), "metric": target.metric.name}
                | {"score": target.scores["score"].estimates[arm], "skill": estimate}
                | {
                    "low": estimate - error.half_width,
                    "high": min(estimate + error.half_width, 1),
                    "p": error.p(estimate),
                }
                | {"difference": gap, "p_difference": target.error(skill, arm, 0).p(gap) if arm else np.nan}
            )
    table = pd.DataFrame(rows)
    for p in ("p", "p_difference"):
        known = table[p].dropna()
        q = pd.Series(false_discovery_control(known) if len(known) else [], known.index, float)
        table.insert(list(table).index(p) + 1, f"q{p[1:]}", q)
    return table
