"""Counts the pairs of patients that a score puts in the right order, in O(n log² n) for many folds and models at once.

Each patient has a *place*, a whole number from 0. Two patients of one stratum and of different places are a pair. It
has the weight of the earlier one, who should have the higher score. The C-indices and the time-dependent AUROC differ
only in their places and weights.
"""

import numpy as np


def concordance(places: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> float:
    """Returns the weighted share of concordant pairs, where ties count half, or 0.5 if there is no pair."""
    (share,) = stratum_concordances(places, weights, scores, np.zeros(len(places), int))
    return 0.5 if np.isnan(share) else float(share)


def stratum_concordances(places: np.ndarray, weights: np.ndarray, scores: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Returns the concordance within each stratum, which is NaN for one without a pair."""
    balance, pairs = (np.bincount(strata, each) for each in _over_earlier(places, weights, scores, strata))
    return (1 + np.divide(balance, pairs, out=np.full(len(pairs), np.nan), where=pairs > 0)) / 2


def pair_sums(
    places: np.ndarray, weights: np.ndarray, scores: np.ndarray, strata: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each patient the weight of the concordant pairs that it is in, and that of all of its pairs."""
    as_later = _over_earlier(places, weights, scores, strata)
    as_earlier = _over_earlier(places.max() - places, np.ones(len(places)), -scores, strata)
    balance, pairs = as_later + weights * as_earlier
    return (balance + pairs) / 2, pairs


def _over_earlier(places: np.ndarray, weights: np.ndarray, scores: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Returns for each patient the weight of the earlier ones that score higher minus lower, and that of them all.

    As in a merge sort, two places meet at the highest bit in which they differ.
    """
    ranks, levels, count = np.unique(scores, return_inverse=True)[1], int(places.max()).bit_length(), len(scores)
    places, sums = strata.astype(np.int64) << levels | places, np.zeros((2, count))
    for level in range(levels):
        is_later, starts = places >> level & 1 == 1, (places >> level + 1) * count
        earlier = np.flatnonzero(~is_later & (weights > 0))
        earlier = earlier[np.argsort((starts + ranks)[earlier])]
        totals, start, rank = np.append(0, weights[earlier].cumsum()), starts[is_later], ranks[is_later]
        edges = np.searchsorted((starts + ranks)[earlier], [start, start + rank, start + rank + 1, start + count])
        first, lower, higher, last = totals[edges]
        sums[:, is_later] += (last - higher) - (lower - first), last - first
    return sums
