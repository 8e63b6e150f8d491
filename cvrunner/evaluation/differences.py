"""The difference between two models in a metric, with its standard errors over patients and over folds."""

from dataclasses import dataclass, replace
from functools import singledispatch

import numpy as np

from cvrunner.core.model_ids import ModelId, Pair
from cvrunner.evaluation.inference import StandardError, delong, over_folds, over_patients, without_rounding
from cvrunner.evaluation.predictions import Predictions
from cvrunner.targets.class_metrics import Auroc, AurocPerFold, ConfusionMetric, Recall
from cvrunner.targets.metrics import InfluenceMetric, MeanMetric, Metric

PAIRED_T, DELONG = "paired t", "DeLong"


@dataclass(frozen=True)
class Difference:
    """A difference is a model's score minus its reference's. Both standard errors take the fitted models as given."""

    estimate: float
    each_patient: np.ndarray | None = None
    patient_error: StandardError | None = None
    fold_error: StandardError | None = None
    test: str = PAIRED_T  # the test that the first standard error makes

    @property
    def is_zero_for_everyone(self) -> bool:
        return self.each_patient is not None and not self.each_patient.any()


def difference(data: Predictions, pair: Pair, metric: str) -> Difference:
    """Returns the first model's score minus the second's, in the metric of this name."""
    return _difference(data.target.metric(metric), data, pair)


def most_influential_patients(each_patient: np.ndarray) -> np.ndarray:
    """Returns the positions of up to three patients with the largest differences, largest first."""
    top = np.argsort(-np.abs(each_patient), kind="stable")[:3]
    return top[each_patient[top] != 0]


def one_error(metric: Metric, labels: np.ndarray) -> float:
    """Returns the most that a perfect model's score changes when it gives one patient a neighbouring class."""
    first = np.unique(labels, return_index=True)[1]
    decisions = np.tile(labels, (1 + len(first), 1))
    decisions[1 + np.arange(len(first)), first] += np.where(labels[first] > 0, -1, 1)
    perfect, *wrong = metric.estimates(labels, metric.target.encode(decisions), np.zeros(len(labels), int))
    return float(np.abs(np.array(wrong) - perfect).max())


def _of_terms(data: Predictions, gaps: np.ndarray) -> Difference:
    """Returns the mean of (repeats, patients) differences."""
    gaps = without_rounding(gaps)
    d = without_rounding(gaps.mean(axis=0))
    return Difference(d.mean(), d, over_patients(d, data.groups), over_folds(data.fold_means(gaps), data.fold_count))


@singledispatch
def _difference(metric: Metric, data: Predictions, pair: Pair) -> Difference:
    raise TypeError(
        f"{metric.name} has no paired test: it is no MeanMetric, InfluenceMetric, ConfusionMetric or AUROC."
    )


@_difference.register(MeanMetric)
def _difference_of_means(metric: MeanMetric | InfluenceMetric, data: Predictions, pair: Pair) -> Difference:
    if metric.why_undefined(data.labels, data.scored_by(metric, pair[0])):
        return Difference(np.nan)
    first, second = (data.pseudo_values(metric, model) for model in pair)
    return _of_terms(data, without_rounding(first - second, np.abs(first).max()))


@_difference.register
def _difference_of_influences(metric: InfluenceMetric, data: Predictions, pair: Pair) -> Difference:
    """A patient's influence is no score of that patient, so nobody is counted as better or worse off."""
    gap = _difference_of_means(metric, data, pair)
    if np.isnan(gap.estimate):
        return Difference(np.nan)
    return gap if gap.is_zero_for_everyone else replace(gap, each_patient=None)


@_difference.register
def _difference_of_recalls(metric: Recall, data: Predictions, pair: Pair) -> Difference:
    """Only the patients of one class count, so they alone give the degrees of freedom."""
    if not (among := metric.among(data.labels)).any():
        return Difference(np.nan)
    first, second = (data.decisions(model) == data.labels for model in pair)
    gaps = (first.astype(float) - second) * among
    only_folds = replace(data, probabilities={}, decided={}, thresholds={}).subset(among)
    return replace(_of_terms(only_folds, gaps[:, among]), each_patient=gaps.mean(axis=0))


