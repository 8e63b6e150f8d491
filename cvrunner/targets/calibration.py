"""Calibration of class probabilities: temperature scaling, affine calibration and logistic recalibration.

Each fit takes (replicates, rows, ...) logits and (replicates, rows) weights, and is done for all replicates at once.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from cvrunner.targets.interface import Target

TEMPERATURE_BOUNDS = (0.05, 20.0)
SLOPE_RIDGE, INTERCEPT_RIDGE = 1.0, 0.25
MAX_STEPS = 1000
# Newton's method ends after a step this small, which leaves an error of about its square.
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Calibrator:
    """A calibrator turns a logit z into z / T + b, with a T and a b for each replicate."""

    temperatures: np.ndarray  # (replicates,)
    intercepts: np.ndarray | None = None  # (replicates, width); only affine calibration has them

    def apply(self, logits: np.ndarray) -> np.ndarray:
        """Returns the calibrated (replicates, rows, width) logits."""
        scaled = logits / self.temperatures[:, None, None]
        return scaled if self.intercepts is None else scaled + self.intercepts[:, None]


def fit_calibrator(
    target: Target, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, affine: bool
) -> Calibrator:
    """Returns the calibrator with the least weighted cross-entropy, among those whose T is within its bounds."""
    if affine:
        theta = np.array([_fit_affine(target, z, labels, row) for z, row in zip(logits, weights, strict=True)])
        return Calibrator(1 / theta[:, -1], theta[:, :-1])
    # Replicates differ little, so the first one's temperature is a close start for the others.
    first = _fit_temperatures(target, logits[:1], labels, weights[:1], 1.0)
    return Calibrator(first if len(logits) == 1 else _fit_temperatures(target, logits, labels, weights, first[0]))


def _fit_temperatures(
    target: Target, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, start: float
) -> np.ndarray:
    """Takes Newton's steps on 1 / T, in which the loss is convex, and bisects where a step leaves the bracket."""
    encoded, weighted = target.encode(labels), logits * weights[..., None]

    def slope(p: np.ndarray) -> np.ndarray:
        return np.einsum("rik,rik->r", p - encoded, weighted)

    coldest, hottest = TEMPERATURE_BOUNDS
    is_hottest = slope(target.probabilities(logits / hottest)) >= 0
    at_bound = is_hottest | (slope(target.probabilities(logits / coldest)) <= 0)
    low, high, inverse = (np.full(len(logits), 1 / each) for each in (hottest, coldest, start))
    for _ in range(MAX_STEPS):
        p = target.probabilities(logits * inverse[:, None, None])
        gradient, expected = slope(p), np.einsum("rik,rik->ri", p, logits)
        curvature = np.einsum("rik,rik,rik->r", p, logits, weighted) - (weights * expected**2).sum(axis=1)
        low, high = np.where(gradient < 0, inverse, low), np.where(gradient > 0, inverse, high)
        newton = inverse - gradient / np.maximum(curvature, 1e-300)
        before, inverse = inverse, np.where((low <= newton) & (newton <= high), newton, np.sqrt(low * high))
        if (at_bound | (np.abs(inverse / before - 1) < TOLERANCE)).all():
            break
    return np.select([is_hottest, at_bound], [hottest, coldest], 1 / inverse)


def _fit_affine(target: Target, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns one replicate's (width,) intercepts, followed by 1 / T."""
    encoded, ridge = target.encode(labels), _intercept_ridge(target)

    def loss_and_gradient(theta: np.ndarray) -> tuple[float, np.ndarray]:
        intercepts = theta[:-1]
        z = intercepts + theta[-1] * logits
        errors = weights[:, None] * (target.probabilities(z) - encoded)
        loss = weights @ target.cross_entropy(z, labels) + ridge * intercepts @ intercepts / 2
        return loss, np.append(errors.sum(axis=0) + ridge * intercepts, np.vdot(logits, errors))

    coldest, hottest = TEMPERATURE_BOUNDS
    start, bounds = np.append(np.zeros(target.width), 1), [*[(None, None)] * target.width, (1 / hottest, 1 / coldest)]
    options = {"ftol": 1e-13, "gtol": 1e-7}
    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x


def fit_recalibration(target: Target, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fits a logistic regression on one or more predictors' logits, shrunk towards their plain mean.

    `logits` is (replicates, rows, predictors, width). Each row of the result holds a replicate's (width,) intercepts,
    followed by a slope for each predictor.
    """
    (replicates, _, predictors, width), encoded = logits.shape, target.encode(labels)
    intercepts = np.broadcast_to(np.eye(width), (*weights.shape, width, width))
    design = np.concatenate([intercepts, logits.mT], axis=3) * (weights > 0)[..., None, None]
    flat = design.reshape(replicates, -1, width + predictors)
    prior = np.array([0] * width + [1 / predictors] * predictors)
    ridge = np.array([_intercept_ridge(target)] * width + [SLOPE_RIDGE] * predictors)
    theta = np.tile(prior, (replicates, 1))
    for _ in range(MAX_STEPS):
        p = target.probabilities((flat @ theta[..., None]).reshape(design.shape[:3]))
        errors = weights[..., None] * (p - encoded)
        gradient = errors.reshape(replicates, 1, -1) @ flat + (ridge * (theta - prior))[:, None]
        expected = design * p[..., None]
        centred = (design - expected.sum(axis=2, keepdims=True)) * weights[..., None, None]
        hessian = expected.reshape(flat.shape).mT @ centred.reshape(flat.shape) + np.diag(ridge)
        step = np.linalg.solve(hessian, gradient.mT)
        # A step that is damped by the most that it can move a log odds must lower a logistic loss.
        reach = np.abs(flat @ step).max(axis=1) * _logits_per_odds(target) + 1e-12
        theta -= step[..., 0] * np.log1p(reach) / reach
        if reach.max() < TOLERANCE:
            break
    return theta


def recalibrated(target: Target, logits: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Returns the (replicates, rows, width) probabilities under what `fit_recalibration` gave."""
    intercepts, slopes = theta[:, None, : target.width], theta[:, target.width :]
    return target.probabilities(intercepts + np.einsum("rj,rijk->rik", slopes, logits))


def _logits_per_odds(target: Target) -> int:
    """Returns 2 under a softmax, where a log odds is the difference of two logits, and 1 under a sigmoid."""
    return 2 if target.width == len(target.classes) else 1


def _intercept_ridge(target: Target) -> float:
    """Under a softmax, two classes' intercepts would be -b / 2 and b / 2, which at twice the ridge cost what b does."""
    return INTERCEPT_RIDGE * _logits_per_odds(target)
