"""The agreement between readers, on the cases that at least two of them rated."""

from collections.abc import Callable, Collection

import numpy as np

from cvrunner.cohort.ratings import ReaderStudy, Reading
from cvrunner.evaluation.inference import Estimate, StandardError
from cvrunner.evaluation.readers.obuchowski_rockette import Resampled


def agreement(readings: Collection[Reading], study: ReaderStudy) -> dict[str, Estimate]:
    """Returns each measure that the scale allows. The intervals are for these readers, on new cases."""
    cases, measures = np.concatenate([each.cases for each in readings]), {}
    if study.scale.threshold is not None:
        decisions = np.concatenate([each.decisions[0] for each in readings if each.decisions is not None])
        means = _means_over_cases(cases, decisions.astype(float), study)
        measures["observed_agreement"] = _with_interval(means, lambda squares, *_: 1 - squares, lowest=0)
        measures["fleiss_kappa"] = _with_interval(means, _kappa, lowest=-1)
    if study.scale.is_graded:
        ratings = np.concatenate([each.ratings[0] for each in readings])
        means = _means_over_cases(cases, ratings - ratings.mean(), study)
        measures["weighted_kappa"] = _with_interval(means, _kappa, lowest=-1)
    return measures


def _kappa(squares: np.ndarray, mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    """Returns Fleiss's kappa with quadratic weights, which for yes and no is the plain one."""
    variance = mean_square - mean**2
    return 1 - squares / np.where(variance > 1e-12 * mean_square, 2 * variance, np.nan)


def _means_over_cases(cases: np.ndarray, values: np.ndarray, study: ReaderStudy) -> np.ndarray | None:
    """Returns the means of three terms a case, as (3, 1 + groups): over all cases, and then without each group.

    They are the mean squared difference between two of its readers, its mean rating, and its mean squared rating.
    """
    count, total, squares = (np.bincount(cases, each, len(study.labels)) for each in (None, values, values**2))
    shared = count > 1
    names, groups = np.unique(study.groups[shared], return_inverse=True)
    if len(names) < 2:
        return None
    count, mean, mean_square = count[shared], total[shared] / count[shared], squares[shared] / count[shared]
    terms = 2 * count / (count - 1) * (mean_square - mean**2), mean, mean_square, np.ones(len(count))
    sums = np.array([each.sum() - np.append(0, np.bincount(groups, each)) for each in terms])
    return sums[:3] / sums[3]


def _with_interval(means: np.ndarray | None, measure: Callable[..., np.ndarray], lowest: float) -> Estimate:
    if means is None:
        return Estimate(note="fewer than two independent cases were rated by several readers")
    values = measure(*means)
    if np.isnan(values).any() or np.ptp(values) < 1e-12:
        return Estimate(float(values[0]), note="the ratings vary too little for an interval")
    own = Resampled.by_jackknife(values[0], values[1:])
    half = StandardError(float(np.linalg.norm(own.deviations)), len(values) - 2).half_width
    return Estimate(own.estimate, max(own.estimate - half, lowest), min(own.estimate + half, 1))
