"""ROC, calibration, decision and learning curves, with pointwise intervals by group."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.clinical.subgroups import subgroup_metrics_table
from cvrunner.evaluation.inference import ALPHA, ESTIMATE_COLUMNS, mean_by_group, proportion
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.evaluation.predictions import MODEL_COLUMNS, Predictions
from cvrunner.targets.interface import Target

ROC_GRID = np.linspace(0, 1, 401)
MAX_ROC_STEPS = 2000  # more thresholds could not be seen
DECISION_THRESHOLDS = np.arange(1, 100) / 100
DECISION_COLUMNS = [*MODEL_COLUMNS, "class", "threshold", "net_benefit", "low", "high", "treat_all"]
DIFFERENCE_COLUMNS = {"difference": "difference", "low": "difference_low", "high": "difference_high"}
LEARNING_CURVE_COLUMNS = [
    *(*MODEL_COLUMNS, "share", "training_groups"),
    *(*ESTIMATE_COLUMNS[:-1], *DIFFERENCE_COLUMNS.values(), "note", "threshold"),
]


def weighted_roc_curves(truth: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the (draws, ROC_GRID) sensitivities under (patients, draws) weights, averaged over the repeats of `p`."""
    curves = np.zeros((weights.shape[1], len(ROC_GRID)))
    for repeat in p:
        rank = np.unique(-repeat, return_inverse=True)[1]
        step = 1 + rank * min(rank.max() + 1, MAX_ROC_STEPS) // (rank.max() + 1)  # at step 0, nobody is positive
        cells = step, np.arange(len(step))
        positives = (
            (csr_array((side.astype(weights.dtype), cells)) @ weights).cumsum(axis=0).T for side in (~truth, truth)
        )
        for curve, false, true in zip(curves, *positives, strict=True):
            # A class that lies only in groups of several classes can miss a draw.
            curve += np.interp(ROC_GRID, false / false[-1], true / true[-1]) if false[-1] and true[-1] else np.nan
    return curves / len(p)


def pointwise_band(draws: np.ndarray) -> np.ndarray:
    """Returns the (2, points) ends of the percentile interval of (draws, points) curves."""
    return np.quantile(draws[~np.isnan(draws[:, 0])], [ALPHA / 2, 1 - ALPHA / 2], axis=0)


def bins_of_equal_size(p: np.ndarray, bins: int) -> np.ndarray:
    """Returns each probability's quantile bin. Bins of equal width would put everyone in one for a rare outcome."""
    return np.searchsorted(np.quantile(p, np.arange(1, bins) / bins), p)


def calibration_points(truth: np.ndarray, p: np.ndarray, groups: np.ndarray, index: np.ndarray) -> pd.DataFrame:
    """Returns a row for each bin that holds a patient. `p` and the `index` of its bin are (repeats, patients)."""
    masks = (index == each for each in np.unique(index))
    rows = [(p[among].mean(), among.mean(), *proportion(truth, among, groups)[:3]) for among in masks]
    return pd.DataFrame(rows, columns=["stated", "share", "observed", "low", "high"])


def decision_curve_table(data: Predictions, models: Iterable[ModelId]) -> pd.DataFrame:
    """Returns Vickers and Elkin's net benefit at each threshold.

    To act at a probability of t is to say that a false positive costs t / (1 − t) of a true positive.
    """
    rows = []
    for model in models:
        for dichotomy in data.target.classification.decision_dichotomies:
            truth, p = dichotomy.contains(data.labels), data.probability_of(dichotomy, model)
            for threshold in DECISION_THRESHOLDS:
                utility = np.where(truth, 1, -threshold / (1 - threshold))
                benefit = mean_by_group(utility * (p >= threshold).mean(axis=0), data.groups)
                rows.append((*model, dichotomy.name, threshold, *benefit[:3], utility.mean()))
    return pd.DataFrame(rows, columns=DECISION_COLUMNS)


def learning_curve_table(curve: pd.DataFrame, target: Target, primary_metric: str | None = None) -> pd.DataFrame:
    """Scores the same held-out patients after training on each share of the training groups.

    `difference` is a share's score minus that of the largest share, paired by patient.
    """
    if curve.empty:
        return pd.DataFrame(columns=LEARNING_CURVE_COLUMNS)
    metrics = list(dict.fromkeys([*target.subgroup_metrics, target.primary_metric(primary_metric)]))
    tables = [
        _learning_curve(rows, target, metrics).assign(backbone=backbone, method=method)
        for (backbone, method), rows in curve.groupby(MODEL_COLUMNS, sort=False)
    ]
    return pd.concat(tables, ignore_index=True)[LEARNING_CURVE_COLUMNS]


def _learning_curve(rows: pd.DataFrame, target: Target, metrics: Sequence[str]) -> pd.DataFrame:
    sizes = rows.drop_duplicates(["share", "repeat", "fold"]).groupby("share")["training_groups"].mean().reset_index()
    sizes["backbone"] = sizes["share"].astype(str)  # each share is fitted anew, so it is compared as an arm is
    data = Predictions.of(rows.assign(backbone=rows["share"].astype(str), method=""), target)
    *smaller, largest = shares = [(name, "") for name in sizes["backbone"]]
    data = replace(data, probabilities={share: data.probabilities[share] for share in shares})
    paired = [metric for metric in metrics if metric in target.paired_metrics]
    gaps = comparisons_table(data, [(share, largest) for share in smaller], metrics=paired)
    gaps = gaps.set_index(["backbone", "metric"])[list(DIFFERENCE_COLUMNS)].astype(float)
    gaps = gaps.rename(columns=DIFFERENCE_COLUMNS).reset_index()
    return sizes.merge(subgroup_metrics_table(data, metrics)).merge(gaps, "left", on=["backbone", "metric"])
