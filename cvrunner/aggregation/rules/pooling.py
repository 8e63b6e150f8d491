"""The formulas that pool a patient's images and take more than a line: votes, magnifications and extremes."""

import numpy as np

from cvrunner.aggregation.image_predictions import ImagePredictions
from cvrunner.aggregation.rules.interface import Parameters

MIN_MAGNIFICATION_WEIGHT = 0.1


def smoothed_votes(images: ImagePredictions, _: Parameters) -> np.ndarray:
    target = images.target.classification
    votes = images.index.sum(target.encode(target.decisions(images.p)))
    return (votes + 1 / len(target.classes)) / (images.index.sizes + 1)


# Means within each magnification, and then across them


def brier_terms(means: np.ndarray, encoded: np.ndarray) -> np.ndarray:
    """Returns each patient's part in `brier_skill`, from (..., patients, magnifications, width) mean probabilities.

    The last axis holds a count of 1, the squared error, and the encoded label and its square. They are all 0 where the
    patient has no image.
    """
    truth = np.broadcast_to(encoded[:, None], means.shape)
    errors = ((means - truth) ** 2).sum(axis=-1, keepdims=True)
    return np.where(np.isnan(errors), 0, np.concatenate([np.ones_like(errors), errors, truth, truth**2], axis=-1))


def brier_skill(totals: np.ndarray) -> np.ndarray:
    """Returns the (..., magnifications) weights, from a sum of `brier_terms` over patients.

    A weight is the skill in squared error against the mean label. It is at its floor where the labels are all alike.
    """
    means = totals[..., 1:] / np.maximum(totals[..., :1], 1)
    brier, (truth, squares) = means[..., 0], np.split(means[..., 1:], 2, axis=-1)
    reference = (squares - truth**2).sum(axis=-1)
    return np.fmax(1 - brier / np.where(reference > 0, reference, np.nan), MIN_MAGNIFICATION_WEIGHT)


def across_magnifications(
    images: ImagePredictions, weights: np.ndarray, image_weights: np.ndarray | None = None
) -> np.ndarray:
    """Returns the weighted mean over the magnifications that each patient has."""
    means, weights = images.index.mean_by_magnification(images.p, image_weights), weights[..., None]
    return np.nansum(means * weights, axis=1) / np.sum(~np.isnan(means) * weights, axis=1)


# Extremes, for a disease that shows in one image of many. The classes must have an order.


def mean_of_top(images: ImagePredictions, k: int) -> np.ndarray:
    """Averages the k images with the highest risk, expected grade or predicted value."""
    index, target = images.index, images.target
    grade = target.expected_values(images.p)
    order, sizes = np.lexsort((-grade, index.patient)), index.sizes[:, 0]
    rank = np.empty(len(order), int)
    rank[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return index.mean(images.p, (rank < k)[:, None].astype(float))


def noisy_or(images: ImagePredictions, _: Parameters) -> np.ndarray:
    """A patient is at most of a grade when each of the images is."""
    at_most = images.target.classification.of_each_class(images.p).cumsum(axis=1).clip(np.finfo(float).tiny, 1)
    return np.diff(np.exp(images.index.sum(np.log(at_most))), prepend=0)[:, -images.target.width :]
