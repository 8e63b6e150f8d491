"""ROC and calibration curves with pointwise intervals by group."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from cvrunner.evaluation.clinical.estimate import proportion
from cvrunner.evaluation.inference import ALPHA

GRID = np.linspace(0, 1, 401)
MOST_STEPS = 2000  # thresholds of a curve; more could not be seen


def sensitivities(truth: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(draws, GRID): the ROC curve under each column of (patients, draws) weights, averaged over the repeats of `p`."""
    curves = np.zeros((weights.shape[1], len(GRID)))
    for repeat in p:
        rank = np.unique(-repeat, return_inverse=True)[1]
        step = 1 + rank * min(rank.max() + 1, MOST_STEPS) // (rank.max() + 1)  # step 0 calls nobody positive
        places = step, np.arange(len(step))
        called = (
            (csr_array((side.astype(weights.dtype), places)) @ weights).cumsum(axis=0).T for side in (~truth, truth)
        )
        for curve, false, true in zip(curves, *called, strict=True):
            # A class that lies only in groups of several classes can miss a draw.
            curve += np.interp(GRID, false / false[-1], true / true[-1]) if false[-1] and true[-1] else np.nan
    return curves / len(p)


def band(draws: np.ndarray) -> np.ndarray:
    """(2, GRID): the ends of the pointwise interval"""
    return np.quantile(draws[~np.isnan(draws[:, 0])], [ALPHA / 2, 1 - ALPHA / 2], axis=0)


def bins_of_equal_size(p: np.ndarray, bins: int) -> np.ndarray:
    """As far as ties allow. Bins of equal width would put every patient in one, where the outcome is rare."""
    return np.searchsorted(np.quantile(p, np.arange(1, bins) / bins), p)


def calibration_points(truth: np.ndarray, p: np.ndarray, groups: np.ndarray, index: np.ndarray) -> pd.DataFrame:
    """One row a bin that holds a patient. `p` and the `index` of its bin are (repeats, patients)."""
    masks = (index == each for each in np.unique(index))
    rows = [(p[among].mean(), among.mean(), *proportion(truth, among, groups, "")[:3]) for among in masks]
    return pd.DataFrame(rows, columns=["stated", "share", "observed", "low", "high"])
