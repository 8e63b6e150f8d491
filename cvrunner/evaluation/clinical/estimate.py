"""One number with its interval, and the intervals that the clinical tables share."""

from typing import NamedTuple

import numpy as np
from statsmodels.stats.proportion import proportion_confint

from cvrunner.evaluation.inference import ALPHA, over_patients


class Estimate(NamedTuple):
    """An undefined one has no estimate, and its note says why."""

    estimate: float = np.nan
    low: float = np.nan
    high: float = np.nan
    note: str = ""


ESTIMATE_COLUMNS = ["metric", *Estimate._fields]


def groups_among(among: np.ndarray, groups: np.ndarray) -> float:
    """How many groups a (repeats, patients) mask holds, on average over the repeats."""
    return float(np.mean([len(np.unique(groups[own])) for own in np.atleast_2d(among)]))


def proportion(hits: np.ndarray, among: np.ndarray, groups: np.ndarray, if_none: str) -> Estimate:
    """The share of `among` that are hits, with Wilson's interval for as many trials as there are groups."""
    hits, among = np.broadcast_arrays(hits, among)
    if not among.any():
        return Estimate(note=if_none)
    share, trials = float(hits[among].mean()), groups_among(among, groups)
    low, high = proportion_confint(share * trials, trials, ALPHA, "wilson")
    return Estimate(share, min(low, share), max(high, share))


def mean_by_group(terms: np.ndarray, groups: np.ndarray) -> Estimate:
    """The mean of one term a patient, with a t interval that is clustered by group."""
    mean, spread = float(terms.mean()), over_patients(terms, groups)
    if not spread:
        return Estimate(mean, note="an interval needs two groups")
    return Estimate(mean, mean - spread.half_width, mean + spread.half_width)
