"""Rules that fit a shrunk logistic regression on each patient's mean logits."""

from collections.abc import Callable

import numpy as np

from cvrunner.aggregation.batched_calibration import fit_logistics
from cvrunner.aggregation.image_predictions import Fitting, ImagePredictions, Parameters
from cvrunner.aggregation.rules.interface import Aggregator, Traits
from cvrunner.targets.calibration import apply_logistic, fit_logistic


def _regression(name: str, traits: Traits, predictors: Callable[[ImagePredictions], np.ndarray]) -> Aggregator:
    def fit(fitting: Fitting) -> Parameters:
        e, labels = fitting.out_of_fold.evidence, fitting.out_of_fold.labels
        return {"theta": fit_logistic(predictors(e), labels, e.target)}

    def apply(e: ImagePredictions, fitted: Parameters) -> np.ndarray:
        return apply_logistic(predictors(e), fitted["theta"], e.target)

    def refit(e: ImagePredictions, labels: np.ndarray, kept: np.ndarray) -> Parameters:
        return {"theta": fit_logistics(predictors(e), labels, kept, e.target)}

    return Aggregator(name, traits, apply, fit, refit=refit)


PLATT = _regression("platt", Traits("logistic regression on the mean logit"), lambda e: e.index.mean(e.logit))

STACK = _regression(
    "stack",
    Traits("logistic regression on both backbones' mean logits", uses="pair", must_beat_platt=True),
    lambda e: e.index.mean(np.hstack([e.logit, e.secondary_logit])),
)
