"""Linear models, for probes, for columns and for their refits. Each is fitted once for every row of its weights."""

from dataclasses import dataclass

import numpy as np

from cvrunner.targets.batched_linear import BatchedSolver, CrossEntropy, row_chunks
from cvrunner.targets.interface import Target

# This is the logit of a class that a fit never saw. Against the others' mean of 0 it leaves that class under 2 %, and
# it is mild enough that one patient of the class does not decide the temperature.
UNSEEN_LOGIT = -4.0


@dataclass(frozen=True)
class Linear:
    """A linear model has coefficients for each replicate, on the scale of the features that it was given."""

    slopes: np.ndarray  # (replicates, columns, width)
    intercepts: np.ndarray  # (replicates, width)

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Returns the (replicates, rows, width) logits. Only a chunk of the features is ever in double precision."""
        replicates, columns, width = self.slopes.shape
        slopes = self.slopes.transpose(1, 0, 2).reshape(columns, replicates * width)
        logits = np.empty((len(features), replicates * width))
        for rows in row_chunks(len(features), 512):
            logits[rows] = features[rows] @ slopes
        logits += self.intercepts.ravel()
        return logits.reshape(len(features), replicates, width).transpose(1, 0, 2)

    def unstandardised(self, centre: np.ndarray, scale: np.ndarray) -> "Linear":
        """Returns the model of x that equals this model of (x - centre) / scale."""
        slopes = self.slopes / scale[:, None]
        return Linear(slopes, self.intercepts - centre @ slopes)


def balanced_weights(patients: np.ndarray, strata: np.ndarray, kept: np.ndarray | None = None) -> np.ndarray:
    """Returns (replicates, rows) loss weights, from each row's patient and stratum.

    Every patient of a stratum weighs the same, so does every stratum, and the weights average 1 over the rows that
    count. The (replicates, rows) mask `kept` leaves whole patients out. Without it, there is one replicate of all.
    """
    kept = np.ones((1, len(patients)), bool) if kept is None else kept
    _, first, patient, sizes = np.unique(patients, return_index=True, return_inverse=True, return_counts=True)
    patients_by_stratum = kept[:, first] @ np.eye(strata.max() + 1)[strata[first]]
    weights = kept / (sizes[patient] * np.maximum(patients_by_stratum, 1)[:, strata])
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals / np.maximum(kept.sum(axis=1, keepdims=True), 1), 1)


def standardised(features: np.ndarray, precision: type) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the features with a mean of 0 and a standard deviation of 1, and the centre and scale that did that."""
    values: np.ndarray = features.astype(precision)
    centre = values.mean(axis=0, dtype=np.float64).astype(values.dtype)
    values -= centre
    scale = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
    scale[(scale == 0) | (np.ptp(values, axis=0) == 0)] = 1
    values /= scale
    return values, centre, scale


def fit_standardised(target: Target, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float) -> Linear:
    """Fits a probe on its training rows. The features are standardised once, over all those rows and unweighted."""
    # Many replicates are solved in single precision, so a wider copy would only cost memory.
    values, centre, scale = standardised(features, np.float64 if len(weights) == 1 else np.float32)
    return target.fit_linear(values, labels, weights, c).unstandardised(centre, scale)


def fit_logistic_regression(
    target: Target, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float
) -> Linear:
    """Minimises the weighted cross-entropy plus slopes² / 2c, for each row of the (replicates, rows) weights."""
    classes = len(target.classes)
    slopes = np.zeros((len(weights), features.shape[1], classes))
    has_class = weights @ np.eye(classes)[labels] > 0
    intercepts = np.where(has_class, 0, UNSEEN_LOGIT)
    solver = None if len(weights) == 1 and np.isfinite(c) else BatchedSolver(features)
    for present in np.unique(has_class[has_class.sum(axis=1) > 1], axis=0):
        replicates, seen = np.flatnonzero((has_class == present).all(axis=1)), np.flatnonzero(present)
        if solver:
            own_slopes, own_intercepts = solver.solve(CrossEntropy(labels, seen), weights[replicates], c)
        else:
            own_slopes, own_intercepts = _solve_one(features, labels, weights, c)
        halves = np.array([-0.5, 0.5]) if len(seen) == 2 else 1  # of two classes, only the difference is fitted
        slopes[np.ix_(replicates, np.arange(features.shape[1]), seen)] = own_slopes * halves
        intercepts[np.ix_(replicates, seen)] = own_intercepts * halves
    return Linear(slopes, intercepts) if target.width == classes else Linear(np.diff(slopes), np.diff(intercepts))


def _solve_one(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float
) -> tuple[np.ndarray, np.ndarray]:
    """Solves as `BatchedSolver.solve` does, by scikit-learn's L-BFGS.

    L-BFGS stops a little short of the optimum, by enough to move a probability by 1e-3 or to change an image's vote.
    Every release has stopped there, so a single fit still does, and a repeated study gives the same results.
    """
    from sklearn.linear_model import LogisticRegression  # takes a new worker a second

    rows = slice(None) if weights.all() else weights[0] > 0
    # Weights times c, under the default penalty, give the same objective without `C`, which scikit-learn is removing.
    fitted = LogisticRegression(max_iter=2000).fit(features[rows], labels[rows], c * weights[0, rows])
    return fitted.coef_.T[None], fitted.intercept_[None]
