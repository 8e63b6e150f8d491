"""The training loop of gated attention over bags."""

import numpy as np
import torch
from accelerate import Accelerator

from cvrunner.models.bag_feed import BagFeed
from cvrunner.models.device import send
from cvrunner.models.epoch_loop import EpochLoop, weighted_loss
from cvrunner.models.fit import FitJob
from cvrunner.models.gated_attention import GatedAttention
from cvrunner.sources.bags.bag_store import BagStore

# Of each training bag, for the features' mean and spread
SCALE_SAMPLE = 64
# Relative to a feature's mean. A smaller spread is rounding.
LEAST_SPREAD = 1e-6


class BagTrainer(EpochLoop):
    def __init__(self, job: FitJob, bags: BagStore, accelerator: Accelerator) -> None:
        torch.manual_seed(job.seed)
        network = GatedAttention(bags.index.width, job.target.width).to(accelerator.device)
        super().__init__(job, len(bags), network, accelerator)
        self.feed = BagFeed(bags, accelerator.device)
        if not job.checkpoint:
            self._standardise()

    def _standardise(self) -> None:
        """By the training bags alone, each of which counts the same."""
        samples = self.feed.samples(self.job.train.rows, SCALE_SAMPLE, np.random.default_rng([self.job.seed, 0]))
        first, second = torch.zeros((2, len(self.network.mean)), dtype=torch.float64, device=self.accelerator.device)
        for sample in samples:
            instances = self.feed.instances([sample]).double()
            first += instances.mean(dim=0) / len(samples)
            second += instances.square().mean(dim=0) / len(samples)
        spread = (second - first**2).clamp(min=0).sqrt()
        self.network.mean.copy_(first)
        # A feature that never varies in training has learned nothing, and gets no say.
        self.network.scale.copy_(torch.where(spread > LEAST_SPREAD * first.abs(), 1 / spread, 0))

    def steps(self, epoch: int) -> torch.Tensor:
        train, recipe, feed = self.job.train, self.job.recipe, self.feed
        random = self.seeded(epoch)
        order = random.permutation(len(train.rows))
        samples = feed.samples(train.rows[order], recipe.max_bag_size, random)
        targets = send(self.job.target.encode(train.labels[order]).astype(np.float32), feed.device)
        weights = send(train.weights[order, None].astype(np.float32), feed.device)

        self.network.train()
        total = torch.zeros((), device=feed.device)
        for start in range(0, len(order), recipe.batch_size):
            batch = range(len(order))[start : start + recipe.batch_size]
            for part in feed.parts(samples, batch):
                logits = self.network(feed.instances(samples[part]), feed.belonging(samples[part]))
                loss = len(logits) * weighted_loss(logits, targets[part], weights[part])
                self.accelerator.backward(loss / len(batch))
                total += loss.detach()
            self.optimiser.step()
            self.optimiser.zero_grad()
        return total / len(order)

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.feed.predict(self.network, rows)
