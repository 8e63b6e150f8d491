"""The fits of calibration.py, for many replicates at once. A replicate counts only the rows that `kept` marks.

Every array has the replicates as its first axis.
"""

import numpy as np

from cvrunner.targets.calibration import (
    LEAST_MAGNIFICATION_WEIGHT,
    SLOPE_RIDGE,
    TEMPERATURE_BOUNDS,
    fit_temperature,
    shrinkage,
)
from cvrunner.targets.interface import Target

MOST_STEPS = 100
# Newton's last step; what is left after it is about its square.
TOLERANCE = 1e-3


def fit_temperatures(logits: np.ndarray, labels: np.ndarray, kept: np.ndarray, target: Target) -> np.ndarray:
    """By Newton's method on 1 / T, from the first replicate's."""
    low, high = TEMPERATURE_BOUNDS
    counted = logits * kept[..., None]
    observed = np.einsum("bik,ik->b", counted, target.encode(labels))
    sharpness = np.full(len(logits), 1 / fit_temperature(logits[0], labels, target))
    for _ in range(MOST_STEPS):
        terms = target.probabilities(logits * sharpness[:, None, None]) * counted
        expected = terms.sum(axis=2)
        variance = np.einsum("bik,bik->b", terms, logits) - np.einsum("bi,bi->b", expected, expected)
        step = (observed - expected.sum(axis=1)) / np.maximum(variance, 1e-12)
        before, sharpness = sharpness, (sharpness + step.clip(-sharpness / 3, sharpness)).clip(1 / high, 1 / low)
        if np.abs(sharpness / before - 1).max() < TOLERANCE:
            break
    return 1 / sharpness


def fit_weights_of_magnifications(means: np.ndarray, targets: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """From (replicates, patients, magnifications, width) mean probabilities."""
    seen = kept[..., None] & ~np.isnan(means[..., 0])
    counts = np.maximum(seen.sum(axis=1), 1)
    errors = np.where(seen, ((means - targets[:, None]) ** 2).sum(axis=3), 0).sum(axis=1) / counts
    shares = seen.transpose(0, 2, 1) @ targets / counts[..., None]
    no_skill = (shares * (1 - shares)).sum(axis=2)
    skill = 1 - errors / np.where(no_skill > 0, no_skill, np.nan)
    return np.fmax(skill, LEAST_MAGNIFICATION_WEIGHT)


def fit_logistics(logits: np.ndarray, labels: np.ndarray, kept: np.ndarray, target: Target) -> np.ndarray:
    """By Newton's method. `logits` is (replicates × patients, predictors × width)."""
    width, targets = target.width, target.encode(labels)
    predictors = logits.reshape(*kept.shape, -1, width).transpose(0, 1, 3, 2)
    intercepts = np.broadcast_to(np.eye(width), (*kept.shape, width, width))
    design = np.concatenate([intercepts, predictors], axis=3) * kept[..., None, None]
    rows = design.reshape(len(kept), -1, design.shape[3])
    centre, ridge = shrinkage(predictors.shape[3], SLOPE_RIDGE, target)
    theta = np.tile(centre, (len(kept), 1))
    for _ in range(MOST_STEPS):
        p = target.probabilities((rows @ theta[..., None]).reshape(design.shape[:3]))
        gradient = (p - targets).reshape(len(kept), 1, -1) @ rows + (ridge * (theta - centre))[:, None]
        weighted = design * p[..., None]
        centred = design - weighted.sum(axis=2, keepdims=True)
        hessian = weighted.reshape(rows.shape).mT @ centred.reshape(rows.shape) + np.diag(ridge)
        step = np.linalg.solve(hessian, gradient.mT)
        # So damped, a step must lower a logistic loss.
        reach = np.abs(rows @ step).max(axis=1) * (1 if target.is_binary else 2) + 1e-12
        theta -= step[..., 0] * np.log1p(reach) / reach
        if reach.max() < TOLERANCE:
            break
    return theta
