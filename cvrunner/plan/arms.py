"""The arms of a study: the things that it compares on one set of folds."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

from cvrunner.config.config import Config
from cvrunner.config.training import Search, Training
from cvrunner.models.backbone import BackboneChoice
from cvrunner.models.learners.interface import Learner
from cvrunner.models.recipe import Recipe

PixelShape = tuple[int, float]  # the side of the network's input, and the least area of a crop


@dataclass(frozen=True)
class Arm:
    """An encoder's network or a folder of bags, a learner on top of it, and the settings that it trains with."""

    name: str  # in the `backbone` column of the tables
    backbone: BackboneChoice | None  # None where its features come from files
    learner: Learner
    settings: Config

    @cached_property
    def recipe(self) -> Recipe:
        values: dict[str, Any] = {field.name: getattr(self.settings, field.name) for field in fields(Recipe)}
        values |= self.settings.augmentation(self.settings.augmentation_strength)
        return Recipe(**values)

    @property
    def search(self) -> Search | None:
        return self.settings.search

    def searched(self, values: dict[str, float] | None) -> Self:
        """With a trial's or a winner's values."""
        return replace(self, settings=self.settings.model_copy(update=values))

    @property
    def is_frozen(self) -> bool:
        """Whether its fits see one vector a row: an image's embedding, or a bag's mean."""
        return self.learner.reads == "features"

    @property
    def is_fine_tuned(self) -> bool:
        return self.learner.reads == "pixels"

    @property
    def has_bags(self) -> bool:
        return not self.backbone

    @property
    def pixel_shape(self) -> PixelShape:
        return pixel_shape(self.settings, self.is_frozen)

    @property
    def stops_early(self) -> bool:
        return self.learner.stops_early(self.recipe)

    @property
    def epochs(self) -> int:
        """The most that a fit trains; 0 for a learner without epochs."""
        return self.learner.epochs(self.recipe)

    @property
    def least_epochs(self) -> int:
        return min(self.epochs, self.recipe.stop_patience + 1) if self.stops_early else self.epochs


def pixel_shape(settings: Training, is_frozen: bool) -> PixelShape:
    """The pixel cache keeps only what the smallest crop of any fit or trial can reach."""
    if is_frozen:
        return settings.image_size, 1
    _, strengths = (settings.search.space if settings.search else {}).get("augmentation_strength", ("", []))
    return settings.image_size, settings.augmentation(max(strengths or [settings.augmentation_strength]))[
        "min_crop_area"
    ]
