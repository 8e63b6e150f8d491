"""Rules that fit a shrunk logistic regression on each patient's mean logits."""

from collections.abc import Callable

import numpy as np

from cvrunner.aggregation.calibration import fit_logistic
from cvrunner.aggregation.evidence import Evidence, Fitting, Parameters
from cvrunner.aggregation.rules.interface import Rule, Traits


def _regression(name: str, traits: Traits, predictors: Callable[[Evidence], np.ndarray]) -> Rule:
    def fit(fitting: Fitting) -> Parameters:
        return {"theta": fit_logistic(predictors(fitting.out_of_fold.evidence), fitting.out_of_fold.labels)}

    def apply(e: Evidence, fitted: Parameters) -> np.ndarray:
        return e.outcome.probabilities((fitted["theta"][0] + predictors(e) @ fitted["theta"][1:])[:, None])

    return Rule(name, traits, apply, fit)


PLATT = _regression("platt", Traits("logistic regression on the mean logit"), lambda e: e.bags.mean(e.logit))

STACK = _regression(
    "stack",
    Traits("logistic regression on both backbones' mean logits", uses="pair", must_beat_platt=True),
    lambda e: e.bags.mean(np.hstack([e.logit, e.secondary_logit])),
)
