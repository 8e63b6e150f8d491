"""The temperature, the magnification weights and the shrunk logistic regression."""

import numpy as np
from scipy.optimize import brentq, minimize

from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target

TEMPERATURE_BOUNDS = (0.05, 20.0)
LEAST_MAGNIFICATION_WEIGHT = 0.1
SLOPE_RIDGE, INTERCEPT_RIDGE = 1.0, 0.25
BINARY = Binary()


def fit_temperature(logits: np.ndarray, labels: np.ndarray, target: Target) -> float:
    """The T within its bounds that minimises the cross-entropy of the logits z / T, which is convex in 1 / T."""
    targets = target.encode(labels)

    def slope(temperature: float) -> float:
        return float(np.mean((target.probabilities(logits / temperature) - targets) * logits))

    low, high = TEMPERATURE_BOUNDS
    if slope(high) >= 0:
        return high
    return low if slope(low) <= 0 else float(brentq(slope, low, high))


def fit_affine(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, target: Target) -> tuple[float, np.ndarray]:
    """The T and the (width,) b that minimise the weighted cross-entropy of z / T + b."""
    low, high = TEMPERATURE_BOUNDS
    theta = _regress(logits, labels, target, weights, 0, (1 / high, 1 / low))
    return float(1 / theta[-1]), theta[:-1]


def fit_magnification_weights(means: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each magnification's Brier skill, from (patients, magnifications, width) mean probabilities."""
    weights = np.full(means.shape[1], LEAST_MAGNIFICATION_WEIGHT)
    for magnification in range(len(weights)):
        seen = ~np.isnan(means[:, magnification, 0])
        p, truth = means[seen, magnification], targets[seen]
        if (truth != truth[:1]).any():
            brier, q = np.mean((p - truth) ** 2), truth.mean(axis=0)
            weights[magnification] = max(LEAST_MAGNIFICATION_WEIGHT, 1 - brier / np.mean(q * (1 - q)))
    return weights


def fit_logistic(logits: np.ndarray, labels: np.ndarray, target: Target = BINARY) -> np.ndarray:
    """(width,) intercepts, then one slope a predictor, shrunk towards the plain mean of the predictors.

    `logits` is (patients, predictors × width): each predictor's columns, side by side.
    """
    return _regress(logits, labels, target, np.ones(len(labels)), SLOPE_RIDGE, (None, None))


def apply_logistic(logits: np.ndarray, theta: np.ndarray, target: Target) -> np.ndarray:
    """(patients, width) probabilities, under what `fit_logistic` gave, or under one such row for each replicate."""
    if theta.ndim == 2:
        rows, width = theta.repeat(len(logits) // len(theta), axis=0), target.width
        slopes = np.einsum("ij,ijk->ik", rows[:, width:], logits.reshape(len(logits), -1, width))
        return target.probabilities(rows[:, :width] + slopes)
    return target.probabilities(_combined(logits, theta, target.width))


def _combined(logits: np.ndarray, theta: np.ndarray, width: int) -> np.ndarray:
    return theta[:width] + theta[width:] @ logits.reshape(len(logits), -1, width)


def shrinkage(predictors: int, slope_ridge: float, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """What the intercepts and the slopes are shrunk towards, and how strongly."""
    # The intercepts of two classes would be -b / 2 and b / 2, so at twice the ridge they cost what b does.
    ridge = [INTERCEPT_RIDGE * (1 if target.is_binary else 2)] * target.width + [slope_ridge] * predictors
    return np.array([0] * target.width + [1 / predictors] * predictors), np.array(ridge)


def _regress(
    logits: np.ndarray, labels: np.ndarray, target: Target, weights: np.ndarray, slope_ridge: float, bounds: tuple
) -> np.ndarray:
    width, targets = target.width, target.encode(labels)
    predictors = logits.reshape(len(logits), -1, width)
    count = predictors.shape[1]
    centre, ridge = shrinkage(count, slope_ridge, target)

    def loss_and_gradient(theta: np.ndarray) -> tuple[float, np.ndarray]:
        z = _combined(logits, theta, width)
        errors = weights[:, None] * (target.probabilities(z) - targets)
        gradient = np.concatenate([errors.sum(axis=0), np.einsum("ijk,ik->j", predictors, errors)])
        loss = weights @ target.cross_entropy(z, labels) + ridge @ (theta - centre) ** 2 / 2
        return loss, gradient + ridge * (theta - centre)

    limits, options = [(None, None)] * width + [bounds] * count, {"ftol": 1e-13, "gtol": 1e-7}
    return minimize(loss_and_gradient, centre, jac=True, method="L-BFGS-B", bounds=limits, options=options).x


Calibrator = tuple[np.ndarray, np.ndarray]


def fit_calibrator(
    target: Target, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, affine: bool
) -> Calibrator:
    """Returns each replicate's temperature and (width,) intercepts."""
    fitted = [
        fit_affine(own, labels, weight, target)
        if affine
        else (fit_temperature(own[weight > 0], labels[weight > 0], target), np.zeros(target.width))
        for own, weight in zip(logits, weights, strict=True)
    ]
    return np.array([each[0] for each in fitted]), np.array([each[1] for each in fitted])
