"""Scores, for choices inside a fold and for the result tables.

scikit-learn scores one sample a call. These also take thousands of bootstrap draws at once, and give DeLong's
placements, which it does not. The tests hold them to its values.

Counts are (..., classes²): a confusion matrix, row by row, whose rows are the true classes.
"""

from math import isqrt

import numpy as np


def confusion(labels: np.ndarray, called: np.ndarray, classes: int = 2) -> np.ndarray:
    """Each patient's counts. Of two classes: true negative, false positive, false negative, true positive."""
    return np.eye(classes**2, dtype=np.float32)[classes * labels + called]


def _square(counts: np.ndarray) -> np.ndarray:
    classes = isqrt(counts.shape[-1])
    return counts.astype(np.float64).reshape(*counts.shape[:-1], classes, classes)


def _mean_of_defined(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    defined = denominators > 0
    return (numerators / np.where(defined, denominators, 1)).sum(axis=-1) / defined.sum(axis=-1)


def macro_f1_of(counts: np.ndarray) -> np.ndarray:
    """Over the classes that occur or are called."""
    matrix = _square(counts)
    return _mean_of_defined(2 * matrix.diagonal(0, -2, -1), matrix.sum(axis=-1) + matrix.sum(axis=-2))


def balanced_accuracy_of(counts: np.ndarray) -> np.ndarray:
    """Over the classes that occur."""
    matrix = _square(counts)
    return _mean_of_defined(matrix.diagonal(0, -2, -1), matrix.sum(axis=-1))


def quadratic_kappa_of(counts: np.ndarray) -> np.ndarray:
    """0 where chance alone would agree on every patient."""
    matrix = _square(counts)
    grades = np.arange(matrix.shape[-1])
    costs = (grades[:, None] - grades) ** 2
    by_chance = ((matrix.sum(axis=-1) @ costs) * matrix.sum(axis=-2)).sum(axis=-1) / counts.sum(axis=-1)
    return (by_chance - (matrix * costs).sum(axis=(-2, -1))) / np.where(by_chance > 0, by_chance, 1)


def macro_f1(labels: np.ndarray, called: np.ndarray, classes: int = 2) -> float:
    return float(macro_f1_of(np.bincount(classes * labels + called, minlength=classes**2)))


def auroc(labels: np.ndarray, scores: np.ndarray) -> float:
    return float(placements(labels, scores)[labels == 1].mean())


def placements(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each patient, the share of the other class that it is ranked correctly against; ties count half."""
    result = np.empty(len(labels))
    for label in (0, 1):
        own, others = scores[labels == label], np.sort(scores[labels != label])
        below = (np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")) / (2 * len(others))
        result[labels == label] = below if label else 1 - below
    return result
