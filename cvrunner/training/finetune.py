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
from cvrunner.training.device import Normalise, accelerated, predict, send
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


def fine_tune(
    fit: FineTuning, store: ImageStore, weights: Path, gpu: bool, checkpoint: bytes | None = None
) -> Iterator[EpochEnd | FitResult]:
    """Yields at each epoch's end, then the result. From a checkpoint, a CPU run continues bit for bit."""
    with accelerated(gpu, fit.precision) as accelerator:
        trainer = Trainer(fit, store, weights, accelerator)
        if checkpoint:
            trainer.restore(checkpoint)
        resumed_at = len(trainer.history)
        # The weights, the best weights and Adam's two moments, at 4 bytes each.
        least_cost = 16 * fit.backbone.parameters / CHECKPOINT_BYTES_A_SECOND
        cost, saved_at = least_cost, time.monotonic()
        while not finished(trainer.history, fit.recipe):
            trainer.run_epoch()
            now = time.monotonic()
            due = now - saved_at >= WORK_PER_CHECKPOINT * cost
            yield EpochEnd(len(trainer.history), trainer.checkpoint() if due else None)
            if due:
                saved_at = time.monotonic()
                cost = max(least_cost, saved_at - now)

        trainer.network.load_state_dict(trainer.best)
        facts: dict[str, object] = {"kept_epoch": kept_epoch(trainer.history), "resumed_at_epoch": resumed_at}
        final = serialise(trainer.network) if fit.keep_weights else None
        yield FitResult(trainer.logits(np.arange(len(store))), final, trainer.history, facts)


def predict_again(fit: FineTuning, store: ImageStore, weights: Path, gpu: bool, trained: bytes) -> np.ndarray:
    """The logits of every image from a finished fit's own weights."""
    with accelerated(gpu, fit.precision) as accelerator:
        trainer = Trainer(fit, store, weights, accelerator)
        trainer.network.load_state_dict(load(trained))
        return trainer.logits(np.arange(len(store)))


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


class Trainer:
    def __init__(self, fit: FineTuning, store: ImageStore, weights: Path, accelerator: Accelerator) -> None:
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
        self.normalise = Normalise(fit.backbone, accelerator.device)
        self.history: History = []
        self.best: dict[str, Any] = {}

    def run_epoch(self) -> None:
        started, epoch = time.monotonic(), len(self.history) + 1
        rate = learning_rate(self.history, self.fit.recipe)
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        loss = self.steps(epoch).item()
        require_finite(loss, f"The training loss of epoch {epoch}")
        scores = self._validate(self.fit.stop) if self.fit.stop else {}
        seconds = time.monotonic() - started
        self.history.append({"epoch": epoch, "learning_rate": rate, "train_loss": loss, **scores, "seconds": seconds})
        if kept_epoch(self.history) == epoch:
            self.best = {key: value.clone() for key, value in self.network.state_dict().items()}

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
            images = augment(send(self.store.padded(rows[batch]), device), numbers[batch], self.fit.backbone.image_size)
            logits = self.network(self.normalise(images))[:, 0]
            loss = binary_cross_entropy_with_logits(logits, labels[batch], weights[batch])
            self.accelerator.backward(loss)
            self.optimiser.step()
            self.optimiser.zero_grad()
            total += loss.detach() * len(logits)
        return total / len(rows)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        logits = predict(self.network, self.fit.backbone, self.store, rows, self.accelerator.device)[:, 0]
        require_finite(logits, "A logit")
        return logits

    def _validate(self, stop: Examples) -> dict[str, float]:
        logits = self.logits(stop.rows)
        losses = np.logaddexp(0, np.where(stop.labels, -logits, logits))
        return {
            "validation_loss": float(np.mean(stop.weights * losses)),
            "validation_macro_f1": float(f1_score(stop.labels, logits >= 0, average="macro")),
            "validation_auroc": float(roc_auc_score(stop.labels, logits)),
        }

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
