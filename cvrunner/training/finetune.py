"""Fine-tunes one backbone."""

import io
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from safetensors.torch import load
from sklearn.metrics import f1_score, roc_auc_score
from torch.nn.functional import binary_cross_entropy_with_logits

from cvrunner.training.augment import augment, coefficients, draw
from cvrunner.training.backbones import build, serialise
from cvrunner.training.compiled import compiled_forward, fused_augment
from cvrunner.training.device import accelerated, send
from cvrunner.training.feed import Feed, ResidentFeed
from cvrunner.training.recipe import Backbone, EpochEnd, Examples, FitResult, Recipe, require_finite
from cvrunner.training.store import ImageStore

# Training time between checkpoints, in units of a checkpoint's cost: 20 keeps that cost under 5 %.
WORK_PER_CHECKPOINT = 20
# The driver's write cannot be timed from here, so no checkpoint is taken to be faster than this.
CHECKPOINT_BYTES_A_SECOND = 200e6

History = list[dict[str, float]]


@dataclass(frozen=True)
class FineTuning:
    backbone: Backbone
    recipe: Recipe
    precision: str
    seed: int
    train: Examples
    stop: Examples | None  # None for a schedule of fixed length
    keep_weights: bool
    scored: np.ndarray | None = None  # the rows that need a logit; None for all
    compile: bool = False
    images_on_gpu: bool = False


def fine_tune(
    fit: FineTuning, store: ImageStore, weights: Path, gpu: bool, checkpoint: bytes | None = None, pause: int = 0
) -> Iterator[EpochEnd | FitResult]:
    """Yields at each epoch's end, then the result. From a checkpoint, a CPU run continues bit for bit.

    At epoch `pause` it yields a checkpoint and the result so far.
    """
    with accelerated(gpu, fit.precision) as accelerator:
        trainer = Trainer(fit, store, weights, accelerator)
        if checkpoint:
            trainer.restore(checkpoint)
        resumed_at = len(trainer.history)
        # The weights, the best weights and Adam's two moments, at 4 bytes each.
        least_cost = 16 * fit.backbone.parameters / CHECKPOINT_BYTES_A_SECOND
        cost, saved_at = least_cost, time.monotonic()
        while not finished(trainer.history, fit.recipe) and len(trainer.history) < (pause or math.inf):
            trainer.run_epoch()
            now = time.monotonic()
            due = now - saved_at >= WORK_PER_CHECKPOINT * cost or len(trainer.history) == pause
            due = due and not finished(trainer.history, fit.recipe)
            yield EpochEnd(len(trainer.history), trainer.checkpoint() if due else None)
            if due:
                saved_at = time.monotonic()
                cost = max(least_cost, saved_at - now)

        trainer.network.load_state_dict(trainer.best)
        facts = {"kept_epoch": kept_epoch(trainer.history), "resumed_at_epoch": resumed_at, "compiled": fit.compile}
        final = serialise(trainer.network) if fit.keep_weights else None
        yield FitResult(trainer.final_logits(), final, trainer.history, dict(facts))


def logits_from(
    backbone: Backbone, precision: str, trained: bytes, store: ImageStore, rows: np.ndarray, gpu: bool
) -> np.ndarray:
    """The logits of these rows, from a finished fit's own weights."""
    with accelerated(gpu, precision) as accelerator:
        network = build(backbone, None)
        network.reset_classifier(1)
        network.load_state_dict(load(trained))
        network = accelerator.prepare(network.to(memory_format=torch.channels_last))
        logits = Feed(store, backbone, accelerator.device).predict(network, rows)[:, 0]
    require_finite(logits, "A logit")
    return logits


# The schedule is a function of the history alone, so a checkpoint holds no scheduler state.


def kept_epoch(history: History) -> int:
    """Counted from 1: the first epoch of best validation macro-F1, or the last where nothing validates."""
    if "validation_macro_f1" not in history[0]:
        return len(history)
    return 1 + int(np.argmax([epoch["validation_macro_f1"] for epoch in history]))


def finished(history: History, recipe: Recipe) -> bool:
    return len(history) >= recipe.epochs or (
        bool(history) and len(history) - kept_epoch(history) >= recipe.stop_patience
    )


def learning_rate(history: History, recipe: Recipe) -> float:
    """The rate for the epoch after `history`."""
    if recipe.schedule == "cosine":
        return recipe.learning_rate * (1 + math.cos(math.pi * len(history) / recipe.epochs)) / 2
    if not history:
        return recipe.learning_rate
    stale = len(history) - kept_epoch(history)
    halve = stale > 0 and stale % (recipe.plateau_patience + 1) == 0
    return history[-1]["learning_rate"] / (2 if halve else 1)


