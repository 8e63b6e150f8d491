"""The training loop of a network on images."""

import numpy as np
import torch
from accelerate import Accelerator

from cvrunner.models.augment import augment, coefficients, draw
from cvrunner.models.compiled import compiled_forward, fused_augment
from cvrunner.models.device import send
from cvrunner.models.epoch_loop import EpochLoop, weighted_loss
from cvrunner.models.feed import Feed, ResidentFeed
from cvrunner.models.fit import FitJob
from cvrunner.models.networks import build, with_head
from cvrunner.sources.pixel_cache import PixelCache


class Trainer(EpochLoop):
    def __init__(self, job: FitJob, pixels: PixelCache, weights: bytes | None, accelerator: Accelerator) -> None:
        network = build(job.backbone, weights)
        torch.manual_seed(job.seed)
        network = with_head(network, job.backbone, job.target)
        network.to(accelerator.device).to(memory_format=torch.channels_last)
        super().__init__(job, len(pixels), network, accelerator)
        self.pixels = pixels
        self.feed = (ResidentFeed if job.images_on_gpu else Feed)(pixels, job.backbone, accelerator.device)

    def steps(self, epoch: int) -> torch.Tensor:
        """One pass over the training images; the mean loss. The host never waits for the device in here."""
        train, device = self.job.train, self.accelerator.device
        random = self.seeded(epoch)
        order = random.permutation(len(train.rows))
        rows = train.rows[order]
        draws = draw(random, self.pixels.index.original[rows], self.job.recipe)
        numbers = send(coefficients(draws, self.pixels.index, rows), device)
        targets = send(self.job.target.encode(train.labels[order]).astype(np.float32), device)
        weights = send(train.weights[order, None].astype(np.float32), device)

        self.network.train()
        total = torch.zeros((), device=device)
        # A last batch of one image joins the one before: batch normalisation needs two.
        starts = range(0, len(rows) - 1, self.job.recipe.batch_size)
        for batch in map(slice, starts, [*starts[1:], len(rows)]):
            logits = self._augmented_logits(self.feed.canvases(rows[batch]), numbers[batch])
            loss = weighted_loss(logits, targets[batch], weights[batch])
            self.accelerator.backward(loss)
            self.optimiser.step()
            self.optimiser.zero_grad()
            total += loss.detach() * len(logits)
        return total / len(rows)

    def _augmented_logits(self, canvases: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        size, device = self.feed.size, self.feed.device.type
        # An epoch's last batch has another size in every fit, and would be compiled again each time.
        if not self.job.compile or len(numbers) != self.job.recipe.batch_size:
            return self.network(self.feed.normalise(augment(canvases, numbers, size)))
        torch.compiler.cudagraph_mark_step_begin()
        images = self.feed.normalise(fused_augment(device)(canvases, numbers, size))
        with self.accelerator.autocast():
            return compiled_forward(device)(self.network, images).float()

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.feed.predict(self.network, rows)
