"""Scores of two classes, for choices inside a fold and for the result tables.

scikit-learn scores one sample a call. These also take thousands of bootstrap draws at once, and give DeLong's
placements, which it does not. The tests hold them to its values.
"""

import numpy as np


def confusion(labels: np.ndarray, called: np.ndarray) -> np.ndarray:
    """(patients, 4), one-hot: true negative, false positive, false negative, true positive."""
    return np.eye(4, dtype=np.float32)[2 * labels + called]


def macro_f1_of(counts: np.ndarray) -> np.ndarray:
    tn, fp, fn, tp = np.asarray(counts, np.float64).T
    return tp / (2 * tp + fp + fn) + tn / (2 * tn + fp + fn)


def balanced_accuracy_of(counts: np.ndarray) -> np.ndarray:
    tn, fp, fn, tp = np.asarray(counts, np.float64).T
    return (tp / (tp + fn) + tn / (tn + fp)) / 2


def macro_f1(labels: np.ndarray, called: np.ndarray) -> float:
    return float(macro_f1_of(confusion(labels, called).sum(axis=0)))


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
