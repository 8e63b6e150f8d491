"""Rules that are learned from the out-of-fold patients: recalibration, and attention networks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cvrunner.aggregation.image_predictions import ImagePredictions
from cvrunner.aggregation.rules.interface import Aggregator, FittingData, Parameters, Traits
from cvrunner.targets.binary import Binary
from cvrunner.targets.calibration import recalibrated
from cvrunner.targets.classification import Classification


def _recalibration(name: str, traits: Traits, logits: Callable[[ImagePredictions], list[np.ndarray]]) -> Aggregator:
    """Returns a regression on each patient's means of these logits. Its `theta` has the replicates end to end."""

    def predictors(images: ImagePredictions) -> np.ndarray:
        return np.stack([images.index.mean(each) for each in logits(images)], axis=1)

    def fit(data: FittingData) -> Parameters:
        images, labels, weights = data.out_of_fold.images, data.out_of_fold.labels, data.out_of_fold.weights
        means = predictors(images).reshape(*weights.shape, -1, images.target.width)
        return {"theta": images.target.fit_recalibration(means, labels, weights).ravel()}

    def apply(images: ImagePredictions, parameters: Parameters) -> np.ndarray:
        means = predictors(images)
        _, count, width = means.shape
        theta = parameters["theta"].reshape(-1, width + count)
        return recalibrated(images.target, means.reshape(len(theta), -1, count, width), theta).reshape(-1, width)

    return Aggregator(name, traits, apply, fit, fits_replicates=True)


PLATT = replace(
    _recalibration("platt", Traits("penalised regression on the mean calibrated logit"), lambda images: [images.logit]),
    default_for=(Classification,),
    calibrates_patients=True,
)
STACK = _recalibration(
    "stack",
    Traits(
        "penalised regression on the primary and secondary arms' mean calibrated logits",
        uses="pair",
        must_beat_platt=True,
    ),
    lambda images: [images.logit, images.secondary_logit],
)


def _attention(name: str, description: str, anchored: bool) -> Aggregator:
    def network() -> Any:
        # It is imported on use, so that settings can be checked and runs opened without torch.
        from cvrunner.aggregation.rules.attention_networks import AnchoredAttention, StudyAttention

        return AnchoredAttention if anchored else StudyAttention

    return Aggregator(
        name,
        Traits(description, uses="primary", must_beat_platt=True),
        apply=lambda images, parameters: network().predict(images, parameters)[0],
        fit=lambda data: network().fit(data),
        attention=lambda images, parameters: network().predict(images, parameters)[1],
        suits=(Binary,),
        needs_several_images=True,
    )


ATTENTION = _attention(
    "attention",
    "attention network over each image's probability, entropy and other reliability features",
    anchored=False,
)
ATTENTION_ANCHORED = _attention(
    "attention_anchored",
    "logistic regression on an attention-weighted mean of the image logits, initialised as platt",
    anchored=True,
)
