"""Patient-level metrics with their intervals. Each is computed within a repeat, and then averaged over the repeats.

A metric's form, which is its base class in `cvrunner.targets`, chooses its interval.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, cached_property, singledispatch

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.inference import (
    ALPHA,
    ESTIMATE_COLUMNS,
    NEEDS_TWO_GROUPS,
    Estimate,
    Z,
    auroc_interval,
    bootstrap_weights,
    correlation_of,
    fold_auroc_interval,
    interval_of_a_mean,
    mean_by_group,
    over_folds,
    over_patients,
    proportion,
)
from cvrunner.evaluation.predictions import MODEL_COLUMNS, Predictions
from cvrunner.targets.class_metrics import Accuracy, Auroc, AurocPerFold, DichotomyAuroc, Recall
from cvrunner.targets.continuous_metrics import Coverage
from cvrunner.targets.metrics import Dichotomy, InfluenceMetric, MeanMetric, Metric, WeightedMetric
from cvrunner.targets.scores import placements

BOOTSTRAP_DRAWS = 2000
TOO_FEW = "too few patients"


def metrics_table(
    predictions: Predictions, bins: int, seed: int, metrics: Collection[str] | None = None
) -> pd.DataFrame:
    """Returns a row for each model and each of the target's metrics, or those named.

    An undefined metric has no estimate, and its `note` says why.
    """
    chosen = [each.with_bins(bins) for each in predictions.target.metrics if metrics is None or each.name in metrics]

    @cache
    def weights() -> np.ndarray:
        draws = bootstrap_weights(predictions.labels, predictions.groups, BOOTSTRAP_DRAWS, seed)
        return np.column_stack([np.ones(len(draws), np.float32), draws]).T

    rows = []
    for model in predictions.probabilities:
        scored = _ScoredModel(predictions, model, weights)
        for metric in chosen:
            if reason := metric.why_undefined(predictions.labels, predictions.scored_by(metric, model)):
                estimate = Estimate(note=reason)
            else:
                estimate = _with_interval(metric, scored)
            rows.append((*model, metric.name, *estimate, predictions.threshold_of(model, metric)))
    return pd.DataFrame(rows, columns=[*MODEL_COLUMNS, *ESTIMATE_COLUMNS, "threshold"])


def no_skill_table(data: Predictions) -> pd.DataFrame:
    """Scores a model that gives every patient the mean outcome, such as the classes' shares."""
    labels, encoded = data.labels, data.target.encode(data.labels)
    constant, rows = np.broadcast_to(encoded.mean(axis=0), encoded.shape), []
    for metric in sorted(data.target.metrics, key=lambda metric: not metric.is_proper):
        if metric.is_proper and metric.why_undefined(labels, constant[None]):
            continue
        if metric.is_proper and isinstance(metric, MeanMetric):
            score = mean_by_group(metric.terms(labels, constant), data.groups)
            rows.append((metric.name, *score._replace(low=np.maximum(score.low, metric.bounds[0]))))
        elif isinstance(value := metric.no_skill(labels), np.ndarray):
            rows.append((metric.name, *proportion(value, np.ones(len(labels), bool), data.groups)))
        elif value is not None:
            rows.append((metric.name, *Estimate(value)))
    return pd.DataFrame(rows, columns=ESTIMATE_COLUMNS)


@dataclass(frozen=True)
class _Ranking:
    """A ranking says how well a score tells some patients from the rest."""

    auroc: float
    groups: tuple[int, int]  # among the rest, and among those patients
    group_terms: np.ndarray  # each group's term of the AUROC

    @classmethod
    def of(cls, data: Predictions, truth: np.ndarray, scores: np.ndarray) -> "_Ranking":
        placed = np.array([placements(truth.astype(int), repeat) for repeat in scores])
        auroc = float(np.mean([repeat[truth].mean() for repeat in placed]))
        terms = (placed.mean(axis=0) - auroc) / np.where(truth, truth.sum(), (~truth).sum())
        return cls(auroc, (data.groups_among(~truth), data.groups_among(truth)), np.bincount(data.groups, terms))

    @cached_property
    def interval(self) -> tuple[float, float]:
        return auroc_interval(self.auroc, *self.groups)


class _ScoredModel:
    """One model's metrics share its probabilities, its rankings and the bootstrap's draws.

    `weights` returns (1 + draws, patients) bootstrap weights. The first row is all ones, and so gives the estimate.
    """

    def __init__(self, data: Predictions, model: ModelId, weights: Callable[[], np.ndarray]) -> None:
        self.data, self.model, self.p, self.weights = data, model, data.values(model), weights
        self._rankings: dict[Dichotomy, _Ranking] = {}

    def ranking(self, dichotomy: Dichotomy) -> _Ranking:
        if dichotomy not in self._rankings:
            scores = DichotomyAuroc(self.data.target.classification, dichotomy).ranking_scores(self.p)
            self._rankings[dichotomy] = _Ranking.of(self.data, dichotomy.contains(self.data.labels), scores)
        return self._rankings[dichotomy]

    def one_vs_rest(self) -> tuple[list[_Ranking], np.ndarray]:
        """Returns the ranking of each class that is present, and the correlation between their AUROCs."""
        rankings = list(map(self.ranking, _present(self.data)))
        return rankings, correlation_of(np.array([ranking.group_terms for ranking in rankings]))


