"""Updates a locked model's intercept, or its intercept and slope, and cross-validates that within the new cohort."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.evaluation.predictions import MODEL_COLUMNS, Predictions
from cvrunner.targets.calibration import recalibrated
from cvrunner.targets.interface import Target

LOCKED = "none"
DIFFERENCE = {"difference": "difference", "low": "difference_low", "high": "difference_high", "p": "p"}


def fit_intercept(target: Target, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the (width,) intercepts under which the mean prediction is the observed one, followed by a slope of 1."""
    observed = target.encode(labels).mean(axis=0)
    fitted = least_squares(
        lambda shift: target.probabilities(logits + shift).mean(axis=0) - observed, np.zeros(target.width), method="lm"
    )
    return np.append(target.centred(fitted.x), 1)


def fit_intercept_and_slope(target: Target, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return target.fit_recalibration(logits[None, :, None], labels, np.ones((1, len(labels))))[0]


UPDATES: dict[str, Callable[[Target, np.ndarray, np.ndarray], np.ndarray]] = {
    "intercept": fit_intercept,
    "intercept and slope": fit_intercept_and_slope,
}


def updated_probabilities(data: Predictions, model: ModelId, folds: np.ndarray) -> dict[str, np.ndarray]:
    """Returns each update's (repeats, patients, width) probabilities, each fitted without the patient's own fold."""
    target, logits = data.target, data.target.logits(data.values(model)[0])
    updated = {name: np.empty((*folds.shape, target.width)) for name in UPDATES}
    for repeat, held_out in ((repeat, own == fold) for repeat, own in enumerate(folds) for fold in np.unique(own)):
        for name, fit in UPDATES.items():
            theta = fit(target, logits[~held_out], data.labels[~held_out])
            updated[name][repeat, held_out] = recalibrated(target, logits[None, held_out, None], theta[None])[0]
    return updated


def updating_table(data: Predictions, model: ModelId, folds: np.ndarray, metric: str) -> pd.DataFrame:
    """Returns a row for the locked model and for each update, from (repeats, patients) folds of the cohort.

    The intercepts and the slope are those of the whole cohort. The metric, a proper score, is cross-validated, and its
    difference is from the locked model's.
    """
    target, locked, arm = data.target, data.values(model), model[0]
    values = {LOCKED: locked.repeat(len(folds), axis=0)} | updated_probabilities(data, model, folds)
    probabilities = {(arm, name): target.squeeze(each) for name, each in values.items()}
    updated = replace(data, folds=folds, probabilities=probabilities, decided={}, thresholds={}, intervals={})
    scores = metrics_table(updated, 2, 0, [metric]).set_index("method")[["metric", "estimate", "low", "high"]]
    scores.loc[LOCKED] = metrics_table(data, 2, 0, [metric]).set_index(["backbone", "method"]).loc[model]
    pairs = [((arm, name), (arm, LOCKED)) for name in UPDATES]
    compared = comparisons_table(updated, pairs, metrics=[metric], primary_metric=metric).set_index("method")

    thetas = [fit(target, target.logits(locked[0]), data.labels) for fit in UPDATES.values()]
    fitted = np.array([np.append(np.zeros(target.width), 1), *thetas])
    table = pd.DataFrame(target.columns("intercept", fitted[:, :-1]) | {"slope": fitted[:, -1]}, list(values))
    table = table.join(scores).join(compared[list(DIFFERENCE)].rename(columns=DIFFERENCE))
    index = pd.MultiIndex.from_product([[arm], [model[1]], table.index], names=[*MODEL_COLUMNS, "update"])
    return table.set_axis(index).reset_index()
