"""scikit-learn's logistic regression, with a logit for every class of the outcome."""

import numpy as np

from cvrunner.targets.interface import Target

# The logit of a class that a fit never saw. Against the others' mean of 0 it leaves that class under 2 %, and is mild
# enough that one patient of the class does not decide the temperature.
UNSEEN_LOGIT = -4.0


def fit_regression(
    values: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, c: float, target: Target
) -> tuple[np.ndarray, np.ndarray]:
    """(columns, width) slopes and (width,) intercepts, under an L2 penalty of 1 / c."""
    from sklearn.linear_model import LogisticRegression  # takes a new worker a second

    seen, classes = np.unique(labels), len(target.classes)
    slopes, intercepts = np.zeros((values.shape[1], classes)), np.full(classes, UNSEEN_LOGIT)
    intercepts[seen] = 0
    if len(seen) > 1:
        fitted = LogisticRegression(C=c, max_iter=2000).fit(values, labels, weights)
        halves = np.array([-0.5, 0.5]) if len(seen) == 2 else 1  # of two classes, it gives only the difference
        slopes[:, seen], intercepts[seen] = fitted.coef_.T * halves, fitted.intercept_ * halves
    return (np.diff(slopes), np.diff(intercepts)) if target.is_binary else (slopes, intercepts)


Linear = tuple[np.ndarray, np.ndarray]


def fit_logistic_regression(
    target: Target, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float
) -> Linear:
    """Returns (replicates, columns, width) slopes and (replicates, width) intercepts."""
    slopes, intercepts = zip(*(fit_regression(features, labels, own, c, target) for own in weights), strict=True)
    return np.array(slopes), np.array(intercepts)
