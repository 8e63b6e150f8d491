"""What a way of turning a patient's images into one probability must offer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cvrunner.aggregation.image_predictions import Fitting, ImagePredictions, Parameters
from cvrunner.targets.interface import Target

EVERY_TARGET: tuple[type[Target], ...] = (Target,)


@dataclass(frozen=True)
class Traits:
    """All that is known of a rule apart from its code. run.json stores it, and the statistics follow it."""

    description: str
    version: int = 1  # part of each fold's name: raise it when a change alters probabilities
    # `each` arm alone; the `pair` of primary and secondary; or the `primary`, with the secondary if there is one
    uses: Literal["each", "pair", "primary"] = "each"
    must_beat_platt: bool = False
    # Its gap to `mean` grows and shrinks with the fitted temperature, which the paired tests must allow for.
    follows_temperature: bool = False
    is_users: bool = False

    @property
    def moves_with_its_fit(self) -> bool:
        """Whether the luck of one arm's training moves it as it moves `mean`, and so cancels between the two."""
        return self.uses == "each" and not self.follows_temperature


def _fits_nothing(fitting: Fitting) -> Parameters:
    return {}


@dataclass(frozen=True)
class Aggregator:
    """A fold's task carries its rules to the worker, which looks none up by name."""

    name: str
    traits: Traits
    apply: Callable[[ImagePredictions, Parameters], np.ndarray]  # (patients, width) probabilities
    fit: Callable[[Fitting], Parameters] = _fits_nothing
    attends: Callable[[ImagePredictions, Parameters], np.ndarray] | None = (
        None  # each image's share of its patient's score
    )
    suits: tuple[type[Target], ...] = EVERY_TARGET  # for which it has a meaning
    usual_for: tuple[type[Target], ...] = EVERY_TARGET  # for which it runs when `methods` is not set
    module: str | None = None  # of a user's rule, which a worker may not be able to import
    # `fit` for many replicates at once, from their evidence side by side, one set of labels, and a (replicates,
    # patients) mask of those who count. A rule that has `fit` without it takes no part in the jackknives.
    refit: Callable[[ImagePredictions, np.ndarray, np.ndarray], Parameters] | None = None

    @property
    def can_be_refitted(self) -> bool:
        return self.fit is _fits_nothing or self.refit is not None
