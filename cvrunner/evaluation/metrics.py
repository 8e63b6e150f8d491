"""Patient-level metrics: computed within each repeat, then averaged over repeats."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from statsmodels.stats.proportion import proportion_confint

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.aligned import NLL_CLIP, Predictions, from_each_grade
from cvrunner.evaluation.inference import (
    ALPHA,
    auroc_interval,
    bootstrap_weights,
    correlation_of,
    interval_of_a_mean,
    over_folds,
    over_patients,
)
from cvrunner.targets.interface import Target
from cvrunner.targets.ordinal import QuadraticKappa
from cvrunner.targets.scores import balanced_accuracy_of, macro_f1_of, placements

# Of two classes
METRICS = [
    *("accuracy", "balanced_accuracy", "macro_f1", "sensitivity", "specificity"),
    *("auroc", "auroc_per_fold", "auprc", "brier", "nll", "ece"),
]
ORDINAL_METRICS = ["quadratic_kappa", "mae", "rps"]
RESAMPLED = ("balanced_accuracy", "macro_f1", "quadratic_kappa", "auprc", "ece")
BOOTSTRAP_DRAWS = 2000

Row = tuple[str, float, float, float, str]  # metric, estimate, low, high, note


def metric_names(target: Target) -> list[str]:
    if target.is_binary:
        return METRICS
    names = [name for name in METRICS if name not in ("sensitivity", "specificity", "auprc")]
    if target.kind == "ordinal":
        names += [*ORDINAL_METRICS, *target.column_names("auroc_from")[1:]]
    return [*names, *target.column_names("recall"), *target.column_names("auroc")]


def metric_range(metric: str, target: Target) -> float:
    """The largest value of a paired metric. The least is 0."""
    return {"nll": float(-np.log(NLL_CLIP)), "mae": len(target.classes) - 1}.get(metric, 1)


def metrics_table(
    predictions: Predictions, bins: int, seed: int, metrics: Collection[str] | None = None
) -> pd.DataFrame:
    """An undefined metric has no estimate, and its `note` says why. `metrics` picks some of the outcome's."""
    names = [name for name in metric_names(predictions.target) if metrics is None or name in metrics]
    count = BOOTSTRAP_DRAWS if set(names) & set(RESAMPLED) else 1
    draws = bootstrap_weights(predictions.labels, predictions.groups, count, seed)
    # Column 0 weighs every patient once, and so gives the estimate.
    weights = np.column_stack([np.ones(len(draws), np.float32), draws])
    rows = []
    for series in predictions.probabilities:
        own = chain(
            _proportions(predictions, series),
            _aurocs(predictions, series),
            _aurocs_at_cuts(predictions, series),
            _losses(predictions, series, names),
            _resampled(predictions, series, names, weights, bins),
        )
        by_name = {row[0]: row for row in own}
        rows += [(*series, *by_name[name]) for name in names]
    return pd.DataFrame(rows, columns=["backbone", "method", "metric", "estimate", "low", "high", "note"])


def _undefined(metric: str, reason: str) -> Row:
    return metric, np.nan, np.nan, np.nan, reason


def _one_class(metric: str, target: Target) -> Row:
    return _undefined(metric, f"needs patients of {'both' if target.is_binary else 'two'} classes")


def _left_out_classes(data: Predictions) -> str:
    """The note of a mean over classes."""
    classes = len(data.target.classes)
    lacking = classes - len(np.unique(data.labels))
    return f"no patient has {lacking} of the {classes} classes" if lacking else ""


def _proportions(data: Predictions, series: ModelId) -> Iterator[Row]:
    correct, binary = data.per_patient("accuracy", series), data.target.is_binary
    recalls = ("specificity", "sensitivity") if binary else data.target.column_names("recall")
    subsets = {"accuracy": data.labels >= 0} | {metric: data.labels == label for label, metric in enumerate(recalls)}
    absent = {"specificity": "no negative patient", "sensitivity": "no positive patient"}
    for metric, patients in subsets.items():
        if groups := data.groups_among(patients):
            share = correct[:, patients].mean()
            low, high = proportion_confint(share * groups, groups, ALPHA, "wilson")
            yield metric, share, min(low, share), max(high, share), ""
        else:
            yield _undefined(metric, absent.get(metric, "no patient of this class"))


@dataclass(frozen=True)
class _Ranking:
    """How well a score tells some patients from the rest."""

    auroc: float
    groups: tuple[int, int]  # among the rest, and among those
    parts: np.ndarray  # each group's term of the AUROC

    @classmethod
    def of(cls, data: Predictions, those: np.ndarray, scores: np.ndarray) -> "_Ranking":
        placed = np.array([placements(those.astype(int), repeat) for repeat in scores])
        auroc = float(np.mean([repeat[those].mean() for repeat in placed]))
        terms = (placed.mean(axis=0) - auroc) / np.where(those, those.sum(), (~those).sum())
        return cls(auroc, (data.groups_among(~those), data.groups_among(those)), np.bincount(data.groups, terms))

    @cached_property
    def interval(self) -> tuple[float, float]:
        return auroc_interval(self.auroc, *self.groups)


