"""What the decisions are worth: sensitivity, specificity, predictive values and likelihood ratios."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from cvrunner.evaluation.inference import ESTIMATE_COLUMNS, Estimate, Z, mean_group_count, proportion
from cvrunner.evaluation.predictions import MODEL_COLUMNS, Predictions, model_rows
from cvrunner.targets.metrics import Dichotomy

COLUMNS = [*MODEL_COLUMNS, "class", "prevalence", *ESTIMATE_COLUMNS, "threshold"]
NEEDS_ITS_CODE = "a report cannot run this method's code, so only the first declared point has its threshold"


def operating_points_table(data: Predictions, prevalence: float | None = None) -> pd.DataFrame:
    """Scores the decisions for each class against the rest.

    The threshold and the prevalence apply only if the target lists those analyses in its `analysis_keys`.
    """
    rows, analyses = [], data.target.analysis_keys
    prevalence = prevalence if "prevalence" in analyses else None
    for model in data.probabilities:
        for dichotomy in data.target.one_vs_rest:
            decisions, threshold = data.decisions(model), data.threshold_of(model)
            truth, estimates = dichotomy.contains(data.labels), {}
            if "operating_point" in analyses:
                estimates["threshold"] = _threshold(threshold, data.fold_thresholds(model))
            estimates |= _diagnostic_accuracy(truth, dichotomy.contains(decisions), data.groups, prevalence)
            for metric, estimate in estimates.items():
                at = prevalence if metric.endswith("_at_prevalence") else truth.mean()
                rows.append((*model, dichotomy.name, at, metric, *estimate, threshold))
    return pd.DataFrame(rows, columns=COLUMNS)


def further_point_table(
    data: Predictions, dichotomy: Dichotomy, thresholds: pd.DataFrame, prevalence: float | None = None
) -> pd.DataFrame:
    """Scores the decisions at other thresholds than those that decide. A model without any gets a note.

    `thresholds` has the repeat, fold, backbone, method and threshold, on the probability of the dichotomy.
    """
    rows, truth = [], dichotomy.contains(data.labels)
    for model in data.probabilities:
        of_folds = model_rows(thresholds, model).sort_values(["repeat", "fold"])["threshold"].to_numpy(float)
        mean, estimates = np.nan, {"threshold": Estimate(note=NEEDS_ITS_CODE)}
        if len(of_folds):
            of_patients = np.empty(data.folds.shape)
            for (repeat, patients), threshold in zip(data.fold_rows, of_folds, strict=True):
                of_patients[repeat, patients] = threshold
            predicted = data.probability_of(dichotomy, model) >= of_patients
            mean = of_folds.mean() if np.ptp(of_folds) else of_folds[0]
            estimates = {"threshold": _threshold(mean, of_folds)}
            estimates |= _diagnostic_accuracy(truth, predicted, data.groups, prevalence)
        for metric, estimate in estimates.items():
            at = prevalence if metric.endswith("_at_prevalence") else truth.mean()
            rows.append((*model, dichotomy.name, at, metric, *estimate, mean))
    return pd.DataFrame(rows, columns=COLUMNS)


def _threshold(mean: float, of_folds: np.ndarray) -> Estimate:
    if np.isnan(mean):
        return Estimate(note="the decisions came without one")
    if np.ptp(of_folds) == 0:
        return Estimate(mean)
    return Estimate(mean, of_folds.min(), of_folds.max(), "the folds' mean, least and greatest")


def _diagnostic_accuracy(
    truth: np.ndarray, predicted: np.ndarray, groups: np.ndarray, prevalence: float | None
) -> dict[str, Estimate]:
    positive = _likelihood_ratio(predicted, truth, groups, "positive")
    negative = _likelihood_ratio(~predicted, truth, groups, "negative")
    estimates = {
        "sensitivity": proportion(predicted, truth, groups, "no positive patient"),
        "specificity": proportion(~predicted, ~truth, groups, "no negative patient"),
        "ppv": proportion(truth, predicted, groups, _never_predicted("positive")),
        "npv": proportion(~truth, ~predicted, groups, _never_predicted("negative")),
        "lr_positive": _finite(positive, "no false positive"),
        "lr_negative": _finite(negative, "no true negative"),
    }
    if prevalence is not None:
        # Bayes' rule: the odds after a result are the odds before it, times its likelihood ratio.
        with np.errstate(divide="ignore"):
            after_positive, after_negative = expit(logit(prevalence) + np.log([positive[:3], negative[:3]]))
        estimates["ppv_at_prevalence"] = Estimate(*after_positive)._replace(note=positive.note)
        estimates["npv_at_prevalence"] = Estimate(*1 - after_negative[[0, 2, 1]])._replace(note=negative.note)
    return estimates


def _never_predicted(result: str) -> str:
    return f"no patient is called {result}"  # a cell of operating_points.csv, so its wording is public


def _likelihood_ratio(result: np.ndarray, truth: np.ndarray, groups: np.ndarray, name: str) -> Estimate:
    """Returns how much likelier the result is with the disease than without, with Simel's log interval by group."""
    if truth.all() or not truth.any():
        return Estimate(note="needs patients of both classes")
    if not result.any():
        return Estimate(note=_never_predicted(name))
    shares = np.array([result[:, truth].mean(), result[:, ~truth].mean()])
    trials = np.array([mean_group_count(truth, groups), mean_group_count(~truth, groups)])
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
