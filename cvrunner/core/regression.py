"""scikit-learn's logistic regression, with a logit for every class of the outcome."""

import numpy as np

from cvrunner.core.outcome import Outcome

# The logit of a class that a fit never saw. Against the others' mean of 0 it leaves that class under 2 %, and is mild
# enough that one patient of the class does not decide the temperature.
UNSEEN_LOGIT = -4.0


def fit_regression(
    values: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, c: float, outcome: Outcome
) -> tuple[np.ndarray, np.ndarray]:
    """(columns, width) slopes and (width,) intercepts, under an L2 penalty of 1 / c."""
    from sklearn.linear_model import LogisticRegression  # takes a new worker a second

    seen, classes = np.unique(labels), len(outcome.classes)
    slopes, intercepts = np.zeros((values.shape[1], classes)), np.full(classes, UNSEEN_LOGIT)
    intercepts[seen] = 0
    if len(seen) > 1:
        fitted = LogisticRegression(C=c, max_iter=2000).fit(values, labels, weights)
        halves = np.array([-0.5, 0.5]) if len(seen) == 2 else 1  # of two classes, it gives only the difference
        slopes[:, seen], intercepts[seen] = fitted.coef_.T * halves, fitted.intercept_ * halves
    return (np.diff(slopes), np.diff(intercepts)) if outcome.is_binary else (slopes, intercepts)
