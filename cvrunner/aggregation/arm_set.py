"""Which arms a study has, as far as aggregation must know, and which models they give."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.core.model_ids import PAIR, SELECTED, ModelId


@dataclass(frozen=True)
class ArmSet:
    arms: Sequence[str]
    with_columns: Collection[str] = ()
    without_images: Collection[str] = ()
    select: bool = False  # whether each fold chooses its primary and secondary

    @property
    def candidates(self) -> list[str]:
        """These arms may be primary or secondary. The rules that use those two see images alone."""
        of_images = [name for name in self.arms if name not in self.with_columns]
        return of_images or [min(self.arms, key=lambda name: name in self.without_images)]

    @property
    def selects(self) -> bool:
        return self.select and len(self.candidates) > 1

    @property
    def primary(self) -> str:
        """The other arms are compared with this one."""
        return SELECTED[0] if self.selects else self.arms[0]

    def combines(self, arm: str) -> bool:
        """Returns whether the arm has both images and columns."""
        return arm in self.with_columns and arm not in self.without_images

    def models(self, rules: Sequence[Aggregator]) -> list[ModelId]:
        """Returns the (arm, method) of each model. An arm without images has nothing to aggregate, so only `mean`."""
        names = [*self.arms, *SELECTED] if self.selects else self.arms
        each = [(name, rule.name) for name in names for rule in rules if rule.traits.uses == "each"]
        several = len(self.candidates) > 1
        uses = ("pair", "primary") if several else ("primary",)
        joint = [(PAIR if several else self.candidates[0], rule.name) for rule in rules if rule.traits.uses in uses]
        return [(name, method) for name, method in each + joint if method == "mean" or name not in self.without_images]
