"""The difference between two methods in one metric, and its spread over the held-out patients and the folds."""

from dataclasses import dataclass

import numpy as np

from cvrunner.core.model_ids import Pair
from cvrunner.evaluation.aligned import Predictions
from cvrunner.evaluation.inference import StandardError, delong, over_folds, over_patients
from cvrunner.targets.interface import Target
from cvrunner.targets.scores import placements

# Two formulas for one value differ by rounding; without this, that noise would be tested.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Difference:
    estimate: float
    each_patient: np.ndarray | None
    patient_test: StandardError | None
    fold_test: StandardError | None

    @property
    def tests(self) -> list[StandardError]:
        return [test for test in (self.patient_test, self.fold_test) if test]


def difference(data: Predictions, pair: Pair, metric: str) -> Difference:
    """Method minus reference."""
    if metric == "auroc_per_fold":
        gaps = exact(data.fold_aurocs(pair[0]) - data.fold_aurocs(pair[1]))
        return Difference(gaps.mean() if len(gaps) else np.nan, None, None, over_folds(gaps, data.fold_count))
    if metric == "auroc":
        if not np.ptp(data.labels):
            return Difference(np.nan, None, None, None)
        own, other = (np.mean([_placed(data.labels, p, data.target) for p in data.values(s)], axis=0) for s in pair)
        d = exact(own - other)
        estimate = sum(d[data.labels == label].mean() for label in np.unique(data.labels)) / 2
        return Difference(float(exact(estimate)), d, delong(d, data.labels, data.groups), None)
    gaps = exact(data.per_patient(metric, pair[0]) - data.per_patient(metric, pair[1]))
    d = exact(gaps.mean(axis=0))
    return Difference(d.mean(), d, over_patients(d, data.groups), over_folds(data.fold_means(gaps), data.fold_count))


def exact(gaps: np.ndarray | float) -> np.ndarray:
    return np.where(np.abs(gaps) < ROUNDING, 0, gaps)


def _placed(labels: np.ndarray, p: np.ndarray, target: Target) -> np.ndarray:
    """Placements for the mean AUROC over classes, weighted so that the means of the classes add up to twice it."""
    if target.is_binary:
        return placements(labels, p[:, 0])
    sizes, terms = np.bincount(labels), []
    for label in np.flatnonzero(sizes):
        own = labels == label
        terms.append(placements(own.astype(int), p[:, label]) / np.where(own, own.sum(), (~own).sum()))
    return sizes[labels] * np.mean(terms, axis=0)
