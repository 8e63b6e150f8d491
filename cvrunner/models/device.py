"""The training device: its precision, how batches reach it, and how a step is compiled for it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import DistributedDataParallelKwargs, patch_environment
from torch import Tensor

from cvrunner.cluster.node import naming_gpu_memory
from cvrunner.cluster.ranks import WITHOUT_PEER_ACCESS, rank_environment
from cvrunner.core.errors import InputError, TaskError
from cvrunner.core.gpus import gpu_fault
from cvrunner.models.accelerate_private import own_accelerate_state

# Under srun or mpirun, accelerate would take a fit for one rank of a distributed job, and wait for the others.
ONE_PROCESS = {"LOCAL_RANK": -1, "WORLD_SIZE": 1, "PMI_SIZE": 1, "OMPI_COMM_WORLD_SIZE": 1, "MV2_COMM_WORLD_SIZE": 1}
COMPILE_BACKEND = "inductor"


def cpu_capabilities() -> Mapping[str, Any]:
    return torch.cpu.get_capabilities()


def has_usable_gpu() -> bool:
    """Returns whether a command that works in its own process has a GPU. One that torch cannot use is an error."""
    if torch.cuda.device_count() and (fault := gpu_fault()):
        raise InputError(f"{fault} Or hide the GPU, with CUDA_VISIBLE_DEVICES set to nothing.")
    return torch.cuda.is_available()


def best_precision(gpu: bool) -> str:
    """Chooses mixed precision only where the hardware has it, because emulating it is slower than fp32."""
    if gpu:
        major, _ = torch.cuda.get_device_capability()
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    abilities = cpu_capabilities()
    return "bf16" if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else "fp32"


@contextmanager
def accelerated(gpu: bool, precision: str, cudnn_benchmark: bool = False, ranks: int = 1) -> Iterator[Accelerator]:
    """Yields an Accelerator that inherits nothing from this process's last fit. Several ranks must have joined."""
    if precision == "fp16" and not gpu:
        raise TaskError("fp16 needs a GPU. Set `precision: fp32` to train on a CPU.")
    # Some networks have weights that their features do not depend on.
    parallel = DistributedDataParallelKwargs(find_unused_parameters=True)
    mixed = "no" if precision == "fp32" else precision
    with own_accelerate_state(), naming_gpu_memory(), _cudnn_settings(cudnn_benchmark):
        with patch_environment(**(rank_environment() if ranks > 1 else ONE_PROCESS | WITHOUT_PEER_ACCESS)):
            accelerator = Accelerator(cpu=not gpu, mixed_precision=mixed, kwargs_handlers=[parallel])
        try:
            yield accelerator
        finally:
            accelerator.free_memory()


@contextmanager
def _cudnn_settings(benchmark: bool) -> Iterator[None]:
    """Makes fp32 mean that. By default, cuDNN would convolve it in TF32, which has the digits of fp16."""
    cudnn: Any = torch.backends.cudnn
    # torch has two ways to set this. Only the newer can always be read, and only the older keeps both alike.
    callers = cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.benchmark, cudnn.allow_tf32 = benchmark, False
    try:
        yield
    finally:
        cudnn.allow_tf32 = callers[1] == "tf32"
        cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = callers


def free_gpu_bytes() -> int:
    """Returns what torch could still allocate. CUDA counts the blocks that torch has cached as taken."""
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copies an array without making the host wait for the device."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def _forward(network: torch.nn.Module, *inputs: Tensor) -> Tensor:
    # This is the class's own method: accelerate wraps each instance's in a new function, which would be compiled anew.
    return type(network).forward(network, *inputs)


@cache
def compiled_forward(device: str) -> Callable[..., Tensor]:
    """Returns a forward pass that takes the network as an argument, so that one compilation serves every fit.

    On a GPU it replays CUDA graphs, since a batch of 32 is bound by kernel launches.
    """
    mode = "reduce-overhead" if device == "cuda" else None
    return torch.compile(_forward, backend=COMPILE_BACKEND, dynamic=False, mode=mode)
