"""Cox's calibration slope and intercept: a logistic regression of the outcome on the logit of its probability."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, logit

from cvrunner.evaluation.aligned import NLL_CLIP, Predictions
from cvrunner.evaluation.clinical.estimate import ESTIMATE_COLUMNS, Estimate, mean_by_group
from cvrunner.evaluation.clinical.questions import each_class

LEAST_LOGIT_RANGE = 1e-6  # less is rounding


def calibration_lines_table(data: Predictions) -> pd.DataFrame:
    """Each is fitted within a repeat, then averaged. A calibrated method has a slope of 1 and an intercept of 0."""
    rows = []
    for series in data.probabilities:
        for question in each_class(data.target):
            truth = question.answers(data.labels)
            logits = logit(question.probabilities(data, series).clip(NLL_CLIP, 1 - NLL_CLIP))
            for metric, measure in {"calibration_slope": _slope, "calibration_intercept": _intercept}.items():
                lacking = truth.all() or not truth.any()
                own = (
                    Estimate(note="needs patients of both classes") if lacking else measure(truth, logits, data.groups)
                )
                rows.append((*series, question.name, metric, *own))
    return pd.DataFrame(rows, columns=["backbone", "method", "class", *ESTIMATE_COLUMNS])


def _slope(truth: np.ndarray, logits: np.ndarray, groups: np.ndarray) -> Estimate:
    if np.ptp(logits, axis=1).min() < LEAST_LOGIT_RANGE:
        return Estimate(note="every patient has the same probability")
    if any(own[truth].min() >= own[~truth].max() or own[truth].max() <= own[~truth].min() for own in logits):
        return Estimate(note="the classes do not overlap in a repeat, so the slope is infinite")
    terms = []
    for own in logits:
        design = np.column_stack([np.ones(len(own)), (own - own.mean()) / own.std()])
        terms.append(_pseudo_values(truth, design, np.zeros(len(own)))[:, 1] / own.std())
    return mean_by_group(np.mean(terms, axis=0), groups)


def _intercept(truth: np.ndarray, logits: np.ndarray, groups: np.ndarray) -> Estimate:
    """With the slope held at 1, which makes it the calibration in the large."""
    terms = [_pseudo_values(truth, np.ones((len(own), 1)), own)[:, 0] for own in logits]
    return mean_by_group(np.mean(terms, axis=0), groups)


def _pseudo_values(truth: np.ndarray, design: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """(patients, coefficients): the fit plus each patient's influence on it.

    Their mean is the fit, and the standard error of that mean is the sandwich one. Unlike a covariance matrix, they can
    be averaged over repeats.
    """

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        z = design @ coefficients + offset
        return np.sum(np.logaddexp(0, z) - truth * z), design.T @ (expit(z) - truth)

    def information(coefficients: np.ndarray) -> np.ndarray:
        p = expit(design @ coefficients + offset)
        return design.T * (p * (1 - p)) @ design

    start = np.zeros(design.shape[1])
    fitted = minimize(loss, start, jac=True, hess=information, method="trust-exact", options={"gtol": 1e-7}).x
    scores = design * (truth - expit(design @ fitted + offset))[:, None]
    return fitted + len(truth) * scores @ np.linalg.pinv(information(fitted))
