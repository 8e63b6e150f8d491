"""Cox's calibration slope and intercept: a logistic regression of the outcome on the logit of its probability."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, logit

from cvrunner.evaluation.inference import ESTIMATE_COLUMNS, Estimate, mean_by_group
from cvrunner.evaluation.predictions import MODEL_COLUMNS, Predictions
from cvrunner.targets.class_metrics import NLL_CLIP

MIN_LOGIT_RANGE = 1e-6  # less is rounding


def calibration_lines_table(data: Predictions) -> pd.DataFrame:
    """Fits each line within a repeat, and averages them. A calibrated model has a slope of 1 and an intercept of 0."""
    rows = []
    for model in data.probabilities:
        for dichotomy in data.target.one_vs_rest:
            truth = dichotomy.contains(data.labels)
            logits = logit(data.probability_of(dichotomy, model).clip(NLL_CLIP, 1 - NLL_CLIP))
            for metric, fit in {"calibration_slope": _slope, "calibration_intercept": _intercept}.items():
                estimate = Estimate(note="needs patients of both classes")
                if truth.any() and not truth.all():
                    estimate = fit(truth, logits, data.groups)
                rows.append((*model, dichotomy.name, metric, *estimate))
    return pd.DataFrame(rows, columns=[*MODEL_COLUMNS, "class", *ESTIMATE_COLUMNS])


def _slope(truth: np.ndarray, logits: np.ndarray, groups: np.ndarray) -> Estimate:
    if np.ptp(logits, axis=1).min() < MIN_LOGIT_RANGE:
        return Estimate(note="every patient has the same probability")
    if any(z[truth].min() >= z[~truth].max() or z[truth].max() <= z[~truth].min() for z in logits):
        return Estimate(note="the classes do not overlap in a repeat, so the slope is infinite")
    terms = []
    for z in logits:
        design = np.column_stack([np.ones(len(z)), (z - z.mean()) / z.std()])
        terms.append(_pseudo_values(truth, design, np.zeros(len(z)))[:, 1] / z.std())
    return mean_by_group(np.mean(terms, axis=0), groups)


def _intercept(truth: np.ndarray, logits: np.ndarray, groups: np.ndarray) -> Estimate:
    """Returns the intercept with the slope held at 1, which is the calibration in the large."""
    terms = [_pseudo_values(truth, np.ones((len(z), 1)), z)[:, 0] for z in logits]
    return mean_by_group(np.mean(terms, axis=0), groups)


def _pseudo_values(truth: np.ndarray, design: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Returns (patients, coefficients) values, each the fit plus that patient's influence on it.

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
