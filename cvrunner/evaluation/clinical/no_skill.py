"""The scores of a model that knows only how common each class is."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cvrunner.evaluation.aligned import Predictions
from cvrunner.evaluation.clinical.estimate import ESTIMATE_COLUMNS, Estimate, mean_by_group, proportion

CONSTANT = ("", "no skill")


def no_skill_table(data: Predictions) -> pd.DataFrame:
    """It gives every patient the classes' shares among the scored patients, which no other constant can beat."""
    target, everyone = data.target, np.ones(len(data.labels), bool)
    shares = np.bincount(data.labels, minlength=len(target.classes)) / len(data.labels)
    each = shares[1] if target.is_binary else shares
    constant = replace(data, probabilities={CONSTANT: np.full((*data.folds.shape, *each.shape), each)})
    measures = {}
    for metric in ("brier", "nll", "rps") if target.kind == "ordinal" else ("brier", "nll"):
        score = mean_by_group(constant.per_patient(metric, CONSTANT)[0], data.groups)
        measures[metric] = score._replace(low=np.maximum(score.low, 0))
    measures["accuracy"] = proportion(data.labels == shares.argmax(), everyone, data.groups, "")
    measures["balanced_accuracy"] = Estimate(1 / np.count_nonzero(shares))
    measures["auroc"] = Estimate(0.5)
    if target.is_binary:
        measures["auprc"] = proportion(data.labels == 1, everyone, data.groups, "")
    if target.kind == "ordinal":
        measures["quadratic_kappa"] = Estimate(0.0)
    return pd.DataFrame([(metric, *measure) for metric, measure in measures.items()], columns=ESTIMATE_COLUMNS)
