"""Patient-level metrics: computed within each repeat, then averaged over repeats."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from statsmodels.stats.proportion import proportion_confint

from cvrunner.core.outcome import called_positive
from cvrunner.core.scores import auroc, balanced_accuracy_of, confusion, macro_f1_of
from cvrunner.core.series import Series
from cvrunner.evaluation.aligned import Predictions, per_patient
from cvrunner.evaluation.inference import ALPHA, auroc_interval, bootstrap_weights, over_folds, over_patients

METRICS = [
    *("accuracy", "balanced_accuracy", "macro_f1", "sensitivity", "specificity"),
    *("auroc", "auroc_per_fold", "auprc", "brier", "nll", "ece"),
]
BOOTSTRAP_DRAWS = 2000
ONE_CLASS = "needs patients of both classes"

Row = tuple[str, float, float, float, str]  # metric, estimate, low, high, note


def metrics_table(predictions: Predictions, bins: int, seed: int) -> pd.DataFrame:
    """An undefined metric has no estimate, and its `note` says why."""
    draws = bootstrap_weights(predictions.labels, predictions.groups, BOOTSTRAP_DRAWS, seed)
    # Column 0 weighs every patient once, and so gives the estimate.
    weights = np.column_stack([np.ones(len(draws), np.float32), draws])
    rows = []
    for series in predictions.probabilities:
        own = [
            *_proportions(predictions, series),
            *_aurocs(predictions, series),
            *_losses(predictions, series),
            *_resampled(predictions, series, weights, bins),
        ]
        rows += [(*series, *row) for row in sorted(own, key=lambda row: METRICS.index(row[0]))]
    return pd.DataFrame(rows, columns=["backbone", "method", "metric", "estimate", "low", "high", "note"])


def _undefined(metric: str, reason: str) -> Row:
    return metric, np.nan, np.nan, np.nan, reason


def _proportions(data: Predictions, series: Series) -> Iterator[Row]:
    correct = per_patient("accuracy", data.probabilities[series], data.labels)
    subsets = {"accuracy": data.labels >= 0, "sensitivity": data.labels == 1, "specificity": data.labels == 0}
    for metric, patients in subsets.items():
        if groups := len(np.unique(data.groups[patients])):
            share = correct[:, patients].mean()
            low, high = proportion_confint(share * groups, groups, ALPHA, "wilson")
            yield metric, share, min(low, share), max(high, share), ""
        else:
            yield _undefined(metric, f"no {'positive' if metric == 'sensitivity' else 'negative'} patient")


def _aurocs(data: Predictions, series: Series) -> Iterator[Row]:
    classes = data.groups_of_class(0), data.groups_of_class(1)
    if not all(classes):
        yield from (_undefined(metric, ONE_CLASS) for metric in ("auroc", "auroc_per_fold"))
        return
    pooled = float(np.mean([auroc(data.labels, p) for p in data.probabilities[series]]))
    yield "auroc", pooled, *auroc_interval(pooled, *classes), ""
    if data.fold_count == 1:
        yield _undefined("auroc_per_fold", "there are no folds")
    elif not data.two_class_cells:
        yield _undefined("auroc_per_fold", "no fold holds both classes")
    else:
        mean, lacking = data.fold_aurocs(series).mean(), len(data.cells) - len(data.two_class_cells)
        note = f"leaves out {lacking} of {len(data.cells)} folds, which hold one class" if lacking else ""
        yield "auroc_per_fold", mean, *auroc_interval(mean, *classes, data.fold_count), note


def _losses(data: Predictions, series: Series) -> Iterator[Row]:
    for metric, most in (("brier", 1), ("nll", np.inf)):
        losses = per_patient(metric, data.probabilities[series], data.labels)
        spreads = over_patients(losses.mean(axis=0), data.groups), over_folds(data.fold_means(losses), data.fold_count)
        half, mean = max((spread.half_width for spread in spreads if spread), default=np.nan), losses.mean()
        low, high = np.clip([mean - half, mean + half], 0, most)
        yield metric, mean, low, high, "an interval needs two groups" if np.isnan(half) else ""


def _resampled(data: Predictions, series: Series, weights: np.ndarray, bins: int) -> Iterator[Row]:
    labels, repeats = data.labels, data.probabilities[series]

    def counts(p: np.ndarray) -> np.ndarray:
        return weights.T @ confusion(labels, called_positive(p))

    scores: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "balanced_accuracy": lambda p: balanced_accuracy_of(counts(p)),
        "macro_f1": lambda p: macro_f1_of(counts(p)),
        "auprc": lambda p: average_precision(p, labels, weights),
        "ece": lambda p: calibration_error(p, labels, bins, weights),
    }
    for metric, score in scores.items():
        if metric != "ece" and labels.min() == labels.max():
            yield _undefined(metric, ONE_CLASS)
        elif metric == "ece" and any(np.ptp(bin_of(p, bins)) == 0 for p in repeats):
            yield _undefined(metric, "one bin holds every patient")
        else:
            estimate, *draws = np.mean([score(p) for p in repeats], axis=0)
            low, high = np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2])
            note = "the resamples agree, so the interval is too narrow" if high - low < 1e-9 else ""
            # Resampling inflates ECE, so its percentiles can miss the estimate.
            yield metric, estimate, min(low, estimate), max(high, estimate), note


def bin_of(p: np.ndarray, bins: int) -> np.ndarray:
    return np.minimum((p * bins).astype(int), bins - 1)


def calibration_error(p: np.ndarray, labels: np.ndarray, bins: int, weights: np.ndarray) -> np.ndarray:
    """ECE under each column of (patients, draws) weights."""
    gaps = np.eye(bins, dtype=weights.dtype)[bin_of(p, bins)] * (p - labels).astype(weights.dtype)[:, None]
    return np.abs(weights.T @ gaps).sum(axis=1, dtype=np.float64) / weights.sum(axis=0)


def average_precision(p: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average precision under each column of (patients, draws) weights."""
    order = np.argsort(-p)
    area, found, called = np.zeros((3, weights.shape[1]))
    # One step a threshold keeps the memory at one row of draws, whatever the number of patients.
    for tied in np.split(order, np.flatnonzero(np.diff(p[order])) + 1):
        called += weights[tied].sum(axis=0)
        if (positives := tied[labels[tied] == 1]).size:
            gained = weights[positives].sum(axis=0)
            found += gained
            area += gained * found / np.maximum(called, 1)
    return area / found
