"""What a way of training must offer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Generic, Literal, TypeVar

import numpy as np

from cvrunner.models.backbone import Backbone
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, Trained
from cvrunner.models.recipe import Recipe
from cvrunner.sources.bags.bag_store import BagStore
from cvrunner.sources.pixel_cache import PixelCache

# A learner that reads pixels gets their cache, and one that reads bags their store. One that reads features gets
# (rows, features): those of the frozen backbone, or each bag's mean.
Items = TypeVar("Items", PixelCache, np.ndarray, BagStore)


class Learner(ABC, Generic[Items]):
    name: ClassVar[str]  # in the config
    description: ClassVar[str]  # completes "The backbones were ..."
    reads: ClassVar[Literal["pixels", "features", "bags"]]
    uses: ClassVar[tuple[str, ...]] = ()  # the training keys that it reads, apart from the backbone's
    defaults: ClassVar[dict[str, object]] = {}  # its own, for keys that the user did not set
    searchable: ClassVar[tuple[str, ...]] = ()  # the keys of a `search` block that change its fits
    version: ClassVar[int] = 1  # raise it when a change alters logits

    @abstractmethod
    def fit(self, job: FitJob, items: Items, start: bytes | None, gpu: bool) -> Iterator[EpochEnd | FitResult]:
        """Yields at each epoch's end, if it has any, then the result. `start` is the weights that go with pixels."""

    @abstractmethod
    def predict(self, trained: Trained, items: Items, rows: np.ndarray, gpu: bool) -> np.ndarray:
        """(rows, width) logits"""

    def identity(self, recipe: Recipe, seed: int) -> object:
        """Its part of a fit's key: all that decides its result, apart from the backbone and the patients."""
        return self.name, self.version, recipe.for_key(), seed

    def epochs(self, recipe: Recipe) -> int:
        """The most that it trains; 0 if it does not train by epochs."""
        return 0

    def stops_early(self, recipe: Recipe) -> bool:
        """Whether it needs validation patients."""
        return False

    def weight_bytes(self, backbone: Backbone) -> int:
        """At most."""
        return int(4.1 * backbone.parameters)
