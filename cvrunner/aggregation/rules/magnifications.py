"""Rules that average within each magnification, and then across them."""

import numpy as np

from cvrunner.aggregation.rules.interface import Aggregator, Traits


def _across(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean over the magnifications that each patient has."""
    weights = weights[..., None]
    return np.nansum(means * weights, axis=1) / np.sum(~np.isnan(means) * weights, axis=1)


EQUAL = Aggregator(
    "magnification_equal",
    Traits("mean over magnifications of each one's mean"),
    lambda e, _: _across(e.index.mean_by_magnification(e.p), np.ones(e.index.magnifications)),
)

RELIABILITY = Aggregator(
    "magnification_reliability",
    Traits("magnification means weighted by their Brier skill"),
    lambda e, _: _across(e.index.mean_by_magnification(e.p), e.magnification_weights),
)

HIERARCHICAL = Aggregator(
    "hierarchical",
    Traits("entropy weights within a magnification, Brier skill across them"),
    lambda e, _: _across(e.index.mean_by_magnification(e.p, e.certainty), e.magnification_weights),
)
