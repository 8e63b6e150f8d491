"""The temperature, the magnification weights and the shrunk logistic regression."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit

from cvrunner.core.outcome import Outcome

TEMPERATURE_BOUNDS = (0.05, 20.0)
LEAST_MAGNIFICATION_WEIGHT = 0.1
SLOPE_RIDGE, INTERCEPT_RIDGE = 1.0, 0.25


def fit_temperature(logits: np.ndarray, labels: np.ndarray, outcome: Outcome) -> float:
    """The T within its bounds that minimises the cross-entropy of the logits z / T, which is convex in 1 / T."""
    targets = outcome.targets(labels)

    def slope(temperature: float) -> float:
        return float(np.mean((outcome.probabilities(logits / temperature) - targets) * logits))

    low, high = TEMPERATURE_BOUNDS
    if slope(high) >= 0:
        return high
    return low if slope(low) <= 0 else float(brentq(slope, low, high))


def fit_magnification_weights(means: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each magnification's Brier skill, from (patients, magnifications, width) mean probabilities."""
    weights = np.full(means.shape[1], LEAST_MAGNIFICATION_WEIGHT)
    for magnification in range(len(weights)):
        seen = ~np.isnan(means[:, magnification, 0])
        p, truth = means[seen, magnification], targets[seen]
        if len(np.unique(truth, axis=0)) > 1:
            brier, q = np.mean((p - truth) ** 2), truth.mean(axis=0)
            weights[magnification] = max(LEAST_MAGNIFICATION_WEIGHT, 1 - brier / np.mean(q * (1 - q)))
    return weights


def fit_logistic(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Intercept and slopes for (patients, columns) logits, shrunk towards the plain mean of the columns."""
    columns = logits.shape[1]
    design = np.column_stack([np.ones(len(logits)), logits])
    centre = np.array([0, *[1 / columns] * columns])
    ridge = np.array([INTERCEPT_RIDGE, *[SLOPE_RIDGE] * columns])

    def loss_and_gradient(theta: np.ndarray) -> tuple[float, np.ndarray]:
        z = design @ theta
        loss = np.sum(np.logaddexp(0, z) - labels * z) + ridge @ (theta - centre) ** 2 / 2
        return loss, design.T @ (expit(z) - labels) + ridge * (theta - centre)

    return minimize(loss_and_gradient, centre, jac=True, method="L-BFGS-B", options={"ftol": 1e-13, "gtol": 1e-7}).x
