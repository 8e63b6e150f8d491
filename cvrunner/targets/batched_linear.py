"""Solves one logistic regression under many weightings of its rows at once.

scikit-learn fits one weighting a call, and reads all the features at each of its many steps. Here a step serves every
replicate, and one Hessian, which they nearly share, makes the steps few. The tests hold it to scikit-learn's logits.

Inside the solver, logits are (outputs, replicates, rows) and coefficients are (outputs, replicates, columns).
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular

# Fitting ends when a step changes the logits by less than this root mean square.
TOLERANCE = 1e-3
MAX_STEPS = 100
NEW_HESSIAN_AT = (0, 3, 15, 40)
# This share of a matrix's trace is added to its diagonal, so that rounding cannot make it indefinite.
JITTER = 1e-7
# So many logits are fitted at once, and so many rows enter the Hessian at once, which bounds the memory.
MAX_LOGITS, MAX_ROWS = 2_000_000, 8192


class BatchedSolver:
    """The solver holds one design matrix in single precision, with no more columns than it has rows."""

    def __init__(self, features: np.ndarray) -> None:
        self._features, self._root = features, None
        if len(features) < features.shape[1]:
            # The slopes lie in the span of the rows, and the penalty is the same in any orthonormal basis of it.
            products = (features @ features.T).astype(np.float64)
            self._root = cholesky(products + JITTER * (products.trace() + 1) * np.eye(len(features)), lower=True)
        columns = features if self._root is None else self._root
        self._design = np.hstack([columns, np.ones((len(columns), 1), bool)], dtype=np.float32)

    def solve(
        self, labels: np.ndarray, seen: np.ndarray, weights: np.ndarray, c: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns (replicates, columns, outputs) slopes and (replicates, outputs) intercepts.

        There is an output for each of the `seen` classes, or one for the second of two.
        """
        targets = labels == (seen[1:] if len(seen) == 2 else seen)[:, None]
        batches = row_chunks(len(weights), max(MAX_LOGITS // targets.size, 1))
        theta = np.hstack([_minimise(self._design, targets, weights[b].astype(np.float32), 1 / c) for b in batches])
        slopes = theta[..., :-1]
        if self._root is not None:
            dual = solve_triangular(self._root, slopes.reshape(-1, len(labels)).T, lower=True, trans="T")
            slopes = _times(dual.T.astype(self._features.dtype).reshape(slopes.shape), self._features)
        return slopes.transpose(1, 2, 0), theta[..., -1].T


def row_chunks(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, rows, size))


def _minimise(design: np.ndarray, targets: np.ndarray, weights: np.ndarray, ridge: float) -> np.ndarray:
    """Minimises the weighted cross-entropy plus ridge × slopes² / 2, by preconditioned conjugate gradients."""
    penalty = np.append(np.full(design.shape[1] - 1, ridge), 0).astype(np.float32)
    targets = targets[:, None].astype(np.float32)
    theta = np.zeros((len(targets), len(weights), design.shape[1]), np.float32)
    logits = np.zeros((len(targets), *weights.shape), np.float32)
    direction = last_gradient = last_newton = theta
    for step in range(MAX_STEPS):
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
    for rows in row_chunks(len(design), MAX_ROWS):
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
    """Returns (replicates, 1) step lengths, by Newton's steps that are so damped that each must lower the loss."""
    reach = (np.abs(change) if len(change) == 1 else np.ptp(change, axis=0, keepdims=True)).max(axis=(0, 2))[:, None]
    length, weighted = np.zeros_like(reach), weights * change
    for _ in range(MAX_STEPS):
        slope = _dot(weighted, p - targets) + penalty_slope + length * penalty_curvature
        variance = _dot(weighted, p * (change - (p * change).sum(axis=0)))
        newton = _ratio(-slope, variance + penalty_curvature)
        length += np.sign(newton) * _ratio(np.log1p(np.abs(newton) * reach), reach)
        if not (np.abs(newton) * reach > 0.5).any():
            break
        p = _probabilities(logits + length * change)
    return length


def _probabilities(logits: np.ndarray) -> np.ndarray:
    """Applies the link with numpy's functions, which in single precision are several times faster than scipy's."""
    if len(logits) == 1:
        return (1 + np.tanh(logits / 2)) / 2
    shares = np.exp(logits - logits.max(axis=0))
    return shares / shares.sum(axis=0)


def _times(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Multiplies all outputs and replicates in one product, which reads the matrix once."""
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:2], -1)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the (replicates, 1) inner products."""
    return np.einsum("kbi,kbi->b", first, second)[:, None]


def _ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divides, and gives 0 for a replicate that has converged exactly."""
    return np.divide(numerators, denominators, out=np.zeros_like(numerators), where=denominators > 1e-20)
