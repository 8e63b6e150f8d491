"""Chooses the probability from which a patient is classified as positive."""

import numpy as np

from cvrunner.targets.binary import THRESHOLD

ThresholdCriterion = tuple[str, float]  # sensitivity, specificity, youden or threshold; and its value
ROUNDING = 1e-12


def choose_threshold(criterion: ThresholdCriterion, p: np.ndarray, labels: np.ndarray) -> float:
    """Returns a point midway between two patients, so that rounding moves neither across; 0.5 if a class is absent."""
    kind, value = criterion
    if kind == "threshold":
        return value
    if labels.min() == labels.max():
        return THRESHOLD
    scores = np.unique(p)
    cuts = np.concatenate([[0], (scores[1:] + scores[:-1]) / 2, [max((scores[-1] + 1) / 2, scores[-1] + ROUNDING)]])
    specificity, missed = (
        np.searchsorted(np.sort(p[labels == side]), cuts) / np.sum(labels == side) for side in (0, 1)
    )
    if kind == "sensitivity":
        return float(cuts[1 - missed >= value - ROUNDING][-1])
    if kind == "specificity":
        return float(cuts[specificity >= value - ROUNDING][0])
    return float(cuts[np.argmax((specificity - missed).round(12))])