def validation_scores(logits: np.ndarray, stop: Examples) -> dict[str, float]:
    losses = np.logaddexp(0, np.where(stop.labels, -logits, logits))
    return {
        "validation_loss": float(np.mean(stop.weights * losses)),
        "validation_macro_f1": float(f1_score(stop.labels, logits >= 0, average="macro")),
        "validation_auroc": float(roc_auc_score(stop.labels, logits)),
    }


class Trainer:
    def __init__(self, fit: FineTuning, store: ImageStore, weights: Path | None, accelerator: Accelerator) -> None:
        self.fit, self.store, self.accelerator = fit, store, accelerator
        network = build(fit.backbone, weights)
        torch.manual_seed(fit.seed)
        network.reset_classifier(1)
        network.to(accelerator.device, memory_format=torch.channels_last)
        # Fused Adam also spares fp16's gradient scaler its wait for the device.
        adam = torch.optim.Adam(
            network.parameters(), fit.recipe.learning_rate, weight_decay=fit.recipe.weight_decay, fused=True
        )
        self.network, self.optimiser = accelerator.prepare(network, adam)
        self.feed = (ResidentFeed if fit.images_on_gpu else Feed)(store, fit.backbone, accelerator.device)
        self.history: History = []
        self.best: dict[str, Any] = {}
        self.best_logits: np.ndarray | None = None  # of the rows that stop the fit

    def run_epoch(self) -> None:
        started, epoch = time.monotonic(), len(self.history) + 1
        rate = learning_rate(self.history, self.fit.recipe)
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        loss = self.steps(epoch).item()
        require_finite(loss, f"The training loss of epoch {epoch}")
        facts = {"epoch": epoch, "learning_rate": rate, "train_loss": loss, "train_seconds": time.monotonic() - started}
        logits = None
        if stop := self.fit.stop:
            logits = self.logits(stop.rows)
            facts |= validation_scores(logits, stop)
        self.history.append(facts | {"seconds": time.monotonic() - started})
        if kept_epoch(self.history) == epoch:
            self.best = {key: value.clone() for key, value in self.network.state_dict().items()}
            self.best_logits = logits

    def steps(self, epoch: int) -> torch.Tensor:
        """One pass over the training images; the mean loss. The host never waits for the device in here."""
        train, device = self.fit.train, self.accelerator.device
        # Seeded anew each epoch, so that a checkpoint needs no generator state.
        random = np.random.default_rng([self.fit.seed, epoch])
        torch.manual_seed(int(random.integers(2**62)))
        order = random.permutation(len(train.rows))
        rows = train.rows[order]
        draws = draw(random, self.store.index.original[rows], self.fit.recipe)
        numbers = send(coefficients(draws, self.store.index, rows), device)
        labels, weights = (send(values[order].astype(np.float32), device) for values in (train.labels, train.weights))

        self.network.train()
        total = torch.zeros((), device=device)
        # A last batch of one image joins the one before: batch normalisation needs two.
        starts = range(0, len(rows) - 1, self.fit.recipe.batch_size)
        for batch in map(slice, starts, [*starts[1:], len(rows)]):
            logits = self._augmented_logits(self.feed.canvases(rows[batch]), numbers[batch])
            loss = binary_cross_entropy_with_logits(logits, labels[batch], weights[batch])
            self.accelerator.backward(loss)
            self.optimiser.step()
            self.optimiser.zero_grad()
            total += loss.detach() * len(logits)
        return total / len(rows)

    def _augmented_logits(self, canvases: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        size, device = self.feed.size, self.feed.device.type
        # An epoch's last batch has another size in every fit, and would be compiled again each time.
        if not self.fit.compile or len(numbers) != self.fit.recipe.batch_size:
            return self.network(self.feed.normalise(augment(canvases, numbers, size)))[:, 0]
        torch.compiler.cudagraph_mark_step_begin()
        images = self.feed.normalise(fused_augment(device)(canvases, numbers, size))
        with self.accelerator.autocast():
            return compiled_forward(device)(self.network, images)[:, 0].float()

    def logits(self, rows: np.ndarray) -> np.ndarray:
        logits = self.feed.predict(self.network, rows)[:, 0]
        require_finite(logits, "A logit")
        return logits

    def final_logits(self) -> np.ndarray:
        """One for each row of the store; NaN where none is needed."""
        logits = np.full(len(self.store), np.nan, np.float32)
        if self.fit.stop and self.best_logits is not None:
            logits[self.fit.stop.rows] = self.best_logits
        rows = np.arange(len(logits)) if self.fit.scored is None else self.fit.scored
        if len(rows := rows[np.isnan(logits[rows])]):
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
