"""Measures the time and the memory of a fit, from real training steps on synthetic data and random weights."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import psutil
import torch
from accelerate import Accelerator

from cvrunner.models.dataset import EVALUATION_BATCH, Dataset
from cvrunner.models.device import accelerated
from cvrunner.models.fit import FitJob, LabelledRows
from cvrunner.models.interface import Model
from cvrunner.models.training import Trainer

LEAST_SECONDS = 1
# A CPU's time and activations grow in step with the batch, so a small one tells what a whole one needs.
CPU_TIMING_BATCH, CPU_MEMORY_BATCH = 8, 2
# CUDA graphs, with their own pool of memory, are recorded in the third step.
GPU_STEPS = 4
# Bytes a parameter beside a step's own: the best weights, and a checkpoint while it is packed and sent
KEPT_BYTES, CHECKPOINT_BYTES = 4, 32
# The backward pass holds gradients of activations beside the saved ones: a quarter more for Swin. The rest is margin.
BACKWARD_SHARE = 0.45
CUDA_CONTEXT_BYTES = 1e9


@dataclass(frozen=True)
class Workload:
    """A workload is a model, and a maker of synthetic rows like an arm's own."""

    model: Model
    job: FitJob
    make_data: Callable[[int], Dataset]  # of that many rows
    # A real row costs so many synthetic ones, in training and in evaluation. With 0, nothing is trained.
    train_scale: float = 1
    evaluate_scale: float = 1

    def trainer(self, rows: int, accelerator: Accelerator) -> Trainer:
        numbers = np.arange(rows)
        job = replace(self.job, train=LabelledRows.of(numbers, numbers, numbers % 2))
        return Trainer(self.model, self.make_data(rows), job, accelerator)


@dataclass(frozen=True)
class Timing:
    train: float  # seconds a row
    evaluate: float
    on_gpu: bool


@dataclass(frozen=True)
class Footprint:
    """The sizes are in bytes, and the last two are 0 on a CPU."""

    memory: float
    gpu_memory: float = 0
    gpu_capacity: float = 0


def time_steps(workload: Workload, gpu: bool) -> Timing:
    batch_size = workload.job.recipe.batch_size
    rows = batch_size if gpu else min(batch_size, CPU_TIMING_BATCH)
    with accelerated(gpu, workload.job.precision) as accelerator:
        trainer = workload.trainer(rows, accelerator)
        scored = np.resize(np.arange(rows), EVALUATION_BATCH[trainer.device.type])  # as any fewer would be padded to
        evaluate = _seconds(lambda: trainer.data.predict(trainer.network, scored, trainer.device))
        train = _seconds(lambda: trainer.steps(1).item()) if workload.train_scale else 0
    return Timing(train * workload.train_scale / rows, evaluate * workload.evaluate_scale / len(scored), gpu)


def _seconds(call: Callable[[], object]) -> float:
    call()  # the first call picks kernels and touches new memory
    started, calls = time.monotonic(), 0
    while not calls or time.monotonic() - started < LEAST_SECONDS:
        call()
        calls += 1
    return (time.monotonic() - started) / calls


def measure_footprint(workload: Workload, gpu: bool) -> Footprint:
    job = workload.job
    with accelerated(gpu, job.precision, job.cudnn_benchmark) as accelerator:
        if gpu:
            torch.cuda.reset_peak_memory_stats()
            # The last batch has one more row. It is never compiled, so it needs memory beside that of any graphs.
            trainer = workload.trainer((GPU_STEPS + 1) * job.recipe.batch_size + 1, accelerator)
            trainer.steps(1).item()
            trainer.logits(trainer.job.train.rows)
            parameters = _parameters(trainer)
            on_gpu = torch.cuda.max_memory_reserved() + KEPT_BYTES * parameters + CUDA_CONTEXT_BYTES
            return Footprint(_resident() + CHECKPOINT_BYTES * parameters, on_gpu, torch.cuda.mem_get_info()[1])
        # Checkpointed activations would escape the count, so it is an upper bound for those.
        whole = replace(job, compile=False, activation_checkpointing=False)
        trainer = replace(workload, job=whole).trainer(CPU_MEMORY_BATCH, accelerator)
        at_once = -(-job.recipe.batch_size // job.recipe.gradient_accumulation)
        activations = _saved_for_backward(trainer) * at_once / CPU_MEMORY_BATCH * (1 + BACKWARD_SHARE)
        # A checkpoint is made between steps. The 4 are a step's gradients.
        parameters = _parameters(trainer)
        peak = max(activations + 4 * parameters, CHECKPOINT_BYTES * parameters)
        return Footprint(_resident() + KEPT_BYTES * parameters + peak)


def _parameters(trainer: Trainer) -> int:
    return sum(each.numel() for each in trainer.network.parameters())


def _resident() -> int:
    return psutil.Process().memory_info().rss


def _saved_for_backward(trainer: Trainer) -> int:
    """Returns the bytes that the first forward pass keeps, without the weights and their casts."""
    # Storages are held, since a freed one's address may be given to another.
    saved: dict[int, torch.UntypedStorage] = {}
    is_first_pass = True
    weights = {shape for each in trainer.network.parameters() for shape in (each.shape, each.shape[::-1])}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        if is_first_pass and tensor.shape not in weights:  # no batch multiplies the weights
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    def end_pass(tensor: torch.Tensor) -> torch.Tensor:
        nonlocal is_first_pass
        is_first_pass = False
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, end_pass):
        trainer.steps(1)
    return sum(storage.nbytes() for storage in saved.values())
