"""The one training loop, which serves every model, input and target."""

import io
import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object

from cvrunner.backbones.activation_checkpointing import checkpoint_activations
from cvrunner.backbones.networks import serialise
from cvrunner.cluster.node import forget_kept
from cvrunner.models.dataset import Batch, Dataset
from cvrunner.models.device import accelerated, compiled_forward, to_device
from cvrunner.models.fit import (
    EpochEnd,
    FitJob,
    FitResult,
    History,
    is_finished,
    kept_epoch,
    learning_rate,
    require_finite,
)
from cvrunner.models.interface import Model
from cvrunner.models.label_scale import keep_label_scale, on_label_scale

# Training time between checkpoints, in units of a checkpoint's cost: 20 keeps that cost under 5 %.
WORK_PER_CHECKPOINT = 20
# The driver's write cannot be timed from here, so no checkpoint is taken to be faster than this.
CHECKPOINT_BYTES_PER_SECOND = 200e6


def train(model: Model, data: Dataset, job: FitJob, gpu: bool) -> Iterator[EpochEnd | FitResult]:
    """Yields at the end of each epoch, and then the result. From a checkpoint, a CPU continues bit for bit."""
    with accelerated(gpu, job.precision, job.cudnn_benchmark, job.ranks) as accelerator:
        trainer = Trainer(model, data, job, accelerator)
        history, resumed_at = trainer.history, len(trainer.history)
        # A checkpoint holds the weights, the best weights and Adam's two moments, at 4 bytes each.
        least_cost = 16 * sum(each.numel() for each in trainer.network.parameters()) / CHECKPOINT_BYTES_PER_SECOND
        cost, saved_at = least_cost, time.monotonic()

        while not is_finished(history, job.recipe) and len(history) < (job.pause_epoch or math.inf):
            trainer.run_epoch()
            now = time.monotonic()
            is_due = now - saved_at >= WORK_PER_CHECKPOINT * cost or len(history) == job.pause_epoch
            is_due = is_due and not is_finished(history, job.recipe) and accelerator.is_main_process
            yield EpochEnd(len(history), trainer.checkpoint() if is_due else None, history.copy())
            if is_due:
                saved_at = time.monotonic()
                cost = max(least_cost, saved_at - now)

        trainer.network.load_state_dict(trainer.best_weights)
        weights = serialise(trainer.network) if job.keep_weights else None
        facts = {"kept_epoch": kept_epoch(history), "resumed_at_epoch": resumed_at, "compiled": job.compile}
        yield FitResult(trainer.final_logits(), weights, history, dict(facts))


