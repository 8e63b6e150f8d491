"""What every network that trains by epochs shares: its history, its best weights and its checkpoints."""

import io
import time
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from cvrunner.models.fit import Examples, FitJob, History, require_finite
from cvrunner.models.schedule import kept_epoch, learning_rate
from cvrunner.targets.interface import Target


def validation_scores(logits: np.ndarray, stop: Examples, target: Target) -> dict[str, float]:
    return {
        "validation_loss": float(np.mean(stop.weights * target.cross_entropy(logits, stop.labels))),
        "validation_macro_f1": target.macro_f1(stop.labels, target.decisions_of_logits(logits)),
        "validation_auroc": target.auroc(stop.labels, logits if target.is_binary else target.probabilities(logits)),
    }


def weighted_loss(logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """The mean cross-entropy of (batch, width) logits and targets, under (batch, 1) weights."""
    if logits.shape[1] == 1:
        return binary_cross_entropy_with_logits(logits, targets, weights)
    return cross_entropy(logits, targets * weights)


class EpochLoop(ABC):
    def __init__(self, job: FitJob, rows: int, network: torch.nn.Module, accelerator: Accelerator) -> None:
        """`rows` is the size of the cohort, and the network is on the accelerator's device."""
        self.job, self._rows, self.accelerator = job, rows, accelerator
        # Fused Adam also spares fp16's gradient scaler its wait for the device.
        adam = torch.optim.Adam(
            network.parameters(), job.recipe.learning_rate, weight_decay=job.recipe.weight_decay, fused=True
        )
        self.network, self.optimiser = accelerator.prepare(network, adam)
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
            facts |= validation_scores(logits, stop, self.job.target)
        self.history.append(facts | {"seconds": time.monotonic() - started})
        if kept_epoch(self.history) == epoch:
            self.best = {key: value.clone() for key, value in self.network.state_dict().items()}
            self.best_logits = logits

    @abstractmethod
    def steps(self, epoch: int) -> torch.Tensor:
        """One pass over the training rows; the mean loss."""

    @abstractmethod
    def predict(self, rows: np.ndarray) -> np.ndarray:
        """(rows, width) logits"""

    def seeded(self, epoch: int) -> np.random.Generator:
        """Seeds torch too. Each epoch has its own seed, so that a checkpoint needs no generator state."""
        random = np.random.default_rng([self.job.seed, epoch])
        torch.manual_seed(int(random.integers(2**62)))
        return random

    def logits(self, rows: np.ndarray) -> np.ndarray:
        logits = self.predict(rows)
        require_finite(logits, "A logit")
        return logits

    def final_logits(self) -> np.ndarray:
        """(rows, width); NaN where none is needed."""
        logits = np.full((self._rows, self.job.target.width), np.nan, np.float32)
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
