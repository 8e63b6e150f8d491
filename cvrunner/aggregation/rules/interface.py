"""What a way of turning a patient's images into one probability must offer, and what it may be fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cvrunner.aggregation.image_predictions import ImagePredictions
from cvrunner.targets.interface import Target

Parameters = dict[str, np.ndarray]
EVERY_TARGET: tuple[type[Target], ...] = (Target,)


@dataclass(frozen=True)
class LabelledPredictions:
    images: ImagePredictions  # of every replicate, end to end
    labels: np.ndarray  # (patients,)
    weights: np.ndarray  # (replicates, patients)


@dataclass(frozen=True)
class FittingData:
    """A rule may be fitted on this, which never holds a held-out patient."""

    out_of_fold: LabelledPredictions
    # It returns a training set and a validation set, for a rule that stops early.
    split: Callable[[], Sequence[LabelledPredictions]]
    seed: int


@dataclass(frozen=True)
class Traits:
    """This is all that is known of a rule apart from its code. run.json stores it."""

    description: str  # for the methods text, so it must hold for every target that the rule suits
    version: int = 1  # part of each fold's key: raise it when a change alters probabilities
    # `each` arm alone; the `pair` of primary and secondary; or the `primary`, with the secondary if there is one
    uses: Literal["each", "pair", "primary"] = "each"
    must_beat_platt: bool = False
    is_users: bool = False


def _fits_nothing(data: FittingData) -> Parameters:
    return {}


@dataclass(frozen=True)
class Aggregator:
    """This is a rule as a fold runs it. A fold's task carries its rules to the worker, which looks none up by name."""

    name: str
    traits: Traits
    apply: Callable[[ImagePredictions, Parameters], np.ndarray]  # returns (patients, width) probabilities
    fit: Callable[[FittingData], Parameters] = _fits_nothing
    # Whether `fit` honours every row of its weights. A rule that learns without this takes no part in the jackknife.
    fits_replicates: bool = False
    # It returns each image's share of its patient's score.
    attention: Callable[[ImagePredictions, Parameters], np.ndarray] | None = None
    suits: tuple[type[Target], ...] = EVERY_TARGET  # for which it has a meaning
    default_for: tuple[type[Target], ...] = EVERY_TARGET  # for which it runs when `methods` is not set
    calibrates_patients: bool = False  # the last such rule of a study is its primary method, by default
    needs_several_images: bool = False  # whether it has no meaning where every patient has one
    module: str | None = None  # of a user's rule, which a worker may not be able to import

    @property
    def can_be_refitted(self) -> bool:
        return self.fit is _fits_nothing or self.fits_replicates
