"""Fits one probe under many weightings of its training images at once.

scikit-learn fits one weighting a call, and reads all the features at each of its many steps. Here a step serves every
weighting, and one Hessian, which they nearly share, makes the steps few. The tests hold it to scikit-learn's logits.

Arrays of logits are (width, weightings, rows), and of coefficients (width, weightings, columns).
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular

from cvrunner.targets.interface import Target
from cvrunner.targets.linear import UNSEEN_LOGIT

# The root mean square change of the logits in a step, at which fitting ends
TOLERANCE = 1e-3
MOST_STEPS = 100
NEW_HESSIAN_AT = (0, 3, 15, 40)
# Of a matrix's trace, added to its diagonal so that rounding cannot make it indefinite
JITTER = 1e-7
# So many logits are fitted at once, and so many rows enter the Hessian at once, which bounds the memory.
MOST_LOGITS, MOST_ROWS = 2_000_000, 8192


def refit_probe(
    seen: np.ndarray, labels: np.ndarray, weights: np.ndarray, scored: np.ndarray, c: float, target: Target
) -> np.ndarray:
    """(weightings, scored rows, width) logits, from the features of the `seen` and the `scored` images.

    `weights` is (weightings, seen rows). The features are standardised once, on all the seen rows.
    """
    seen, scored = _designs(seen, scored)
    classes = len(target.classes)
    logits = np.full((classes, len(weights), len(scored)), UNSEEN_LOGIT, np.float32)
    has_class = weights @ np.eye(classes)[labels] > 0
    for present in {own.tobytes(): own for own in has_class}.values():
        these, known = np.flatnonzero((has_class == present).all(axis=1)), np.flatnonzero(present)
        own = np.zeros((len(known), len(these), len(scored)), np.float32)
        if len(known) > 1:
            targets = labels == (known[1:] if len(known) == 2 else known)[:, None]
            batches = np.array_split(these, min(-(-targets.size * len(these) // MOST_LOGITS), len(these)))
            theta = [_minimise(seen, targets, weights[batch].astype(np.float32), 1 / c) for batch in batches]
            fitted = _times(np.concatenate(theta, axis=1), scored.T)
            own = fitted if len(known) > 2 else np.concatenate([-fitted, fitted]) / 2
        logits[np.ix_(known, these)] = own
    return np.moveaxis(np.diff(logits, axis=0) if target.is_binary else logits, 0, -1)


def _designs(seen: np.ndarray, scored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standardised, with no more columns than there are seen rows, and a last one of ones."""
    centre = seen.mean(axis=0, dtype=np.float64).astype(np.float32)
    designs = _with_ones(seen), _with_ones(scored)
    seen, scored = (each[:, :-1] for each in designs)
    seen -= centre
    scored -= centre
    scale = np.sqrt(np.einsum("ij,ij->j", seen, seen) / len(seen))
    scale[scale == 0] = 1
    seen /= scale
    scored /= scale
    if len(seen) >= seen.shape[1]:
        return designs
    # The slopes lie in the span of the seen rows, and the penalty is the same in any orthonormal basis of it.
    products = (seen @ seen.T).astype(np.float64)
    root = cholesky(products + (JITTER * products.trace() + JITTER) * np.eye(len(seen)), lower=True)
    return _with_ones(root), _with_ones(solve_triangular(root, seen @ scored.T, lower=True).T)


def _with_ones(columns: np.ndarray) -> np.ndarray:
    return np.hstack([columns, np.ones((len(columns), 1), bool)], dtype=np.float32)


def _minimise(design: np.ndarray, targets: np.ndarray, weights: np.ndarray, ridge: float) -> np.ndarray:
    """The weighted cross-entropy plus ridge × slopes² / 2, by preconditioned conjugate gradients."""
    penalty = np.append(np.full(design.shape[1] - 1, ridge), 0).astype(np.float32)
    targets = targets[:, None].astype(np.float32)
    theta = np.zeros((len(targets), len(weights), design.shape[1]), np.float32)
    logits = np.zeros((len(targets), *weights.shape), np.float32)
    direction = last_gradient = last_newton = theta
    for step in range(MOST_STEPS):
        p = _probabilities(logits)
        gradient = _times(weights * (p - targets), design) + penalty * theta
        if step in NEW_HESSIAN_AT:
            hessian = _factored_hessian(design, (weights * p * (1 - p)).mean(axis=(0, 1)), penalty)
        flat = gradient.reshape(-1, len(penalty))
        newton = cho_solve(hessian, flat.T, check_finite=False).T.reshape(gradient.shape)
        if step in NEW_HESSIAN_AT:
            direction = -newton
        else:
            momentum = _ratio(_dot(newton, gradient - last_gradient), _dot(last_newton, last_gradient))
            direction = momentum.clip(0) * direction - newton
        last_gradient, last_newton = gradient, newton

        change = _times(direction, design.T)
        slope, curvature = _dot(penalty * theta, direction), _dot(penalty * direction, direction)
        length = _step_length(p, logits, change, targets, weights, slope, curvature)
        theta = theta + length * direction
        logits += length * change
        if (length**2 * _dot(change, change)).max() < TOLERANCE**2 * len(targets) * len(design):
            break
    return theta


def _factored_hessian(design: np.ndarray, curvatures: np.ndarray, penalty: np.ndarray) -> tuple[np.ndarray, bool]:
    hessian = np.zeros((len(penalty), len(penalty)), np.float32)
    for rows in (slice(start, start + MOST_ROWS) for start in range(0, len(design), MOST_ROWS)):
        weighted = design[rows] * np.sqrt(curvatures[rows])[:, None]
        hessian += weighted.T @ weighted
    hessian[np.diag_indices_from(hessian)] += penalty + 10 * JITTER * (hessian.trace() + 1)
    return cho_factor(hessian.T, overwrite_a=True, check_finite=False)


def _step_length(
    p: np.ndarray,
    logits: np.ndarray,
    change: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    penalty_slope: np.ndarray,
    penalty_curvature: np.ndarray,
) -> np.ndarray:
    """(weightings, 1): Newton's steps along the line, each so damped that it must lower a logistic loss."""
    reach = (np.abs(change) if len(change) == 1 else np.ptp(change, axis=0, keepdims=True)).max(axis=(0, 2))[:, None]
    length, weighted = np.zeros_like(reach), weights * change
    for _ in range(MOST_STEPS):
        slope = _dot(weighted, p - targets) + penalty_slope + length * penalty_curvature
        variance = _dot(weighted, p * (change - (p * change).sum(axis=0)))
        newton = _ratio(-slope, variance + penalty_curvature)
        length += np.sign(newton) * _ratio(np.log1p(np.abs(newton) * reach), reach)
        if not (np.abs(newton) * reach > 0.5).any():
            break
        p = _probabilities(logits + length * change)
    return length


def _probabilities(logits: np.ndarray) -> np.ndarray:
    """numpy's own functions, in single precision, take a fraction of the time of scipy's."""
    if len(logits) == 1:
        return (1 + np.tanh(logits / 2)) / 2
    shares = np.exp(logits - logits.max(axis=0))
    return shares / shares.sum(axis=0)


def _times(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """As one product, which reads the matrix once."""
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:2], -1)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(weightings, 1)"""
    return np.einsum("kbi,kbi->b", first, second)[:, None]


def _ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """0 for a weighting that has converged exactly."""
    return np.divide(numerators, denominators, out=np.zeros_like(numerators), where=denominators > 1e-20)
