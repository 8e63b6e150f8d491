"""Calibrators, and how classes fit theirs: temperature scaling, affine calibration and logistic recalibration.

Each fit takes (replicates, rows, ...) logits and (replicates, rows) weights, and is done for all replicates at once.
"""

from dataclasses import dataclass

import numpy as np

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
    # Replicates differ little, so the first one's fit is a close start for the others.
    if affine:
        theta = _fit_affine(target, logits[:1], labels, weights[:1], np.append(np.zeros(target.width), 1))
        theta = theta if len(logits) == 1 else _fit_affine(target, logits, labels, weights, theta[0])
        return Calibrator(1 / theta[:, -1], theta[:, :-1])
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


def _fit_affine(
    target: Target, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Returns each replicate's (width,) intercepts followed by its 1 / T, from Newton's steps within T's bounds."""
    encoded, ridge, theta = target.encode(labels), _intercept_ridge(target), np.tile(start, (len(logits), 1))
    least, most = 1 / TEMPERATURE_BOUNDS[1], 1 / TEMPERATURE_BOUNDS[0]
    for _ in range(MAX_STEPS):
        intercepts, slopes = theta[:, :-1], theta[:, -1]
        p = target.probabilities(intercepts[:, None] + slopes[:, None, None] * logits)
        errors, weighted = weights[..., None] * (p - encoded), weights[..., None] * p
        covariances = weighted * (logits - (p * logits).sum(axis=2, keepdims=True))
        of_intercepts = np.eye(target.width) * (weighted.sum(axis=1) + ridge)[:, None] - weighted.mT @ p
        mixed, gradient = covariances.sum(axis=1), errors.sum(axis=1) + ridge * intercepts
        # The intercepts' step is linear in the slope's, so the slope's can be cut at a bound.
        alone, per_slope = np.linalg.solve(of_intercepts, np.stack([gradient, mixed], axis=2)).transpose(2, 0, 1)
        curvature = np.einsum("rik,rik->r", covariances, logits) - (mixed * per_slope).sum(axis=1)
        newton = (np.einsum("rik,rik->r", errors, logits) - (mixed * alone).sum(axis=1)) / np.maximum(curvature, 1e-200)
        wanted = (slopes - newton).clip(least, most)
        step = np.column_stack([alone - per_slope * (slopes - wanted)[:, None], slopes - wanted])
        moves = np.abs(step[:, None, :-1] + step[:, None, -1:] * logits)
        if (reach := moves.max(axis=(1, 2))).max() < TOLERANCE:
            return np.column_stack([intercepts - step[:, :-1], wanted])
        theta = theta - step * _damping(target, reach)[:, None]
    return theta


def fit_recalibration(target: Target, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fits the logistic regression that `Target.fit_recalibration` describes."""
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
        reach = np.abs(flat @ step).max(axis=1)
        theta -= step[..., 0] * _damping(target, reach)
        if reach.max() < TOLERANCE:
            break
    return theta


def recalibrated(target: Target, logits: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Returns the (replicates, rows, width) probabilities under what `fit_recalibration` gave."""
    intercepts, slopes = theta[:, None, : target.width], theta[:, target.width :]
    return target.probabilities(intercepts + np.einsum("rj,rijk->rik", slopes, logits))


def _damping(target: Target, reach: np.ndarray) -> np.ndarray:
    """Returns the share of a Newton step that must lower a logistic loss, from the most that it moves any logit."""
    odds = reach * _logits_per_odds(target) + 1e-12
    return np.log1p(odds) / odds


def _logits_per_odds(target: Target) -> int:
    """Returns 2 under a softmax, where a log odds is the difference of two logits, and 1 under a sigmoid."""
    return 2 if target.width == len(target.classes) else 1


def _intercept_ridge(target: Target) -> float:
    """Under a softmax, two classes' intercepts would be -b / 2 and b / 2, which at twice the ridge cost what b does."""
    return INTERCEPT_RIDGE * _logits_per_odds(target)
