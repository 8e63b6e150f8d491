"""Solves one penalised regression under many weightings of its rows at once.

scikit-learn fits one weighting a call, and reads all the features at each of its many steps. Here a step serves every
replicate, and one Hessian, which they nearly share, makes the steps few. The tests hold it to scikit-learn's logits.

Inside the solver, logits are (outputs, replicates, rows) and coefficients are (outputs, replicates, columns).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular

# These depend on the bytes of a number. Fitting ends when a step changes the logits by less than this root mean square.
TOLERANCE = {4: 1e-3, 8: 1e-7}
# This share of a matrix's trace is added to its diagonal, so that rounding cannot make it indefinite.
JITTER = {4: 1e-7, 8: 1e-13}
MAX_STEPS = 100
NEW_HESSIAN_AT = (0, 3, 15, 40)
# So many logits are fitted at once, and so many rows enter the Hessian at once, which bounds the memory.
MAX_LOGITS, MAX_ROWS = 2_000_000, 8192


class Derivatives(NamedTuple):
    """These are the derivatives of a weighted loss by the logits."""

    gradient: np.ndarray
    curvatures: Callable[[], np.ndarray]  # roughly the diagonal of the Hessian
    curvature_along: Callable[[np.ndarray], np.ndarray]  # a change of the logits; (replicates, 1)


class Likelihood(ABC):
    """A likelihood holds the labels, and gives the derivatives of its negative logarithm."""

    outputs = 1

    @abstractmethod
    def derivatives(self, logits: np.ndarray, weights: np.ndarray) -> Derivatives: ...

    @abstractmethod
    def reach(self, change: np.ndarray) -> np.ndarray:
        """Returns (replicates, 1) bounds on how far this change can move the logarithm of the curvature."""


class CrossEntropy(Likelihood):
    """There is an output for each of the `seen` classes, or one for the second of two.

    The labels are (rows,), or (replicates, rows) for no more replicates than are solved at once.
    """

    def __init__(self, labels: np.ndarray, seen: np.ndarray) -> None:
        self._targets = np.atleast_2d(labels) == (seen[1:] if len(seen) == 2 else seen)[:, None, None]
        self.outputs = len(self._targets)

    def derivatives(self, logits: np.ndarray, weights: np.ndarray) -> Derivatives:
        p = _probabilities(logits)
        return Derivatives(
            weights * (p - self._targets),
            lambda: weights * p * (1 - p),
            lambda change: _dot(weights * change, p * (change - (p * change).sum(axis=0))),
        )

    def reach(self, change: np.ndarray) -> np.ndarray:
        odds = np.abs(change) if len(change) == 1 else np.ptp(change, axis=0, keepdims=True)
        return odds.max(axis=(0, 2))[:, None]


class BatchedSolver:
    """The solver holds one design matrix, in the precision of the features and with no more columns than rows."""

    def __init__(self, features: np.ndarray) -> None:
        self._features, self._root = features, None
        if len(features) < features.shape[1]:
            # The slopes lie in the span of the rows, and the penalty is the same in any orthonormal basis of it.
            products = (features @ features.T).astype(np.float64)
            jitter = JITTER[features.itemsize] * (products.trace() + 1)
            self._root = cholesky(products + jitter * np.eye(len(features)), lower=True)
        columns = features if self._root is None else self._root
        self._design = np.hstack([columns, np.ones((len(columns), 1), bool)], dtype=features.dtype)

    @property
    def columns(self) -> np.ndarray:
        """A model of these has the logits of a model of the features, under any penalty."""
        return self._design[:, :-1]

    def solve(self, likelihood: Likelihood, weights: np.ndarray, c: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns (replicates, columns, outputs) slopes and (replicates, outputs) intercepts."""
        design, weights = self._design, weights.astype(self._design.dtype)
        batches = row_chunks(len(weights), max(MAX_LOGITS // (likelihood.outputs * len(design)), 1))
        theta = np.hstack([_minimise(design, likelihood, weights[batch], 1 / c) for batch in batches])
        slopes = theta[..., :-1]
        if self._root is not None:
            dual = solve_triangular(self._root, slopes.reshape(-1, len(design)).T, lower=True, trans="T")
            slopes = _times(dual.T.astype(design.dtype).reshape(slopes.shape), self._features)
        return slopes.transpose(1, 2, 0), theta[..., -1].T


def row_chunks(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, rows, size))


def _minimise(design: np.ndarray, likelihood: Likelihood, weights: np.ndarray, ridge: float) -> np.ndarray:
    """Minimises the weighted loss plus ridge × slopes² / 2, by preconditioned conjugate gradients."""
    penalty = np.append(np.full(design.shape[1] - 1, ridge), 0).astype(design.dtype)
    theta = np.zeros((likelihood.outputs, len(weights), design.shape[1]), design.dtype)
    logits = np.zeros((likelihood.outputs, *weights.shape), design.dtype)
    direction = last_gradient = last_newton = theta
    for step in range(MAX_STEPS):
        here = likelihood.derivatives(logits, weights)
        gradient = _times(here.gradient, design) + penalty * theta
        if step in NEW_HESSIAN_AT:
            hessian = _factored_hessian(design, here.curvatures().mean(axis=(0, 1)), penalty)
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
        length = _step_length(likelihood, here, logits, change, weights, slope, curvature)
        theta = theta + length * direction
        logits += length * change
        if (length**2 * _dot(change, change)).max() < TOLERANCE[design.itemsize] ** 2 * len(logits) * len(design):
            break
    return theta


def _factored_hessian(design: np.ndarray, curvatures: np.ndarray, penalty: np.ndarray) -> tuple[np.ndarray, bool]:
    hessian = np.zeros((len(penalty), len(penalty)), design.dtype)
    for rows in row_chunks(len(design), MAX_ROWS):
        weighted = design[rows] * np.sqrt(curvatures[rows])[:, None]
        hessian += weighted.T @ weighted
    hessian[np.diag_indices_from(hessian)] += penalty + 10 * JITTER[design.itemsize] * (hessian.trace() + 1)
    return cho_factor(hessian.T, overwrite_a=True, check_finite=False)


def _step_length(
    likelihood: Likelihood,
    here: Derivatives,
    logits: np.ndarray,
    change: np.ndarray,
    weights: np.ndarray,
    penalty_slope: np.ndarray,
    penalty_curvature: np.ndarray,
) -> np.ndarray:
    """Returns (replicates, 1) step lengths, by Newton's steps that are so damped that each must lower the loss."""
    reach = likelihood.reach(change)
    length = np.zeros_like(reach)
    for _ in range(MAX_STEPS):
        slope = _dot(here.gradient, change) + penalty_slope + length * penalty_curvature
        newton = _ratio(-slope, here.curvature_along(change) + penalty_curvature)
        length += np.where(reach > 0, np.sign(newton) * _ratio(np.log1p(np.abs(newton) * reach), reach), newton)
        if not (np.abs(newton) * reach > 0.5).any():
            break
        here = likelihood.derivatives(logits + length * change, weights)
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
