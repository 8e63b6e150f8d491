"""The Obuchowski-Rockette analysis, in which readers and cases are both random samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cvrunner.evaluation.inference import ROUNDING, StandardError


@dataclass(frozen=True)
class Resampled:
    """An estimate comes with its deviations under resampling of the cases. Their dot products are covariances."""

    estimate: float
    deviations: np.ndarray

    @classmethod
    def by_jackknife(cls, estimate: float, left_out: np.ndarray) -> Self:
        """Takes the estimates without each group in turn."""
        return cls(float(estimate), (left_out - left_out.mean()) * np.sqrt(1 - 1 / len(left_out)))

    @classmethod
    def by_bootstrap(cls, estimate: float, draws: np.ndarray) -> Self:
        """Takes the estimates in each resample, which are NaN where one misses a class."""
        deviations = np.nan_to_num(draws - np.nanmean(draws))
        return cls(float(estimate), deviations / np.sqrt(np.isfinite(draws).sum() - 1))

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(self.estimate - other.estimate, self.deviations - other.deviations)


def mean_over_readers(readers: Sequence[Resampled]) -> tuple[float, StandardError | None]:
    """Returns the mean of one estimate a reader, and its standard error with Hillis's degrees of freedom.

    Of the readers' differences between two conditions, this is the Obuchowski-Rockette test: their variance is twice
    MS(T×R), and their covariance twice Cov2 − Cov3. The variance holds whichever cases each reader read, because it
    needs only the mean covariance. There is no error with one reader, or where nothing varies.
    """
    count, estimates = len(readers), np.array([each.estimate for each in readers])
    if count < 2:
        return (float(estimates[0]) if count else np.nan), None
    total = sum((each.deviations for each in readers), np.zeros(1))
    covariance = (total @ total - sum(each.deviations @ each.deviations for each in readers)) / (count * (count - 1))
    of_readers = estimates.var(ddof=1) / count
    variance = of_readers + max(covariance, 0)
    if variance < ROUNDING**2:
        return float(estimates.mean()), None
    df = (count - 1) * (variance / of_readers) ** 2 if of_readers > ROUNDING**2 else np.inf
    return float(estimates.mean()), StandardError(float(np.sqrt(variance)), float(df))


def error_with_fixed_readers(readers: Sequence[Resampled]) -> StandardError:
    """Returns the standard error of the mean of these very readers, which comes from the cases alone."""
    total = sum((each.deviations for each in readers), np.zeros(1))
    return StandardError(float(np.linalg.norm(total)) / len(readers), np.inf)
