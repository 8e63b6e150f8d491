"""Multiple-instance learning: gated attention over each bag of features."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from cvrunner.models.backbone import Backbone
from cvrunner.models.bag_feed import BagFeed
from cvrunner.models.bag_trainer import BagTrainer
from cvrunner.models.device import accelerated
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, Trained, require_finite
from cvrunner.models.gated_attention import GatedAttention
from cvrunner.models.learners.finetune import _epochs
from cvrunner.models.learners.interface import Learner
from cvrunner.models.networks import serialise
from cvrunner.models.recipe import Recipe
from cvrunner.models.schedule import kept_epoch
from cvrunner.sources.bags.bag_store import BagStore


class Mil(Learner):
    name = "mil"
    description = "pooled by gated attention"
    reads = "bags"  # type: ignore[assignment]
    searchable = ("learning_rate", "weight_decay")
    # A few validation patients choose an epoch worse than a fixed schedule does.
    defaults: ClassVar[dict[str, Any]] = {"epochs": 20, "batch_size": 8, "learning_rate": 2e-3, "schedule": "cosine"}
    uses = (
        *("epochs", "batch_size", "learning_rate", "weight_decay"),
        *("schedule", "plateau_patience", "stop_patience", "max_bag_size"),
    )

    def fit(self, job: FitJob, items: BagStore, start: bytes | None, gpu: bool) -> Iterator[EpochEnd | FitResult]:
        with accelerated(gpu, "fp32") as accelerator:
            trainer = BagTrainer(job, items, accelerator)
            if job.checkpoint:
                trainer.restore(job.checkpoint)
            resumed_at = len(trainer.history)
            yield from _epochs(trainer, job)

            trainer.network.load_state_dict(trainer.best)
            facts = {"kept_epoch": kept_epoch(trainer.history), "resumed_at_epoch": resumed_at}
            final = serialise(trainer.network) if job.keep_weights else None
            yield FitResult(trainer.final_logits(), final, trainer.history, dict(facts))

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

    def epochs(self, recipe: Recipe) -> int:
        return recipe.epochs

    def stops_early(self, recipe: Recipe) -> bool:
        return recipe.schedule == "plateau"

    def weight_bytes(self, backbone: Backbone) -> int:
        return 5 * backbone.parameters
