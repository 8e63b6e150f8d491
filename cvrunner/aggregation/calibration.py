"""The temperature, the magnification weights and the shrunk logistic regression."""

import numpy as np
from scipy.optimize import brentq, minimize

from cvrunner.core.outcome import Outcome

TEMPERATURE_BOUNDS = (0.05, 20.0)
LEAST_MAGNIFICATION_WEIGHT = 0.1
SLOPE_RIDGE, INTERCEPT_RIDGE = 1.0, 0.25
BINARY = Outcome()


def fit_temperature(logits: np.ndarray, labels: np.ndarray, outcome: Outcome) -> float:
    """The T within its bounds that minimises the cross-entropy of the logits z / T, which is convex in 1 / T."""
    targets = outcome.targets(labels)

    def slope(temperature: float) -> float:
        return float(np.mean((outcome.probabilities(logits / temperature) - targets) * logits))

    low, high = TEMPERATURE_BOUNDS
    if slope(high) >= 0:
        return high
    return low if slope(low) <= 0 else float(brentq(slope, low, high))


def fit_affine(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, outcome: Outcome
) -> tuple[float, np.ndarray]:
    """The T and the (width,) b that minimise the weighted cross-entropy of z / T + b."""
    low, high = TEMPERATURE_BOUNDS
    theta = _regress(logits, labels, outcome, weights, 0, (1 / high, 1 / low))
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


def fit_logistic(logits: np.ndarray, labels: np.ndarray, outcome: Outcome = BINARY) -> np.ndarray:
    """(width,) intercepts, then one slope a predictor, shrunk towards the plain mean of the predictors.

    `logits` is (patients, predictors × width): each predictor's columns, side by side.
    """
    return _regress(logits, labels, outcome, np.ones(len(labels)), SLOPE_RIDGE, (None, None))


def apply_logistic(logits: np.ndarray, theta: np.ndarray, outcome: Outcome) -> np.ndarray:
    """(patients, width) probabilities, under what `fit_logistic` gave, or under one such row for each replicate."""
    if theta.ndim == 2:
        rows, width = theta.repeat(len(logits) // len(theta), axis=0), outcome.width
        slopes = np.einsum("ij,ijk->ik", rows[:, width:], logits.reshape(len(logits), -1, width))
        return outcome.probabilities(rows[:, :width] + slopes)
    return outcome.probabilities(_combined(logits, theta, outcome.width))


def _combined(logits: np.ndarray, theta: np.ndarray, width: int) -> np.ndarray:
    return theta[:width] + theta[width:] @ logits.reshape(len(logits), -1, width)


def shrinkage(predictors: int, slope_ridge: float, outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """What the intercepts and the slopes are shrunk towards, and how strongly."""
    # The intercepts of two classes would be -b / 2 and b / 2, so at twice the ridge they cost what b does.
    ridge = [INTERCEPT_RIDGE * (1 if outcome.is_binary else 2)] * outcome.width + [slope_ridge] * predictors
    return np.array([0] * outcome.width + [1 / predictors] * predictors), np.array(ridge)


def _regress(
    logits: np.ndarray, labels: np.ndarray, outcome: Outcome, weights: np.ndarray, slope_ridge: float, bounds: tuple
) -> np.ndarray:
    width, targets = outcome.width, outcome.targets(labels)
    predictors = logits.reshape(len(logits), -1, width)
    count = predictors.shape[1]
    centre, ridge = shrinkage(count, slope_ridge, outcome)

    def loss_and_gradient(theta: np.ndarray) -> tuple[float, np.ndarray]:
        z = _combined(logits, theta, width)
        errors = weights[:, None] * (outcome.probabilities(z) - targets)
        gradient = np.concatenate([errors.sum(axis=0), np.einsum("ijk,ik->j", predictors, errors)])
        loss = weights @ outcome.cross_entropy(z, labels) + ridge @ (theta - centre) ** 2 / 2
        return loss, gradient + ridge * (theta - centre)

    limits, options = [(None, None)] * width + [bounds] * count, {"ftol": 1e-13, "gtol": 1e-7}
    return minimize(loss_and_gradient, centre, jac=True, method="L-BFGS-B", bounds=limits, options=options).x
