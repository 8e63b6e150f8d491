"""The model's sensitivity at a reader's specificity.

Each reader is matched apart. An ROC curve is concave, so the mean point of readers who all lie on it lies below it, and
one match at their mean specificity would favour the model. The covariances come from a bootstrap, because the jackknife
fails for a quantile.
"""

import numpy as np
from scipy.sparse import csr_array

from cvrunner.cohort.ratings import ReaderStudy, Reading
from cvrunner.evaluation.inference import bootstrap_weights
from cvrunner.evaluation.readers.obuchowski_rockette import Resampled

DRAWS = 1000


def case_weights(study: ReaderStudy, seed: int) -> np.ndarray:
    """Returns (cases, 1 + DRAWS) weights: those of the study itself, and then those of each resample of groups."""
    draws = bootstrap_weights(study.labels.astype(int), study.groups, DRAWS, seed)
    return np.column_stack([np.ones(len(draws), draws.dtype), draws])


def matched_sensitivities(reading: Reading, study: ReaderStudy, weights: np.ndarray) -> tuple[Resampled, Resampled]:
    """Returns the model's sensitivity where it has as many false positives on the reader's cases, and the reader's."""
    assert reading.decisions is not None
    labels, decisions = study.labels[reading.cases], reading.decisions[0]
    positives, negatives = weights[reading.cases[labels]], weights[reading.cases[~labels]]
    allowed = negatives[decisions[~labels]].sum(axis=0)
    found = [
        (positives * _is_found(scores[labels], scores[~labels], negatives, allowed)).sum(axis=0, dtype=float)
        for scores in study.model_reading(reading.cases).ratings
    ]
    total = np.where(positives.any(axis=0) & negatives.any(axis=0), positives.sum(axis=0, dtype=float), np.nan)
    model, reader = np.mean(found, axis=0) / total, positives[decisions[labels]].sum(axis=0, dtype=float) / total
    return Resampled.by_bootstrap(model[0], model[1:]), Resampled.by_bootstrap(reader[0], reader[1:])


def _is_found(positive: np.ndarray, negative: np.ndarray, weights: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Returns how far each positive score is found in each draw, when so many weighted negatives may be false alarms.

    The curve is read along its ties, and halfway up a vertical step, since the top of a step would favour the model.
    """
    levels = np.unique(-positive)
    # Row 2i holds the negatives that score between positive levels i - 1 and i, and row 2i + 1 those at level i.
    rows = np.searchsorted(levels, -negative, "left") + np.searchsorted(levels, -negative, "right")
    cells = np.ones(len(rows), weights.dtype), (rows, np.arange(len(rows)))
    counts = csr_array(cells, (2 * len(levels) + 1, len(rows))) @ weights
    spare, tied = allowed - counts.cumsum(axis=0)[:-1:2], counts[1::2]
    share = np.where(tied > 0, (spare / np.maximum(tied, 1)).clip(0, 1), np.heaviside(spare, 0.5))
    return share[np.searchsorted(levels, -positive)]
