"""The arms of a study: the things that it compares on one set of folds."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

from cvrunner.core.errors import InputError
from cvrunner.models.backbone import BackboneChoice
from cvrunner.models.learners import learner_named
from cvrunner.models.learners.interface import Learner
from cvrunner.models.networks import choose_backbone
from cvrunner.models.recipe import Recipe
from cvrunner.plan.config import Config
from cvrunner.plan.training import Search


@dataclass(frozen=True)
class Arm:
    """An encoder's network, a learner on top of it, and the settings that it trains with."""

    name: str  # in the `backbone` column of the tables
    backbone: BackboneChoice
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
        """Whether each image is embedded once, and the fits see only those features."""
        return self.learner.reads == "features"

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


def least_crop_area(settings: Config, learner: Learner) -> float:
    """Of any fit or trial. The pixel cache keeps only what such a crop can reach."""
    if learner.reads == "features":
        return 1
    _, strengths = (settings.search.space if settings.search else {}).get("augmentation_strength", ("", []))
    return settings.augmentation(max(strengths or [settings.augmentation_strength]))["min_crop_area"]


def arms_of(config: Config) -> list[Arm]:
    """One for each of `backbones`. Downloads nothing."""
    learner = learner_named(config.learner_name)
    if unused := [name for name in (config.search.space if config.search else ()) if name not in learner.searchable]:
        chosen = f"learner: {learner.name}" if config.learner else f"frozen: {str(config.frozen).lower()}"
        raise InputError(f"search.{unused[0]} changes nothing with `{chosen}`.")
    arms = [Arm(backbone.name, backbone, learner, config) for backbone in map(choose_backbone, config.backbones)]
    if len({arm.name for arm in arms}) < len(arms):
        raise InputError(f"Two backbones have the same name: {', '.join(arm.name for arm in arms)}.")
    return arms