@_difference.register
def _difference_of_matrices(metric: ConfusionMetric, data: Predictions, pair: Pair) -> Difference:
    labels, scored = data.labels, [data.scored_by(metric, model) for model in pair]
    if not np.ptp(labels):
        return Difference(np.nan)
    first, second = (np.array([metric.pseudo_values(labels, repeat) for repeat in each]) for each in scored)
    scores = [metric.estimates(labels, each, data.folds[0]).mean() for each in scored]
    # Every pseudo-value moves with the whole matrix, but only a patient whose decision differs makes a difference.
    differs = (data.decisions(pair[0]) != data.decisions(pair[1])).any(axis=0)
    gap, estimate = _of_terms(data, first - second), float(without_rounding(scores[0] - scores[1]))
    return replace(gap, estimate=estimate, each_patient=np.where(differs, (first - second).mean(axis=0), 0))


@_difference.register
def _difference_of_aurocs(metric: Auroc, data: Predictions, pair: Pair) -> Difference:
    labels = data.labels
    if not np.ptp(labels):
        return Difference(np.nan)
    first, second = (np.array([metric.target.auroc_placements(labels, p) for p in data.values(m)]) for m in pair)
    d = without_rounding((first - second).mean(axis=0))
    estimate = float(without_rounding(sum(d[labels == label].mean() for label in np.unique(labels)) / 2))
    by_fold = _of_terms(data, np.array([_influence(repeat, labels) for repeat in first - second])).fold_error
    return Difference(estimate, d, delong(d, labels, data.groups), by_fold, DELONG)


@_difference.register
def _difference_of_fold_aurocs(metric: AurocPerFold, data: Predictions, pair: Pair) -> Difference:
    if not (folds := data.informative_fold_rows):
        return Difference(np.nan)
    gaps, terms = np.zeros(len(folds)), np.zeros(len(data.labels))
    for index, (repeat, rows) in enumerate(folds):
        labels = data.labels[rows]
        first, second = (metric.target.auroc_placements(labels, data.values(model)[repeat, rows]) for model in pair)
        d = without_rounding(first - second)
        gaps[index] = without_rounding(sum(d[labels == label].mean() for label in np.unique(labels)) / 2)
        terms[rows] += _influence(d, labels) * len(terms) / (len(rows) * len(folds))
    is_alike = not gaps.any() and not terms.any()
    errors = over_patients(terms, data.groups), over_folds(gaps, data.fold_count)
    return Difference(float(without_rounding(gaps.mean())), terms if is_alike else None, *errors)


@singledispatch
def pseudo_values(metric: Metric, data: Predictions, model: ModelId) -> np.ndarray:
    """Returns (repeats, patients) values: the model's score, plus each patient's influence on it."""
    assert isinstance(metric, MeanMetric | InfluenceMetric)
    return data.pseudo_values(metric, model)


@pseudo_values.register
def _of_an_auroc(metric: Auroc | AurocPerFold, data: Predictions, model: ModelId) -> np.ndarray:
    everyone = [(repeat, np.arange(len(data.labels))) for repeat in range(len(data.folds))]
    values, aurocs = np.full(data.folds.shape, np.nan), []
    for repeat, rows in data.informative_fold_rows if isinstance(metric, AurocPerFold) else everyone:
        labels = data.labels[rows]
        placements = metric.target.auroc_placements(labels, data.values(model)[repeat, rows])
        aurocs.append(sum(placements[labels == label].mean() for label in np.unique(labels)) / 2)
        values[repeat, rows] = aurocs[-1] + _influence(placements, labels)
    return np.mean(aurocs) + np.nan_to_num(values - np.nanmean(values))


def _influence(placements: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns each patient's part in the error of an AUROC, scaled as the terms of a mean are."""
    sizes = np.bincount(labels)[labels]
    deviations = placements - np.bincount(labels, placements)[labels] / sizes
    return without_rounding(deviations) * len(labels) / np.sqrt(sizes * np.maximum(sizes - 1, 1))
