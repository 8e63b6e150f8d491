"""Trains a whole backbone, under a new head."""

import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from safetensors.torch import load

from cvrunner.models.device import accelerated
from cvrunner.models.feed import Feed
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, Trained, require_finite
from cvrunner.models.learners.interface import Learner
from cvrunner.models.networks import build, serialise, with_head
from cvrunner.models.recipe import ALWAYS_IN_KEY, Recipe
from cvrunner.models.schedule import finished, kept_epoch
from cvrunner.models.trainer import Trainer
from cvrunner.sources.pixel_cache import PixelCache

# Training time between checkpoints, in units of a checkpoint's cost: 20 keeps that cost under 5 %.
WORK_PER_CHECKPOINT = 20
# The driver's write cannot be timed from here, so no checkpoint is taken to be faster than this.
CHECKPOINT_BYTES_A_SECOND = 200e6


class FineTune(Learner[PixelCache]):
    name = "finetune"
    description = "fine-tuned"
    reads = "pixels"
    uses = (*ALWAYS_IN_KEY, "augmentation_strength")
    searchable = ("learning_rate", "weight_decay", "augmentation_strength")

    def fit(self, job: FitJob, items: PixelCache, start: bytes | None, gpu: bool) -> Iterator[EpochEnd | FitResult]:
        """From a checkpoint, a CPU run continues bit for bit."""
        with accelerated(gpu, job.precision, job.cudnn_benchmark) as accelerator:
            trainer = Trainer(job, items, start, accelerator)
            if job.checkpoint:
                trainer.restore(job.checkpoint)
            resumed_at = len(trainer.history)
            yield from _epochs(trainer, job)

            trainer.network.load_state_dict(trainer.best)
            facts = {"kept_epoch": kept_epoch(trainer.history), "resumed_at_epoch": resumed_at, "compiled": job.compile}
            final = serialise(trainer.network) if job.keep_weights else None
            yield FitResult(trainer.final_logits(), final, trainer.history, dict(facts))

    def predict(self, trained: Trained, items: PixelCache, rows: np.ndarray, gpu: bool) -> np.ndarray:
        with accelerated(gpu, trained.precision) as accelerator:
            network = with_head(build(trained.backbone, None), trained.backbone, trained.outcome)
            network.load_state_dict(load(trained.weights))
            network = accelerator.prepare(network.to(memory_format=torch.channels_last))
            logits = Feed(items, trained.backbone, accelerator.device).predict(network, rows)
        require_finite(logits, "A logit")
        return logits

    def identity(self, recipe: Recipe, seed: int) -> object:
        settings = recipe.for_key(unused=["probe_c", "max_bag_size"]), seed
        # Version 1 is spelt as in the keys of stored runs.
        return settings if self.version == 1 else (self.name, self.version, settings)

    def epochs(self, recipe: Recipe) -> int:
        return recipe.epochs

    def stops_early(self, recipe: Recipe) -> bool:
        return recipe.schedule == "plateau"


def _epochs(trainer: Trainer, job: FitJob) -> Iterator[EpochEnd]:
    # The weights, the best weights and Adam's two moments, at 4 bytes each.
    least_cost = 16 * job.backbone.parameters / CHECKPOINT_BYTES_A_SECOND
    cost, saved_at = least_cost, time.monotonic()
    while not finished(trainer.history, job.recipe) and len(trainer.history) < (job.pause or math.inf):
        trainer.run_epoch()
        now = time.monotonic()
        due = now - saved_at >= WORK_PER_CHECKPOINT * cost or len(trainer.history) == job.pause
        due = due and not finished(trainer.history, job.recipe)
        yield EpochEnd(len(trainer.history), trainer.checkpoint() if due else None, trainer.history.copy())
        if due:
            saved_at = time.monotonic()
            cost = max(least_cost, saved_at - now)
