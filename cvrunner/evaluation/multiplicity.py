"""Holds the error of a whole family of comparisons at 5 %, with intervals that agree with the p-values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtr, stdtrit

from cvrunner.evaluation.inference import ALPHA, StandardError, correlation_of

DRAWS = 10_000
# A t with this many degrees of freedom stands in for the normal.
MAX_DF = 2000


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Returns Holm's adjusted p-values. statsmodels collects all garbage at each call, which outlasts the tests."""
    p = np.array(p_values)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return p


@dataclass(frozen=True)
class Family:
    """It applies single-step max-T to the tests whose correlation is known, and Bonferroni's method to the others."""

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
        reached = max(p, 1 / DRAWS)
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
        return np.abs(np.random.default_rng(0).normal(size=(DRAWS, len(root))) @ root).max(axis=1)
