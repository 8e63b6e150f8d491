"""The training loop of one network."""

import io
import time
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from cvrunner.core.outcome import Outcome
from cvrunner.models.augment import augment, coefficients, draw
from cvrunner.models.compiled import compiled_forward, fused_augment
from cvrunner.models.device import send
from cvrunner.models.feed import Feed, ResidentFeed
from cvrunner.models.fit import Examples, FitJob, History, require_finite
from cvrunner.models.networks import build, with_head
from cvrunner.models.schedule import kept_epoch, learning_rate
from cvrunner.sources.pixel_cache import PixelCache


def validation_scores(logits: np.ndarray, stop: Examples, outcome: Outcome) -> dict[str, float]:
    return {
        "validation_loss": float(np.mean(stop.weights * outcome.cross_entropy(logits, stop.labels))),
        "validation_macro_f1": outcome.macro_f1(stop.labels, outcome.decisions_of_logits(logits)),
        "validation_auroc": outcome.auroc(stop.labels, logits if outcome.is_binary else outcome.probabilities(logits)),
    }


def weighted_loss(logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """The mean cross-entropy of (batch, width) logits and targets, under (batch, 1) weights."""
    if logits.shape[1] == 1:
        return binary_cross_entropy_with_logits(logits, targets, weights)
    return cross_entropy(logits, targets * weights)


class Trainer:
    def __init__(self, job: FitJob, pixels: PixelCache, weights: bytes | None, accelerator: Accelerator) -> None:
        self.job, self.pixels, self.accelerator = job, pixels, accelerator
        network = build(job.backbone, weights)
        torch.manual_seed(job.seed)
        network = with_head(network, job.backbone, job.outcome)
        network.to(accelerator.device).to(memory_format=torch.channels_last)
        # Fused Adam also spares fp16's gradient scaler its wait for the device.
        adam = torch.optim.Adam(
            network.parameters(), job.recipe.learning_rate, weight_decay=job.recipe.weight_decay, fused=True
        )
        self.network, self.optimiser = accelerator.prepare(network, adam)
        self.feed = (ResidentFeed if job.images_on_gpu else Feed)(pixels, job.backbone, accelerator.device)
        self.history: History = []
        self.best: dict[str, Any] = {}
        self.best_logits: np.ndarray | None = None  # of the rows that stop the fit

    def run_epoch(self) -> None:
        started, epoch = time.monotonic(), len(self.history) + 1
        rate = learning_rate(self.history, self.job.recipe)
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        loss = self.steps(epoch).item()
        require_finite(loss, f"The training loss of epoch {epoch}")
        facts = {"epoch": epoch, "learning_rate": rate, "train_loss": loss, "train_seconds": time.monotonic() - started}
        logits = None
        if stop := self.job.stop:
            logits = self.logits(stop.rows)
            facts |= validation_scores(logits, stop, self.job.outcome)
        self.history.append(facts | {"seconds": time.monotonic() - started})
        if kept_epoch(self.history) == epoch:
            self.best = {key: value.clone() for key, value in self.network.state_dict().items()}
            self.best_logits = logits

    def steps(self, epoch: int) -> torch.Tensor:
        """One pass over the training images; the mean loss. The host never waits for the device in here."""
        train, device = self.job.train, self.accelerator.device
        # Seeded anew each epoch, so that a checkpoint needs no generator state.
        random = np.random.default_rng([self.job.seed, epoch])
        torch.manual_seed(int(random.integers(2**62)))
        order = random.permutation(len(train.rows))
        rows = train.rows[order]
        draws = draw(random, self.pixels.index.original[rows], self.job.recipe)
        numbers = send(coefficients(draws, self.pixels.index, rows), device)
        targets = send(self.job.outcome.targets(train.labels[order]).astype(np.float32), device)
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

    def logits(self, rows: np.ndarray) -> np.ndarray:
        logits = self.feed.predict(self.network, rows)
        require_finite(logits, "A logit")
        return logits

    def final_logits(self) -> np.ndarray:
        """(images, width); NaN where none is needed."""
        logits = np.full((len(self.pixels), self.job.outcome.width), np.nan, np.float32)
        if self.job.stop and self.best_logits is not None:
            logits[self.job.stop.rows] = self.best_logits
        rows = np.arange(len(logits)) if self.job.scored is None else self.job.scored
        if len(rows := rows[np.isnan(logits[rows, 0])]):
            logits[rows] = self.logits(rows)
        return logits

    def checkpoint(self) -> bytes:
        scaler, buffer = self.accelerator.scaler, io.BytesIO()
        state = {
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "scaler": scaler and scaler.state_dict(),
            "best": self.best,
            "history": self.history,
        }
        torch.save(state, buffer)
        return buffer.getvalue()

    def restore(self, checkpoint: bytes) -> None:
        state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        if self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(state["scaler"])
        self.best, self.history = state["best"], state["history"]
