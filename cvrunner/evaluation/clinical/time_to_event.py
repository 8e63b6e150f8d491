"""The clinical tables of a time to an event: risk groups with their test, calibration and net benefit."""

from collections.abc import Iterable
from typing import cast

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.clinical.curves import DECISION_COLUMNS, DECISION_THRESHOLDS, bins_of_equal_size
from cvrunner.evaluation.inference import StandardError, Z, mean_by_group
from cvrunner.evaluation.predictions import MODEL_COLUMNS, Predictions
from cvrunner.targets.cox import FollowUp, Hazards
from cvrunner.targets.metrics import overlap_factor
from cvrunner.targets.survival import RISK_GROUPS, Survival

GROUP_COLUMNS = ["risk_group", "patients", "events", "predicted", "observed", "low", "high", "p_trend"]


def survival_curve(labels: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """Returns the Kaplan-Meier curve from time 0, with a 95 % interval from Greenwood's variance on the log-log scale.

    Where a group has several patients, the variance is that of as many patients as there are groups.
    """
    follow_up = FollowUp.of(labels)
    times, rows = np.unique(follow_up.times, return_index=True)
    survival = np.append(1, follow_up.survival[rows])
    variance = np.append(0, follow_up.log_survival_variance[rows]) * len(labels) / len(np.unique(groups))
    with np.errstate(divide="ignore", invalid="ignore"):
        power = np.exp(Z * np.sqrt(variance) / -np.log(survival))
    ends = {"low": survival**power, "high": survival ** (1 / power)}
    has_interval = (survival > 0) & (survival < 1)
    curve = {"time": np.append(0, times), "survival": survival}
    return pd.DataFrame(curve | {end: np.where(has_interval, values, np.nan) for end, values in ends.items()})


def observed_risk(target: Survival, labels: np.ndarray, groups: np.ndarray) -> tuple[float, float, float]:
    """Returns the Kaplan-Meier risk at the horizon and its interval, or NaN if the curve ends before it."""
    curve = survival_curve(labels, groups)
    last = curve[curve["time"] <= target.horizon].iloc[-1]
    if curve["time"].max() < target.horizon and last["survival"] > 0:
        return np.nan, np.nan, np.nan
    return 1 - last["survival"], 1 - last["high"], 1 - last["low"]


def risk_groups_table(data: Predictions, models: Iterable[ModelId]) -> pd.DataFrame:
    """Describes each model's risk groups in the first repeat, in which every patient is in exactly one."""
    target, rows = cast(Survival, data.target), []
    for model in models:
        risk_group, p = data.decisions(model)[0], trend_test(data, model)
        for number in np.unique(risk_group):
            among = risk_group == number
            labels, predicted = data.labels[among], data.probabilities[model][0, among].mean()
            observed = observed_risk(target, labels, data.groups[among])
            rows.append((*model, RISK_GROUPS[number], len(labels), np.sum(labels >= 0), predicted, *observed, p))
    return pd.DataFrame(rows, columns=[*MODEL_COLUMNS, *GROUP_COLUMNS])


def trend_test(data: Predictions, model: ModelId) -> float:
    """Returns the two-sided p of a log-rank test for a trend over the risk groups of the first repeat.

    A plain test would compare groups that different models made, and take the folds to be independent. This one is
    stratified by fold, counts groups of patients, and allows for each fold having trained the other folds' models.
    """
    risk_group, residuals = data.decisions(model)[0].astype(float), np.zeros(len(data.labels))
    folds = [rows for repeat, rows in data.fold_rows if repeat == 0]
    for rows in folds:
        alike = Hazards(FollowUp.of(data.labels[rows]), np.zeros(len(rows)), np.ones(len(rows)))
        residuals[rows] = alike.score_residuals(risk_group[rows])
    variance = overlap_factor(len(folds)) * np.sum(np.bincount(data.groups, residuals) ** 2)
    return StandardError(np.sqrt(variance), np.inf).p(residuals.sum()) if variance > 1e-12 else np.nan


def calibration_at_horizon(data: Predictions, model: ModelId, bins: int) -> pd.DataFrame:
    """Returns the rows of `calibration_points` for bins of equal size. A bin's values are means over the repeats."""
    target, rows = cast(Survival, data.target), []
    for risks in data.probabilities[model]:
        index = bins_of_equal_size(risks, bins)
        for number in np.unique(index):
            among = index == number
            observed = observed_risk(target, data.labels[among], data.groups[among])
            rows.append((number, risks[among].mean(), among.mean(), *observed))
    points = pd.DataFrame(rows, columns=["bin", "stated", "share", "observed", "low", "high"])
    return points.groupby("bin").mean().dropna(subset="observed")


def decision_curve_table(data: Predictions, models: Iterable[ModelId]) -> pd.DataFrame:
    """Returns the net benefit at the horizon, from the Kaplan-Meier risk of the patients above each threshold."""
    target, rows = cast(Survival, data.target), []
    if target.metric("brier").why_undefined(data.labels, np.empty(0)):
        return pd.DataFrame(columns=DECISION_COLUMNS)
    everyone = target.encode(data.labels).mean()
    for model in models:
        for threshold in DECISION_THRESHOLDS:
            utility = np.zeros(data.folds.shape)
            for terms, above in zip(utility, data.probabilities[model] >= threshold, strict=True):
                if above.any():
                    risks = target.until_horizon(data.labels[above]).risk_pseudo_values()
                    terms[above] = (risks - threshold) / (1 - threshold)
            benefit = mean_by_group(utility.mean(axis=0), data.groups)
            rows.append((*model, "event", threshold, *benefit[:3], (everyone - threshold) / (1 - threshold)))
    return pd.DataFrame(rows, columns=DECISION_COLUMNS)
