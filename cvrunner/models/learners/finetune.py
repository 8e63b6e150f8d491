"""Trains a whole backbone, under a new head."""

from collections.abc import Iterator

import numpy as np
import torch
from safetensors.torch import load

from cvrunner.models.device import accelerated
from cvrunner.models.feed import Feed
from cvrunner.models.fit import EpochEnd, FitJob, FitResult, Trained, require_finite
from cvrunner.models.learners.by_epochs import ByEpochs, train_by_epochs
from cvrunner.models.networks import build, with_head
from cvrunner.models.recipe import ALWAYS_IN_KEY, Recipe
from cvrunner.models.trainer import Trainer
from cvrunner.sources.pixel_cache import PixelCache


class FineTune(ByEpochs[PixelCache]):
    name = "finetune"
    description = "fine-tuned"
    reads = "pixels"
    uses = (*ALWAYS_IN_KEY, "augmentation_strength")
    searchable = ("learning_rate", "weight_decay", "augmentation_strength")

    def fit(self, job: FitJob, items: PixelCache, start: bytes | None, gpu: bool) -> Iterator[EpochEnd | FitResult]:
        with accelerated(gpu, job.precision, job.cudnn_benchmark) as accelerator:
            yield from train_by_epochs(Trainer(job, items, start, accelerator), job)

    def predict(self, trained: Trained, items: PixelCache, rows: np.ndarray, gpu: bool) -> np.ndarray:
        with accelerated(gpu, trained.precision) as accelerator:
            network = with_head(build(trained.backbone, None), trained.backbone, trained.target)
            network.load_state_dict(load(trained.weights))
            network = accelerator.prepare(network.to(memory_format=torch.channels_last))
            logits = Feed(items, trained.backbone, accelerator.device).predict(network, rows)
        require_finite(logits, "A logit")
        return logits

    def identity(self, recipe: Recipe, seed: int) -> object:
        settings = recipe.for_key(unused=["probe_c", "max_bag_size"]), seed
        # Version 1 is spelt as in the keys of stored runs.
        return settings if self.version == 1 else (self.name, self.version, settings)
