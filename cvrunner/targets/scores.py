"""The arithmetic behind the metrics, and behind the choices that are made inside a fold.

scikit-learn scores one sample a call. These functions also take thousands of bootstrap draws at once, and give DeLong's
placements, which it does not. The tests hold them to its values.

Weights have the shape (draws, rows).
"""

import numpy as np
from scipy.sparse import csr_array


def confusion_matrix(
    labels: np.ndarray, decisions: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Returns the (true classes, predicted classes) counts, or under weights one such matrix for each draw."""
    cells = classes * labels + decisions
    if weights is None:
        return np.bincount(cells, minlength=classes**2).reshape(classes, classes)
    # The product is sparse, because a row is in one cell of up to a thousand.
    in_cell = csr_array((np.ones(len(cells), weights.dtype), (cells, np.arange(len(cells)))), (classes**2, len(cells)))
    return (in_cell @ weights.T).T.astype(np.float64).reshape(-1, classes, classes)


def _mean_of_defined(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    defined = denominators > 0
    return (numerators / np.where(defined, denominators, 1)).sum(axis=-1) / defined.sum(axis=-1)


def macro_f1_of(matrix: np.ndarray) -> np.ndarray:
    """Returns the mean F1 of the classes that occur or are predicted."""
    return _mean_of_defined(2 * matrix.diagonal(0, -2, -1), matrix.sum(axis=-1) + matrix.sum(axis=-2))


def balanced_accuracy_of(matrix: np.ndarray) -> np.ndarray:
    """Returns the mean recall of the classes that occur."""
    return _mean_of_defined(matrix.diagonal(0, -2, -1), matrix.sum(axis=-1))


def auroc(labels: np.ndarray, scores: np.ndarray) -> float:
    return float(placements(labels, scores)[labels == 1].mean())


def placements(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns the share of the other class that each row is ranked correctly against. Ties count half."""
    result = np.empty(len(labels))
    for label in (0, 1):
        inside, others = scores[labels == label], np.sort(scores[labels != label])
        below = (np.searchsorted(others, inside, "left") + np.searchsorted(others, inside, "right")) / (2 * len(others))
        result[labels == label] = below if label else 1 - below
    return result


def bin_of(p: np.ndarray, bins: int) -> np.ndarray:
    """Returns which of several bins of equal width each probability falls in."""
    return np.minimum((p * bins).astype(int), bins - 1)


def calibration_error(p: np.ndarray, observed: np.ndarray, bins: int, weights: np.ndarray) -> np.ndarray:
    """Returns the expected calibration error of each draw."""
    gaps = np.eye(bins, dtype=weights.dtype)[bin_of(p, bins)] * (p - observed).astype(weights.dtype)[:, None]
    return np.abs(weights @ gaps).sum(axis=1, dtype=np.float64) / weights.sum(axis=1)


def average_precision(p: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the average precision of each draw."""
    order = np.argsort(-p)
    area, true_positives, flagged = np.zeros((3, len(weights)))
    # One step a threshold keeps the memory at one value a draw, whatever the number of rows.
    for tied in np.split(order, np.flatnonzero(np.diff(p[order])) + 1):
        flagged += weights.T[tied].sum(axis=0)
        if (positives := tied[labels[tied] == 1]).size:
            gained = weights.T[positives].sum(axis=0)
            true_positives += gained
            area += gained * true_positives / np.maximum(flagged, 1)
    return area / true_positives
