"""Standard errors, tests, intervals and adjustments for multiplicity. docs/statistics.md gives each formula."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtr, ndtri, stdtr, stdtrit
from statsmodels.stats.proportion import proportion_confint

from cvrunner.targets.metrics import overlap_factor

ALPHA = 0.05
POWER = 0.80
Z = float(ndtri(1 - ALPHA / 2))
# Two formulas for one value differ by about this much; without it, that noise would be tested.
ROUNDING = 1e-12
NEEDS_TWO_GROUPS = "an interval needs two groups"
MAX_T_DRAWS = 10_000
# A t with this many degrees of freedom stands in for the normal.
MAX_DF = 2000


class Estimate(NamedTuple):
    """An estimate is a number with its interval. An undefined one is NaN, and its note says why."""

    estimate: float = np.nan
    low: float = np.nan
    high: float = np.nan
    note: str = ""


ESTIMATE_COLUMNS = ["metric", *Estimate._fields]


@dataclass(frozen=True)
class StandardError:
    """A standard error comes with its t distribution. Infinite degrees of freedom give the normal."""

    error: float
    df: float
    # Independent terms of the estimate, one a group or block. They tell how two estimates move together.
    terms: np.ndarray | None = field(default=None, compare=False, repr=False)

    def p(self, estimate: float) -> float:
        """Returns the two-sided p-value against 0."""
        if self.error == 0:
            return float(estimate == 0)
        return float(2 * stdtr(self.df, -abs(estimate) / self.error))

    @property
    def half_width(self) -> float:
        return self.half_width_at(ALPHA)

    def times(self, variance_factor: float) -> "StandardError":
        return replace(self, error=self.error * variance_factor**0.5)

    def half_width_at(self, level: float) -> float:
        return float(stdtrit(self.df, 1 - level / 2) * self.error)

    def detectable(self, level: float) -> float:
        """Returns the true difference that a test at this level would find in 80 % of studies."""
        return self.half_width_at(level) + float(stdtrit(self.df, POWER) * self.error)


def without_rounding(differences: np.ndarray | float, size: float = 1) -> np.ndarray:
    """Returns the differences, with 0 for those that are only rounding error in values of this size."""
    return np.where(np.abs(differences) < ROUNDING * max(size, 1), 0, differences)


def over_patients(values: np.ndarray, groups: np.ndarray) -> StandardError | None:
    """Returns the standard error of the mean of one value a patient, clustered by group."""
    totals = np.bincount(groups, values - values.mean())
    count = len(totals)
    if count < 2:
        return None
    return StandardError(float(np.sqrt(count / (count - 1) * np.sum(totals**2)) / len(values)), count - 1, totals)


def over_folds(fold_means: np.ndarray, folds: float) -> StandardError | None:
    """Returns the standard error of a mean over folds, with Nadeau and Bengio's correction for their overlap."""
    if folds <= 1 or len(fold_means) < 2:
        return None
    return StandardError(
        float(fold_means.std(ddof=1) * np.sqrt(1 / len(fold_means) + 1 / (folds - 1))), len(fold_means) - 1
    )


def over_patients_and_folds(patients: StandardError, folds: StandardError, weight: float) -> StandardError:
    """Adds so many times the variance over folds to that over patients, with Satterthwaite's degrees of freedom.

    Each misses a part of the luck of training, and the folds' also holds the noise between fits.
    """
    variances = np.array([patients.error**2, weight * folds.error**2])
    if not variances.any():
        return StandardError(0, folds.df)
    shares = variances / variances.sum()
    df = 1 / max(np.sum(shares**2 / [patients.df, folds.df]), 1 / MAX_DF)
    return StandardError(float(np.sqrt(variances.sum())), float(df))


