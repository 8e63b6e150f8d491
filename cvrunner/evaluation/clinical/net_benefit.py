"""Vickers and Elkin's decision curve."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.aligned import Predictions
from cvrunner.evaluation.clinical.estimate import mean_by_group
from cvrunner.evaluation.clinical.questions import each_decision

THRESHOLDS = np.arange(1, 100) / 100
COLUMNS = ["backbone", "method", "class", "threshold", "net_benefit", "low", "high", "treat_all"]


def decision_curve_table(data: Predictions, series: Iterable[ModelId]) -> pd.DataFrame:
    """To act at a probability of t is to say that a false positive costs t / (1 − t) of a true positive."""
    rows = []
    for own in series:
        for question in each_decision(data.target):
            truth, p = question.answers(data.labels), question.probabilities(data, own)
            for threshold in THRESHOLDS:
                worth = np.where(truth, 1, -threshold / (1 - threshold))
                benefit = mean_by_group(worth * (p >= threshold).mean(axis=0), data.groups)
                rows.append((*own, question.name, threshold, *benefit[:3], worth.mean()))
    return pd.DataFrame(rows, columns=COLUMNS)
