"""The p-value of a permutation test."""

import numpy as np

# Scores that differ by less are tied. A tie counts against the true labels.
ROUNDING = 1e-9


def permutation_test(observed: float, shuffled: np.ndarray) -> dict[str, float]:
    """Returns the columns of permutations.csv, for a score of which more is better.

    The true labels count as one permutation, so p is (1 + k) / (1 + n) and never 0. A score that is undefined counts
    as at least as good.
    """
    as_good, known = int(np.sum(~(shuffled < observed - ROUNDING))), shuffled[np.isfinite(shuffled)]
    low, median, high = np.quantile(known, [0.025, 0.5, 0.975]) if len(known) else [np.nan] * 3
    return {
        "estimate": observed,
        **{"shuffled_median": median, "shuffled_low": low, "shuffled_high": high},
        **{"permutations": len(shuffled), "at_least_as_good": as_good, "p": (1 + as_good) / (1 + len(shuffled))},
    }
