"""Rules for a disease that shows in one image of many. Their classes must have an order."""

from dataclasses import replace

import numpy as np

from cvrunner.aggregation.image_predictions import ImagePredictions
from cvrunner.aggregation.rules.interface import Aggregator, Traits
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target
from cvrunner.targets.ordinal import Ordinal

ORDERED: tuple[type[Target], ...] = (Binary, Ordinal)
USUAL_K = 3


def _mean_of_top(e: ImagePredictions, k: int) -> np.ndarray:
    """Of the k images with the highest expected grade. Of two classes, that is the probability."""
    grade = e.target.of_each_class(e.p) @ np.arange(len(e.target.classes))
    order, sizes = np.lexsort((-grade, e.index.patient)), e.index.sizes[:, 0]
    rank = np.empty(len(order), int)
    rank[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return e.index.mean(e.p, (rank < k)[:, None].astype(float))


def _highest_of_independent(e: ImagePredictions) -> np.ndarray:
    """A patient is at most of a grade when each of the images is."""
    at_most = e.target.of_each_class(e.p).cumsum(axis=1).clip(np.finfo(float).tiny, 1)
    return np.diff(np.exp(e.index.sum(np.log(at_most))), prepend=0)[:, -e.target.width :]


def top_k(k: int) -> Aggregator:
    """A fold stores its k, as if it had been fitted."""
    return replace(
        MAX,
        name="top_k",
        traits=Traits(f"mean of the {k} highest images", follows_temperature=True),
        apply=lambda e, fitted: _mean_of_top(e, fitted["k"][0]),
        fit=lambda _: {"k": np.array([k])},
        refit=lambda *_: {"k": np.array([k])},
    )


MAX = Aggregator(
    "max",
    Traits("the highest image", follows_temperature=True),
    lambda e, _: _mean_of_top(e, 1),
    suits=ORDERED,
    usual_for=(Ordinal,),
)

TOP_K = top_k(USUAL_K)

NOISY_OR = Aggregator(
    "noisy_or",
    Traits("the chance that any image shows it, were the images independent", follows_temperature=True),
    lambda e, _: _highest_of_independent(e),
    suits=ORDERED,
    usual_for=(),
)
