"""Standard errors, tests and intervals. docs/statistics.md gives each formula."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtr, stdtrit

ALPHA = 0.05
POWER = 0.80
Z = float(ndtri(1 - ALPHA / 2))


@dataclass(frozen=True)
class Spread:
    """A standard error and its t distribution; infinite degrees of freedom give the normal."""

    error: float
    freedom: float

    def p(self, estimate: float) -> float:
        if self.error == 0:
            return float(estimate == 0)
        return float(2 * stdtr(self.freedom, -abs(estimate) / self.error))

    @property
    def half_width(self) -> float:
        return float(stdtrit(self.freedom, 1 - ALPHA / 2) * self.error)

    def detectable(self, family: int) -> float:
        """The true difference that would pass Holm's first level in 80 % of studies."""
        return float((stdtrit(self.freedom, 1 - ALPHA / family / 2) + stdtrit(self.freedom, POWER)) * self.error)


def over_patients(values: np.ndarray, groups: np.ndarray) -> Spread | None:
    """Of the mean of one value a patient, clustered by group."""
    totals = np.bincount(groups, values - values.mean())
    count = len(totals)
    if count < 2:
        return None
    return Spread(float(np.sqrt(count / (count - 1) * np.sum(totals**2)) / len(values)), count - 1)


def over_folds(fold_means: np.ndarray, folds: float) -> Spread | None:
    """Nadeau and Bengio's correction for training sets that overlap."""
    if folds <= 1 or len(fold_means) < 2:
        return None
    return Spread(float(fold_means.std(ddof=1) * np.sqrt(1 / len(fold_means) + 1 / (folds - 1))), len(fold_means) - 1)


def delong(placements: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Spread | None:
    """Of an AUROC, or of a difference of two. Obuchowski's clustered form, which is DeLong's for groups of one."""
    count = groups.max() + 1
    totals, variance = [], 0.0
    for label in (0, 1):
        own, own_groups = placements[labels == label], groups[labels == label]
        clusters = len(np.unique(own_groups))
        if clusters < 2:
            return None
        totals.append(np.bincount(own_groups, own - own.mean(), count) / len(own))
        variance += clusters / (clusters - 1) * np.sum(totals[-1] ** 2)
    variance += 2 * count / (count - 1) * (totals[0] @ totals[1])
    return Spread(float(np.sqrt(max(variance, 0))), np.inf if count == len(labels) else count - 1)


def auroc_interval(auroc: float, negatives: int, positives: int, folds: float = 1) -> tuple[float, float]:
    """A score interval: near 1, DeLong's Wald interval is far too narrow. With `folds`, of a mean over folds."""
    s = max((negatives + positives) / (2 * folds) - 1, 0)

    def lower(estimate: float) -> float:
        def excess(t: float) -> float:
            variance = t * (1 - t) * (1 + s * (1 - t) / (2 - t) + s * t / (1 + t)) * folds / (negatives * positives)
            return (t - estimate) ** 2 - Z**2 * variance

        return float(brentq(excess, 0, min(estimate, 1 - 1e-12))) if estimate > 1e-12 else 0.0

    # The variance is symmetric about one half.
    return lower(auroc), 1 - lower(1 - auroc)


def bootstrap_weights(labels: np.ndarray, groups: np.ndarray, draws: int, seed: int) -> np.ndarray:
    """(patients, draws): how often each patient is drawn, when groups are resampled within their class."""
    # A group that holds both classes is a third kind.
    kinds = (np.bincount(groups, labels) > 0) + 2 * (np.bincount(groups, 1 - labels) > 0)
    random = np.random.default_rng(seed)
    counts = np.zeros((len(kinds), draws), np.float32)
    for kind in np.unique(kinds):
        size = int(np.sum(kinds == kind))
        counts[kinds == kind] = np.transpose(
            [np.bincount(random.integers(size, size=size), minlength=size).astype(np.float32) for _ in range(draws)]
        )
    return counts[groups]