@singledispatch
def _with_interval(metric: Metric, scored: _ScoredModel) -> Estimate:
    repeats = scored.data.scored_by(metric, scored.model)
    estimate = np.mean([metric.estimate(scored.data.labels, repeat) for repeat in repeats])
    return Estimate(float(estimate), note="this metric has no interval")


@_with_interval.register
def _bootstrap_interval(metric: WeightedMetric, scored: _ScoredModel) -> Estimate:
    labels, repeats = scored.data.labels, scored.data.scored_by(metric, scored.model)
    estimate, *draws = np.mean([metric.score(labels, repeat, scored.weights()) for repeat in repeats], axis=0)
    low, high = np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2])
    note = "the resamples agree, so the interval is too narrow" if high - low < 1e-9 else metric.note(labels)
    # Resampling inflates ECE, so its percentiles can miss the estimate.
    return Estimate(estimate, min(low, estimate), max(high, estimate), note)


@_with_interval.register
def _t_interval(metric: MeanMetric | InfluenceMetric, scored: _ScoredModel) -> Estimate:
    """Returns the interval over groups, or that over folds if it is wider."""
    data, terms = scored.data, scored.data.pseudo_values(metric, scored.model)
    if np.isnan(mean := terms.mean()):
        return Estimate(note=TOO_FEW)
    of_patients = over_patients(terms.mean(axis=0), data.groups)
    of_patients = of_patients and of_patients.times(metric.variance_factor(mean, data.fold_count))
    # A mean of the folds' own scores has its factor for their overlap already.
    errors = of_patients, None if metric.is_within_folds else over_folds(data.fold_means(terms), data.fold_count)
    if np.isnan(half := max((error.half_width for error in errors if error), default=np.nan)):
        return Estimate(mean, note=NEEDS_TWO_GROUPS)
    low, high = metric.interval(mean, max(half, Z * metric.least_error(data.groups.max() + 1)))
    return Estimate(mean, low, high, f"{TOO_FEW} for an interval" if np.isnan(low) else metric.note(data.labels))


@_with_interval.register
def _interval_of_coverage(metric: Coverage, scored: _ScoredModel) -> Estimate:
    data = scored.data
    return proportion(data.pseudo_values(metric, scored.model) == 1, np.ones(len(data.labels), bool), data.groups)


@_with_interval.register
def _wilson_interval(metric: Accuracy | Recall, scored: _ScoredModel) -> Estimate:
    data = scored.data
    return proportion(data.decisions(scored.model) == data.labels, metric.among(data.labels), data.groups)


@_with_interval.register
def _score_interval(metric: DichotomyAuroc, scored: _ScoredModel) -> Estimate:
    ranking = scored.ranking(metric.dichotomy)
    return Estimate(ranking.auroc, *ranking.interval)


@_with_interval.register
def _interval_over_classes(metric: Auroc, scored: _ScoredModel) -> Estimate:
    rankings, correlation = scored.one_vs_rest()
    aurocs = [ranking.auroc for ranking in rankings]
    interval = interval_of_a_mean(aurocs, [ranking.interval for ranking in rankings], correlation)
    return Estimate(float(np.mean(aurocs)), *interval, metric.note(scored.data.labels))


@_with_interval.register
def _interval_over_folds(metric: AurocPerFold, scored: _ScoredModel) -> Estimate:
    data = scored.data
    if data.fold_count == 1:
        return Estimate(note="there are no folds")
    if not data.informative_fold_rows:
        return Estimate(note=f"no fold holds {metric.target.two_classes}")
    mean, correlation = data.fold_aurocs(scored.model).mean(), scored.one_vs_rest()[1]
    intervals = [
        fold_auroc_interval(mean, _fold_sizes(data, dichotomy), len(data.folds), data.fold_count)
        for dichotomy in _present(data)
    ]
    lacking = len(data.fold_rows) - len(data.informative_fold_rows)
    note = f"leaves out {lacking} of {len(data.fold_rows)} folds, which hold one class" if lacking else ""
    return Estimate(mean, *interval_of_a_mean([mean] * len(intervals), intervals, correlation), note)


def _present(data: Predictions) -> list[Dichotomy]:
    return [each for each in data.target.one_vs_rest if each.contains(data.labels).any()]


def _fold_sizes(data: Predictions, dichotomy: Dichotomy) -> np.ndarray:
    """Returns the groups outside and inside a dichotomy, for each fold that has both. If none has, it counts one."""
    inside = dichotomy.contains(data.labels)
    sides = [[data.groups_among(rows[inside[rows] == side]) for side in (False, True)] for _, rows in data.fold_rows]
    return np.array([each for each in sides if all(each)] or [[1, 1]])