def _aurocs(data: Predictions, series: ModelId) -> Iterator[Row]:
    target, p = data.target, data.of_each_class(series)
    of_classes = {} if target.is_binary else dict(enumerate(target.column_names("auroc")))
    if not np.ptp(data.labels):
        yield from (_one_class(metric, target) for metric in ("auroc", "auroc_per_fold", *of_classes.values()))
        return
    ranked = [1] if target.is_binary else np.unique(data.labels).tolist()
    rankings = {label: _Ranking.of(data, data.labels == label, p[..., label]) for label in ranked}
    for label, metric in of_classes.items():
        own = rankings.get(label)
        yield (metric, own.auroc, *own.interval, "") if own else _undefined(metric, "no patient of this class")

    each = list(rankings.values())
    aurocs, correlation = [own.auroc for own in each], correlation_of(np.array([own.parts for own in each]))
    interval = interval_of_a_mean(aurocs, [own.interval for own in each], correlation)
    yield "auroc", float(np.mean(aurocs)), *interval, _left_out_classes(data)
    if data.fold_count == 1:
        yield _undefined("auroc_per_fold", "there are no folds")
    elif not data.two_class_cells:
        yield _undefined("auroc_per_fold", f"no fold holds {'both' if target.is_binary else 'two'} classes")
    else:
        mean, lacking = data.fold_aurocs(series).mean(), len(data.cells) - len(data.two_class_cells)
        note = f"leaves out {lacking} of {len(data.cells)} folds, which hold one class" if lacking else ""
        intervals = [auroc_interval(mean, *own.groups, data.fold_count) for own in each]
        yield "auroc_per_fold", mean, *interval_of_a_mean([mean] * len(each), intervals, correlation), note


def _aurocs_at_cuts(data: Predictions, series: ModelId) -> Iterator[Row]:
    if data.target.kind != "ordinal":
        return
    scores = from_each_grade(data.of_each_class(series))
    for cut, metric in enumerate(data.target.column_names("auroc_from")[1:]):
        if data.labels.min() <= cut < data.labels.max():
            ranking = _Ranking.of(data, data.labels > cut, scores[..., cut])
            yield metric, ranking.auroc, *ranking.interval, ""
        else:
            yield _undefined(metric, "needs patients on both sides of this cut")


def _losses(data: Predictions, series: ModelId, names: Collection[str]) -> Iterator[Row]:
    for metric in ("brier", "nll", "rps", "mae"):
        if metric not in names:
            continue
        losses = data.per_patient(metric, series)
        spreads = over_patients(losses.mean(axis=0), data.groups), over_folds(data.fold_means(losses), data.fold_count)
        half, mean = max((spread.half_width for spread in spreads if spread), default=np.nan), losses.mean()
        most = np.inf if metric == "nll" else metric_range(metric, data.target)
        low, high = np.clip([mean - half, mean + half], 0, most)
        yield metric, mean, low, high, "an interval needs two groups" if np.isnan(half) else ""


def _resampled(
    data: Predictions, series: ModelId, names: Collection[str], weights: np.ndarray, bins: int
) -> Iterator[Row]:
    labels, target, repeats = data.labels, data.target, data.values(series)
    counts = [_weighted_counts(labels, called, len(target.classes), weights) for called in data.decisions(series)]
    calibration = [stated_and_observed(p, labels, target) for p in repeats]
    scores: dict[str, Callable[[int], np.ndarray]] = {
        "balanced_accuracy": lambda repeat: balanced_accuracy_of(counts[repeat]),
        "macro_f1": lambda repeat: macro_f1_of(counts[repeat]),
        "quadratic_kappa": lambda repeat: QuadraticKappa(target).of_counts(counts[repeat]),
        "auprc": lambda repeat: average_precision(repeats[repeat, :, 0], labels, weights),
        "ece": lambda repeat: calibration_error(*calibration[repeat], bins, weights),
    }
    for metric, score in scores.items():
        if metric not in names:
            continue
        if metric != "ece" and not np.ptp(labels):
            yield _one_class(metric, target)
        elif metric == "ece" and any(np.ptp(bin_of(stated, bins)) == 0 for stated, _ in calibration):
            yield _undefined(metric, "one bin holds every patient")
        else:
            estimate, *draws = np.mean([score(repeat) for repeat in range(len(repeats))], axis=0)
            low, high = np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2])
            note = _left_out_classes(data) if metric in ("balanced_accuracy", "macro_f1") else ""
            if high - low < 1e-9:
                note = "the resamples agree, so the interval is too narrow"
            # Resampling inflates ECE, so its percentiles can miss the estimate.
            yield metric, estimate, min(low, estimate), max(high, estimate), note


def _weighted_counts(labels: np.ndarray, called: np.ndarray, classes: int, weights: np.ndarray) -> np.ndarray:
    """(draws, classes²). Sparse, because a patient is in one cell of up to a thousand."""
    places = classes * labels + called, np.arange(len(labels))
    return (csr_array((np.ones(len(labels), weights.dtype), places), (classes**2, len(labels))) @ weights).T


def stated_and_observed(p: np.ndarray, labels: np.ndarray, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """What ECE compares: the probability of the positive class, or else of the likeliest, and whether it was true."""
    if target.is_binary:
        return p[:, 0], labels
    return p.max(axis=1), (target.decisions(p) == labels).astype(int)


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
