"""The rule that calibrates a patient's mean logit, which is the primary method by default.

A mean of several images is surer than one image, so its logit needs a slope above 1. `platt` shrinks that slope towards
1, and stays underconfident where each image says little. This rule shrinks it towards what the averaging predicts.
"""

import numpy as np

from cvrunner.aggregation.image_predictions import ImagePredictions
from cvrunner.aggregation.rules.interface import Aggregator, FittingData, LabelledPredictions, Parameters, Traits
from cvrunner.targets.calibration import recalibrated
from cvrunner.targets.interface import Target


def _mean_logits(images: ImagePredictions, replicates: int) -> np.ndarray:
    return images.index.mean(images.logit).reshape(replicates, -1, images.target.width)


def _centre_and_gain(data: LabelledPredictions) -> tuple[np.ndarray, np.ndarray]:
    """Returns each replicate's midpoint of the classes, and how many times less a mean varies than one image does.

    Were the logits normal within each class, the calibrated mean would lie that many times as far from the midpoint.
    Without classes, all patients count as one.
    """
    images, weights, target = data.images, data.weights, data.images.target
    means, strata = _mean_logits(images, len(weights)), target.loss_strata(data.labels)
    members = weights[..., None] * np.eye(strata.max() + 1)[strata]
    counts = members.sum(axis=1)[..., None]
    of_classes = members.mT @ means / np.maximum(counts, 1e-12)

    def squared(deviations: np.ndarray) -> np.ndarray:
        return np.sum(target.centred(deviations) ** 2, axis=-1, keepdims=True)

    of_images = images.index.mean(squared(images.logit - means.reshape(-1, target.width)[images.index.patient]))
    within, between = (
        np.sum(weights * each.reshape(weights.shape), axis=1)
        for each in (of_images, squared(means - of_classes[:, strata]))
    )
    # Even independent images gain no more than their number.
    most = np.max(images.index.sizes.reshape(weights.shape) * (weights > 0), axis=1)
    gain = np.minimum(1 + within / np.maximum(between, 1e-12), most)
    return of_classes.sum(axis=1) / (counts > 0).sum(axis=1), gain


def _predictors(target: Target, means: np.ndarray, centre: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Returns (replicates, patients, terms, width) logits. The fit shrinks towards the mean of its predictors."""
    terms = target.recalibration_terms(centre[:, None] + gain[:, None, None] * (means - centre[:, None]))
    return len(terms) * np.stack(terms, axis=2)


def _fit(data: FittingData) -> Parameters:
    known, target = data.out_of_fold, data.out_of_fold.images.target
    centre, gain = _centre_and_gain(known)
    predictors = _predictors(target, _mean_logits(known.images, len(gain)), centre, gain)
    return {"centre": centre, "gain": gain, "theta": target.fit_recalibration(predictors, known.labels, known.weights)}


def _apply(images: ImagePredictions, parameters: Parameters) -> np.ndarray:
    target, gain = images.target, parameters["gain"]
    predictors = _predictors(target, _mean_logits(images, len(gain)), parameters["centre"], gain)
    return recalibrated(target, predictors, parameters["theta"]).reshape(-1, target.width)


RECALIBRATED = Aggregator(
    "recalibrated",
    Traits("penalised recalibration of the mean logit"),
    _apply,
    _fit,
    fits_replicates=True,
    default_for=(),  # the general defaults add it as the primary method, and the study's recipe lacks it
    calibrates_patients=True,
)