class Trainer:
    """A trainer holds one fit's network, optimiser and history. It starts from the job's checkpoint, if any.

    Where several ranks share a fit, each has a trainer, and after every epoch they all hold the same.
    """

    def __init__(self, model: Model, data: Dataset, job: FitJob, accelerator: Accelerator) -> None:
        forget_kept()  # a frozen backbone would hold memory that the fit may need
        self.model, job = model, replace(job, rank=accelerator.process_index)
        self.data, self.job, self.accelerator, self.device = data, job, accelerator, accelerator.device
        torch.manual_seed(job.seed)
        network = model.build(data.spec, job.target.width, job.settings)
        if (scale := job.target.label_scale(job.train.labels, job.train.weights)) is not None:
            keep_label_scale(network, scale)
        self.network = network = network.to(self.device)
        if job.activation_checkpointing:
            checkpoint_activations(network)
        self._targets = job.target.training_targets(job.train.labels, job.train.weights).astype(np.float32)
        self._on_all_ranks, self.optimiser = accelerator.prepare(network, model.optimiser(network, job.recipe))
        self._rate_shares = [group["lr"] / job.recipe.learning_rate for group in self.optimiser.param_groups]
        # A frozen layer must not update its running statistics either.
        self._frozen = [
            each
            for each in network.modules()
            if getattr(each, "track_running_stats", False) and any(not own.requires_grad for own in each.parameters())
        ]
        self.history: History = []
        self.best_weights: dict[str, Any] = {}
        self._best_logits: np.ndarray | None = None  # of the validation rows
        if job.checkpoint:
            self._restore(job.checkpoint)
        else:
            model.initialise(self.network, data, job, self.device)

    def run_epoch(self) -> None:
        started, epoch = time.monotonic(), len(self.history) + 1
        rate = learning_rate(self.history, self.job.recipe)
        for group, share in zip(self.optimiser.param_groups, self._rate_shares, strict=True):
            group["lr"] = rate * share
        loss = self.steps(epoch).item()
        require_finite(loss, f"The training loss of epoch {epoch}")
        facts = {"epoch": epoch, "learning_rate": rate, "train_loss": loss, "train_seconds": time.monotonic() - started}
        logits = None
        if validation := self.job.validation:
            logits = self.logits(validation.rows)
            facts |= self.job.target.validation_scores(logits, validation.labels, validation.weights)
        self.history.append(facts | {"seconds": time.monotonic() - started})
        if kept_epoch(self.history) == epoch:
            self.best_weights = {key: value.clone() for key, value in self.network.state_dict().items()}
            self._best_logits = logits

    def steps(self, epoch: int) -> torch.Tensor:
        """Makes one pass over the training rows and returns the mean loss. The host never waits for the device."""
        train, target = self.job.train, self.job.target
        # Each epoch has its own seed, so that a checkpoint needs no generator state.
        random = np.random.default_rng([self.job.seed, epoch])
        torch.manual_seed(int(random.integers(2**62)) + self.job.rank)
        order = random.permutation(len(train.rows))
        encoded = to_device(self._targets[order], self.device)
        weights = to_device(train.weights[order].reshape(len(order), -1).astype(np.float32), self.device)

        self.network.train()
        for module in self._frozen:
            module.eval()
        total = torch.zeros((), device=self.device)
        for batch in self.data.batches(train.rows[order], random, self.job, self.device):
            with nullcontext() if batch.ends_step else self.accelerator.no_sync(self._on_all_ranks):
                logits = self._forward(batch)
                heads = target.heads(logits, encoded[batch.positions], weights[batch.positions])
                losses = [self.model.loss(self.network, *head) for head in heads]
                loss = torch.stack(losses).mean() if losses[1:] else losses[0]
                # The ranks' gradients are averaged, and the shares are meant to add up.
                self.accelerator.backward(loss * (batch.share * self.job.ranks))
            if batch.ends_step:
                self.optimiser.step()
                self.optimiser.zero_grad()
            total += loss.detach() * (len(logits) if batch.share else 0)
        if self.job.ranks > 1:
            broadcast(list(self.network.buffers()))  # each rank's last part has changed its running statistics
            total = self.accelerator.reduce(total, "sum")
        return total / len(order)

    def _forward(self, batch: Batch) -> torch.Tensor:
        # An epoch's last batch has another size in every fit, and would be compiled again each time.
        if not self.job.compile or len(batch.inputs[0]) != self.job.recipe.batch_size:
            return self._on_all_ranks(*batch.inputs)
        torch.compiler.cudagraph_mark_step_begin()
        with self.accelerator.autocast():
            return compiled_forward(self.device.type)(self.network, *batch.inputs).float()

    def logits(self, rows: np.ndarray) -> np.ndarray:
        # Rows are repeated until every rank has as many.
        own = np.resize(rows, (self.job.ranks, -(-len(rows) // self.job.ranks)))[self.job.rank]
        outputs = np.concatenate(gather_object([self.data.predict(self.network, own, self.device)]))
        logits = on_label_scale(self.network, outputs[: len(rows)])
        require_finite(logits, "A logit")
        return logits

    def final_logits(self) -> np.ndarray:
        """Returns the (rows, width) logits of the whole cohort, which are NaN where the job needs none."""
        logits = np.full((len(self.data), self.job.target.width), np.nan, np.float32)
        if self.job.validation and self._best_logits is not None:
            logits[self.job.validation.rows] = self._best_logits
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
            "best": self.best_weights,
            "history": self.history,
        }
        torch.save(state, buffer)
        return buffer.getvalue()

    def _restore(self, checkpoint: bytes) -> None:
        state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        if self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(state["scaler"])
        self.best_weights, self.history = state["best"], state["history"]
