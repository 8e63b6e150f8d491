"""The training device: its precision, and how batches reach it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import patch_environment
from torch import Tensor

from cvrunner.core.errors import GpuOutOfMemory, InputError, TaskError
from cvrunner.core.gpus import gpu_fault
from cvrunner.models.accelerate_private import own_accelerate_state

# Under srun or mpirun, accelerate would take a fit for one rank of a distributed job, and wait for the others.
ONE_PROCESS = {"LOCAL_RANK": -1, "WORLD_SIZE": 1, "PMI_SIZE": 1, "OMPI_COMM_WORLD_SIZE": 1, "MV2_COMM_WORLD_SIZE": 1}


def cpu_abilities() -> Mapping[str, Any]:
    return torch.cpu.get_capabilities()


def has_card() -> bool:
    """For a command that works in its own process. A card that torch sees but cannot use is an error."""
    if torch.cuda.device_count() and (fault := gpu_fault()):
        raise InputError(f"{fault} Or hide the card, with CUDA_VISIBLE_DEVICES set to nothing.")
    return torch.cuda.is_available()


def best_precision(gpu: bool) -> str:
    """Mixed precision only where the hardware has it: emulated, it is slower than fp32."""
    if gpu:
        major, _ = torch.cuda.get_device_capability()
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    abilities = cpu_abilities()
    return "bf16" if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else "fp32"


@contextmanager
def accelerated(gpu: bool, precision: str, cudnn_benchmark: bool = False) -> Iterator[Accelerator]:
    """An Accelerator that inherits nothing from this process's last fit."""
    if precision == "fp16" and not gpu:
        raise TaskError("fp16 needs a GPU. Set `precision: fp32` to train on a CPU.")
    with own_accelerate_state():
        with patch_environment(**ONE_PROCESS):
            accelerator = Accelerator(cpu=not gpu, mixed_precision="no" if precision == "fp32" else precision)
        callers, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, cudnn_benchmark
        try:
            yield accelerator
        except torch.OutOfMemoryError:
            raise GpuOutOfMemory("The GPU ran out of memory. Lower --batch-size or --image-size.") from None
        finally:
            torch.backends.cudnn.benchmark = callers
            accelerator.free_memory()


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Copies without making the host wait for the device."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
