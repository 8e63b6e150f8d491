"""Measures the memory of one fit, from real training steps on noise."""

from dataclasses import dataclass, replace

import psutil
import torch

from cvrunner.models.device import accelerated
from cvrunner.models.dummy_training import noise_trainer
from cvrunner.models.fit import FitJob
from cvrunner.models.trainer import Trainer

# A CPU's activations grow in step with the batch, so the smallest batch tells what a whole one needs.
CPU_BATCH = 2
# CUDA graphs, with their own pool of memory, are recorded in the third step.
CARD_STEPS = 4
# Bytes a parameter beside a step's own: the best weights, and a checkpoint while it is packed and sent
KEPT_BYTES, CHECKPOINT_BYTES = 4, 32
# The backward pass holds gradients of activations beside the saved ones: a quarter more for Swin. The rest is margin.
BACKWARD_SHARE = 0.45
CUDA_CONTEXT_BYTES = 1e9


@dataclass(frozen=True)
class Footprint:
    """In bytes. The last two are 0 on a CPU."""

    memory: float
    card_memory: float = 0
    card_size: float = 0


def measure_footprint(job: FitJob, gpu: bool) -> Footprint:
    """Of the job's backbone, recipe, precision and compilation."""
    batch, parameters = job.recipe.batch_size, job.backbone.parameters
    with accelerated(gpu, job.precision, job.cudnn_benchmark) as accelerator:
        if gpu:
            torch.cuda.reset_peak_memory_stats()
            trainer = noise_trainer(job, CARD_STEPS * batch, accelerator)
            trainer.steps(1).item()
            trainer.logits(trainer.job.train.rows)
            on_card = torch.cuda.max_memory_reserved() + KEPT_BYTES * parameters + CUDA_CONTEXT_BYTES
            return Footprint(_resident() + CHECKPOINT_BYTES * parameters, on_card, torch.cuda.mem_get_info()[1])
        trainer = noise_trainer(replace(job, compile=False), CPU_BATCH, accelerator)
        activations = _saved_for_backward(trainer) * batch / CPU_BATCH * (1 + BACKWARD_SHARE)
        # A checkpoint is made between steps. The 4 are a step's gradients.
        return Footprint(
            _resident() + KEPT_BYTES * parameters + max(activations + 4 * parameters, CHECKPOINT_BYTES * parameters)
        )


def _resident() -> int:
    return psutil.Process().memory_info().rss


def _saved_for_backward(trainer: Trainer) -> int:
    """The bytes of activations in one step. Weights and their casts, which no batch multiplies, are left out."""
    sizes: dict[int, int] = {}
    weights = {shape for each in trainer.network.parameters() for shape in (each.shape, each.shape[::-1])}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.shape not in weights:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        trainer.steps(1)
    return sum(sizes.values())
