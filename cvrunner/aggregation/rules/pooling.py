"""Rules that pool a patient's images by a fixed formula: means, means over magnifications, and extremes."""

from dataclasses import replace

import numpy as np

from cvrunner.aggregation.image_predictions import ImagePredictions
from cvrunner.aggregation.rules.interface import Aggregator, Parameters, Traits
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target
from cvrunner.targets.ordinal import Ordinal

MIN_MAGNIFICATION_WEIGHT = 0.1
ORDERED: tuple[type[Target], ...] = (Binary, Ordinal)
DEFAULT_K = 3

# Means


def _smoothed_votes(images: ImagePredictions, _: Parameters) -> np.ndarray:
    target = images.target
    votes = images.index.sum(target.encode(target.decisions(images.p)))
    return (votes + 1 / len(target.classes)) / (images.index.sizes + 1)


MEAN = Aggregator(
    "mean", Traits("mean of the calibrated image probabilities"), lambda images, _: images.index.mean(images.p)
)
VOTE = Aggregator(
    "vote", Traits("share of the images' votes, with one more vote split equally among the classes"), _smoothed_votes
)
CONFIDENCE = Aggregator(
    "confidence",
    Traits("mean weighted by each image's highest class probability"),
    lambda images, _: images.index.mean(images.p, images.confidence),
)
ENTROPY = Aggregator(
    "entropy",
    Traits("mean weighted by one minus each image's normalised entropy"),
    lambda images, _: images.index.mean(images.p, images.certainty),
)
MEAN_UNCALIBRATED = Aggregator(
    "mean_uncalibrated",
    Traits("mean of the uncalibrated image probabilities", follows_temperature=True),
    lambda images, _: images.index.mean(images.target.probabilities(images.uncalibrated_logit)),
)
MEAN_LOGIT = Aggregator(
    "mean_logit",
    Traits("probability of the mean calibrated logit", follows_temperature=True),
    lambda images, _: images.target.probabilities(images.index.mean(images.logit)),
)
PAIR_MEAN = Aggregator(
    "pair_mean",
    Traits("mean of the primary and secondary arms' mean probabilities", uses="pair"),
    lambda images, _: images.index.mean(images.p + images.secondary_p) / 2,
)

# Means within each magnification, and then across them


def brier_terms(means: np.ndarray, encoded: np.ndarray) -> np.ndarray:
    """Returns each patient's part in `brier_skill`, from (..., patients, magnifications, width) mean probabilities.

    The last axis holds a count of 1, the squared error and the encoded label, or zeros where the patient has no image.
    """
    truth = np.broadcast_to(encoded[:, None], means.shape)
    errors = ((means - truth) ** 2).sum(axis=-1, keepdims=True)
    return np.where(np.isnan(errors), 0, np.concatenate([np.ones_like(errors), errors, truth], axis=-1))


def brier_skill(totals: np.ndarray) -> np.ndarray:
    """Returns the (..., magnifications) weights, from a sum of `brier_terms` over patients.

    A weight is the Brier skill score against the prevalence. It is at its floor where fewer than two classes were seen.
    """
    means = totals[..., 1:] / np.maximum(totals[..., :1], 1)
    brier, prevalence = means[..., 0], means[..., 1:]
    reference = (prevalence * (1 - prevalence)).sum(axis=-1)
    return np.fmax(1 - brier / np.where(reference > 0, reference, np.nan), MIN_MAGNIFICATION_WEIGHT)


def _across_magnifications(
    images: ImagePredictions, weights: np.ndarray, image_weights: np.ndarray | None = None
) -> np.ndarray:
    """Returns the weighted mean over the magnifications that each patient has."""
    means, weights = images.index.mean_by_magnification(images.p, image_weights), weights[..., None]
    return np.nansum(means * weights, axis=1) / np.sum(~np.isnan(means) * weights, axis=1)


MAGNIFICATION_EQUAL = Aggregator(
    "magnification_equal",
    Traits("mean over magnifications of each one's mean"),
    lambda images, _: _across_magnifications(images, np.ones(images.index.magnifications)),
)
MAGNIFICATION_RELIABILITY = Aggregator(
    "magnification_reliability",
    Traits(f"magnification means weighted by their Brier skill, floored at {MIN_MAGNIFICATION_WEIGHT}"),
    lambda images, _: _across_magnifications(images, images.magnification_weights),
)
HIERARCHICAL = Aggregator(
    "hierarchical",
    Traits(
        "mean weighted by one minus the normalised entropy within each magnification, and by Brier skill, floored at "
        f"{MIN_MAGNIFICATION_WEIGHT}, across them"
    ),
    lambda images, _: _across_magnifications(images, images.magnification_weights, images.certainty),
)

# Extremes, for a disease that shows in one image of many. The classes must have an order.


def _mean_of_top(images: ImagePredictions, k: int) -> np.ndarray:
    """Averages the k images with the highest expected grade. Of two classes, that grade is the probability."""
    index, target = images.index, images.target
    grade = target.of_each_class(images.p) @ np.arange(len(target.classes))
    order, sizes = np.lexsort((-grade, index.patient)), index.sizes[:, 0]
    rank = np.empty(len(order), int)
    rank[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return index.mean(images.p, (rank < k)[:, None].astype(float))


def _noisy_or(images: ImagePredictions, _: Parameters) -> np.ndarray:
    """A patient is at most of a grade when each of the images is."""
    at_most = images.target.of_each_class(images.p).cumsum(axis=1).clip(np.finfo(float).tiny, 1)
    return np.diff(np.exp(images.index.sum(np.log(at_most))), prepend=0)[:, -images.target.width :]


def top_k(k: int) -> Aggregator:
    """Returns the rule for this k, which a fold stores as if it had been fitted."""
    description = f"mean of up to {k} image probabilities, those of the highest risk or expected grade"
    return replace(
        MAX,
        name="top_k",
        traits=Traits(description, follows_temperature=True),
        apply=lambda images, parameters: _mean_of_top(images, parameters["k"][0]),
        fit=lambda _: {"k": np.array([k])},
        fits_replicates=True,
    )


MAX = Aggregator(
    "max",
    Traits("prediction for the image of the highest risk or expected grade", follows_temperature=True),
    lambda images, _: _mean_of_top(images, 1),
    suits=ORDERED,
    default_for=(Ordinal,),
)
TOP_K = top_k(DEFAULT_K)
NOISY_OR = Aggregator(
    "noisy_or",
    Traits("probability of the highest class that any image shows, were they independent", follows_temperature=True),
    _noisy_or,
    suits=ORDERED,
    default_for=(),
)