def delong(placements: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> StandardError | None:
    """Returns the standard error of an AUROC, or of a difference of two.

    This is Obuchowski's clustered form, which is DeLong's for groups of one.
    """
    count = groups.max() + 1
    totals, variance = [], 0.0
    for label in np.unique(labels):
        of_class, class_groups = placements[labels == label], groups[labels == label]
        clusters = len(np.unique(class_groups))
        if clusters < 2:
            return None
        totals.append(np.bincount(class_groups, of_class - of_class.mean(), count) / len(of_class))
        variance += clusters / (clusters - 1) * np.sum(totals[-1] ** 2)
    if len(totals) < 2:
        return None
    variance += 2 * count / (count - 1) * sum(first @ second for first, second in combinations(totals, 2))
    df = np.inf if count == len(labels) else count - 1
    return StandardError(float(np.sqrt(max(variance, 0))), df, np.sum(totals, axis=0))


def mean_by_group(terms: np.ndarray, groups: np.ndarray) -> Estimate:
    """Returns the mean of one term a patient, with a t interval that is clustered by group."""
    mean, error = float(terms.mean()), over_patients(terms, groups)
    if not error:
        return Estimate(mean, note=NEEDS_TWO_GROUPS)
    return Estimate(mean, mean - error.half_width, mean + error.half_width)


def mean_group_count(among: np.ndarray, groups: np.ndarray) -> float:
    """Returns how many groups a (repeats, patients) mask touches, on average over the repeats."""
    return float(np.mean([len(np.unique(groups[repeat])) for repeat in np.atleast_2d(among)]))


def proportion(hits: np.ndarray, among: np.ndarray, groups: np.ndarray, if_none: str = "") -> Estimate:
    """Returns the share of `among` that are hits, with Wilson's interval for as many trials as there are groups."""
    if not among.any():
        return Estimate(note=if_none)
    trials = mean_group_count(among, groups)
    hits, among = np.broadcast_arrays(hits, among)
    share = float(hits[among].mean())
    low, high = proportion_confint(share * trials, trials, ALPHA, "wilson")
    return Estimate(share, min(low, share), max(high, share))


def correlation_of(terms: np.ndarray) -> np.ndarray:
    """Returns the correlation between estimates, from their (estimates, terms) independent terms.

    One that does not vary is taken to move with all the others.
    """
    lengths = np.linalg.norm(terms, axis=1)
    varies = lengths > 1e-12
    directions = terms / np.where(varies, lengths, 1)[:, None]
    return np.where(np.outer(varies, varies), directions @ directions.T, 1)


def interval_of_a_mean(
    estimates: Sequence[float], intervals: Sequence[tuple[float, float]], correlation: np.ndarray
) -> tuple[float, float]:
    """Combines the estimates' own intervals. Their distances to each end add up as correlated standard errors do."""
    if len(intervals) == 1:
        return intervals[0]
    distances = np.abs(np.transpose(intervals) - estimates) / len(estimates)
    below, above = np.sqrt(np.einsum("ei,ij,ej->e", distances, correlation, distances).clip(0))
    return float(np.mean(estimates) - below), float(np.mean(estimates) + above)


def auroc_interval(auroc: float, negatives: int, positives: int) -> tuple[float, float]:
    """Returns a score interval, because DeLong's Wald interval is far too narrow near 1."""
    return _score_interval(auroc, lambda t: _auroc_variance(t, negatives, positives))


def fold_auroc_interval(mean: float, sizes: np.ndarray, repeats: int, folds: float) -> tuple[float, float]:
    """Returns the score interval of a mean of the AUROCs of folds, which have (folds, 2) negatives and positives."""

    def variance(t: float) -> float:
        independent = np.mean(_auroc_variance(t, *sizes.T)) / max(len(sizes) / repeats, 1)
        return independent * overlap_factor(folds, t)

    return _score_interval(mean, variance)


def _auroc_variance(t: float, negatives: Any, positives: Any) -> Any:
    """Returns Hanley and McNeil's variance at a true AUROC of t, in Newcombe's form, which is symmetric about 0.5."""
    s = (negatives + positives) / 2 - 1
    return t * (1 - t) * (1 + s * (1 - t) / (2 - t) + s * t / (1 + t)) / (negatives * positives)


def _score_interval(auroc: float, variance: Callable[[float], float]) -> tuple[float, float]:
    def lower(estimate: float) -> float:
        def excess(t: float) -> float:
            return (t - estimate) ** 2 - Z**2 * variance(t)

        return float(brentq(excess, 0, min(estimate, 1 - 1e-12))) if estimate > 1e-12 else 0.0

    return lower(auroc), 1 - lower(1 - auroc)


def bootstrap_weights(labels: np.ndarray, groups: np.ndarray, draws: int, seed: int) -> np.ndarray:
    """Returns the (patients, draws) times that each patient is drawn, when groups are resampled within their class."""
    highest, lowest = np.zeros(groups.max() + 1, int), np.full(groups.max() + 1, labels.max())
    np.maximum.at(highest, groups, labels)
    np.minimum.at(lowest, groups, labels)
    # The groups that hold several classes are one more stratum.
    strata = np.where(highest == lowest, -highest, 1)
    random = np.random.default_rng(seed)
    counts = np.zeros((len(strata), draws), np.float32)
    for stratum in np.unique(strata):
        size = int(np.sum(strata == stratum))
        counts[strata == stratum] = np.transpose(
            [np.bincount(random.integers(size, size=size), minlength=size).astype(np.float32) for _ in range(draws)]
        )
    return counts[groups]


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Returns Holm's adjusted p-values. statsmodels collects all garbage at each call, which outlasts the tests."""
    p = np.array(p_values)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return p


@dataclass(frozen=True)
class Family:
    """A family of comparisons is held to an error of 5 %, with intervals that agree with the p-values.

    Single-step max-T serves the tests whose correlation is known, and Bonferroni's method the others.
    """

    correlated: Sequence[StandardError] = ()  # with the same terms and degrees of freedom
    others: int = 0

    @property
    def size(self) -> int:
        return len(self.correlated) + self.others

    @property
    def adjustment(self) -> str:
        if self.size <= 1:
            return "none"
        return "max-T" if len(self.correlated) > 1 else "Bonferroni"

    def adjusted(self, p: float) -> float:
        """Returns how often the least p of the family is at most this, when nothing differs."""
        if len(self.correlated) < 2 or not 0 < p < 1:
            return float(np.minimum(self.size * p, 1))
        df = min(self.correlated[0].df, MAX_DF)
        reached = max(p, 1 / MAX_T_DRAWS)
        # The denominator of t is integrated out, which keeps small p-values smooth.
        tail = chdtr(df, df * (self._largest_normals / stdtrit(df, reached / 2)) ** 2).mean()
        independent_tests = np.clip(tail / reached, 1, len(self.correlated))
        return float(min((independent_tests + self.others) * p, 1))

    @cached_property
    def level(self) -> float:
        """Each single test runs at this level."""
        bonferroni = ALPHA / max(self.size, 1)
        if len(self.correlated) < 2 or self.adjusted(bonferroni) >= ALPHA:
            return bonferroni
        return float(brentq(lambda p: self.adjusted(p) - ALPHA, bonferroni, ALPHA, xtol=1e-10))

    @cached_property
    def _largest_normals(self) -> np.ndarray:
        variances, axes = np.linalg.eigh(correlation_of(np.array([error.terms for error in self.correlated])))
        root = (axes * np.sqrt(variances.clip(0))) @ axes.T
        return np.abs(np.random.default_rng(0).normal(size=(MAX_T_DRAWS, len(root))) @ root).max(axis=1)
