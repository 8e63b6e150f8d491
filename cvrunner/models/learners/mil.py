"""Multiple-instance learning: gated attention over each bag of features."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from cvrunner.models.backbone import Backbone
from cvrunner.models.bag_feed import BagFeed
from cvrunner.models.bag_trainer import BagTrainer
from cvrunner.models.device import accelerated
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, Trained, require_finite
from cvrunner.models.gated_attention import GatedAttention
from cvrunner.models.learners.by_epochs import ByEpochs, train_by_epochs
from cvrunner.models.recipe import Recipe
from cvrunner.sources.bags.bag_store import BagStore


class Mil(ByEpochs[BagStore]):
    name = "mil"
    description = "pooled by gated attention"
    reads = "bags"
    searchable = ("learning_rate", "weight_decay")
    # A fixed schedule scores no whole bag until its end, and leaves the validation patients to the calibration.
    defaults: ClassVar[dict[str, object]] = {"epochs": 30, "batch_size": 8, "learning_rate": 2e-3, "schedule": "cosine"}
    uses = (
        *("epochs", "batch_size", "learning_rate", "weight_decay"),
        *("schedule", "plateau_patience", "stop_patience", "max_bag_size"),
    )

    def fit(self, job: FitJob, items: BagStore, start: bytes | None, gpu: bool) -> Iterator[EpochEnd | FitResult]:
        with accelerated(gpu, "fp32") as accelerator:
            yield from train_by_epochs(BagTrainer(job, items, accelerator), job)

    def predict(self, trained: Trained, items: BagStore, rows: np.ndarray, gpu: bool) -> np.ndarray:
        with accelerated(gpu, "fp32") as accelerator:
            network = GatedAttention.trained(trained.weights).to(accelerator.device)
            logits = BagFeed(items, accelerator.device).predict(network, rows)
        require_finite(logits, "A logit")
        return logits

    def identity(self, recipe: Recipe, seed: int) -> object:
        return (
            self.name,
            self.version,
            {key: value for key, value in recipe.for_key().items() if key in self.uses},
            seed,
        )

    def weight_bytes(self, backbone: Backbone) -> int:
        return 5 * backbone.parameters
