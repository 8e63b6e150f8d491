"""What the decisions are worth: sensitivity, specificity, predictive values and likelihood ratios."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from cvrunner.evaluation.aligned import Predictions
from cvrunner.evaluation.clinical.estimate import ESTIMATE_COLUMNS, Estimate, groups_among, proportion
from cvrunner.evaluation.clinical.questions import calls, each_class, fold_thresholds
from cvrunner.evaluation.inference import Z
from cvrunner.targets.binary import THRESHOLD


def operating_points_table(
    data: Predictions, thresholds: pd.DataFrame | None = None, prevalence: float | None = None
) -> pd.DataFrame:
    """Without thresholds, each patient is called the likeliest class. A stated prevalence needs two classes."""
    rows = []
    for series in data.probabilities:
        called = calls(data, series, thresholds)
        for question in each_class(data.target):
            truth, stated = question.answers(data.labels), prevalence if data.target.is_binary else None
            measures = _threshold(fold_thresholds(data, series, thresholds)) if data.target.is_binary else {}
            measures |= _of_decisions(truth, question.answers(called), data.groups, stated)
            for metric, measure in measures.items():
                at = stated if metric.endswith("_at_prevalence") else truth.mean()
                rows.append((*series, question.name, at, metric, *measure))
    return pd.DataFrame(rows, columns=["backbone", "method", "class", "prevalence", *ESTIMATE_COLUMNS])


def sensitivity_and_specificity(truth: np.ndarray, called: np.ndarray, groups: np.ndarray) -> dict[str, Estimate]:
    return {
        "sensitivity": proportion(called, truth, groups, "no positive patient"),
        "specificity": proportion(~called, ~truth, groups, "no negative patient"),
    }


def _threshold(chosen: np.ndarray | None) -> dict[str, Estimate]:
    values = np.array([THRESHOLD]) if chosen is None else chosen[~np.isnan(chosen)]
    if np.ptp(values) == 0:
        return {"threshold": Estimate(values[0])}
    return {"threshold": Estimate(values.mean(), values.min(), values.max(), "the folds' mean, least and greatest")}


def _of_decisions(
    truth: np.ndarray, called: np.ndarray, groups: np.ndarray, prevalence: float | None
) -> dict[str, Estimate]:
    positive = _likelihood_ratio(called, truth, groups, "positive")
    negative = _likelihood_ratio(~called, truth, groups, "negative")
    measures = sensitivity_and_specificity(truth, called, groups) | {
        "ppv": proportion(truth, called, groups, "no patient is called positive"),
        "npv": proportion(~truth, ~called, groups, "no patient is called negative"),
        "lr_positive": _finite(positive, "no false positive"),
        "lr_negative": _finite(negative, "no true negative"),
    }
    if prevalence is not None:
        # Bayes' rule: the odds after a result are the odds before it, times its likelihood ratio.
        with np.errstate(divide="ignore"):
            after_positive, after_negative = expit(logit(prevalence) + np.log([positive[:3], negative[:3]]))
        measures["ppv_at_prevalence"] = Estimate(*after_positive)._replace(note=positive.note)
        measures["npv_at_prevalence"] = Estimate(*1 - after_negative[[0, 2, 1]])._replace(note=negative.note)
    return measures


def _likelihood_ratio(result: np.ndarray, truth: np.ndarray, groups: np.ndarray, name: str) -> Estimate:
    """How much likelier the result is with the disease than without. Simel's log interval, counting groups."""
    if truth.all() or not truth.any():
        return Estimate(note="needs patients of both classes")
    if not result.any():
        return Estimate(note=f"no patient is called {name}")
    shares = np.array([result[:, truth].mean(), result[:, ~truth].mean()])
    trials = np.array([groups_among(truth, groups), groups_among(~truth, groups)])
    hits = shares * trials
    if (np.minimum(hits, trials - hits) < 0.5).any():  # an empty cell has no variance, so each gets half a patient
        hits, trials = hits + 0.5, trials + 1
    centre, half = np.log(hits[0] / trials[0] * trials[1] / hits[1]), Z * np.sqrt(np.sum(1 / hits - 1 / trials))
    ratio = shares[0] / shares[1] if shares[1] else np.inf
    return Estimate(ratio, min(np.exp(centre - half), ratio), max(np.exp(centre + half), ratio))


def _finite(ratio: Estimate, cause: str) -> Estimate:
    if np.isinf(ratio.estimate):
        return Estimate(note=f"infinite, as there is {cause}; the interval starts at {ratio.low:.3g}")
    return ratio
