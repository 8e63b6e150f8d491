"""The training device: its precision, and how batches reach it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import patch_environment
from torch import Tensor

from cvrunner.training.recipe import Backbone, FitError
from cvrunner.training.store import ImageStore

EVALUATION_BATCH = {"cpu": 8, "cuda": 64}
# Under srun or mpirun, accelerate would take a fit for one rank of a distributed job, and wait for the others.
ONE_PROCESS = {"LOCAL_RANK": -1, "WORLD_SIZE": 1, "PMI_SIZE": 1, "OMPI_COMM_WORLD_SIZE": 1, "MV2_COMM_WORLD_SIZE": 1}


def best_precision(gpu: bool) -> str:
    """Mixed precision only where the hardware has it: emulated, it is slower than fp32."""
    if gpu:
        major, _ = torch.cuda.get_device_capability()
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    abilities = torch.cpu.get_capabilities()
    return "bf16" if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else "fp32"


@contextmanager
def accelerated(gpu: bool, precision: str) -> Iterator[Accelerator]:
    """An Accelerator that inherits nothing from this process's last fit."""
    if precision == "fp16" and not gpu:
        raise FitError("fp16 needs a GPU. Set `precision: fp32` to train on a CPU.")
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    with patch_environment(**ONE_PROCESS):
        accelerator = Accelerator(cpu=not gpu, mixed_precision="no" if precision == "fp32" else precision)
    try:
        yield accelerator
    except torch.OutOfMemoryError:
        raise FitError(
            "The GPU ran out of memory. Raise --gpus-per-fit so that fewer fits share a card, "
            "or lower --batch-size or --image-size."
        ) from None
    finally:
        accelerator.free_memory()


def release_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Copies without making the host wait for the device."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class Normalise:
    """(batch, 3, size, size) from 0 to 255, to the backbone's channels-last input."""

    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        self._mean = 255 * torch.tensor(backbone.mean, device=device)[:, None, None]
        self._std = 255 * torch.tensor(backbone.std, device=device)[:, None, None]

    def __call__(self, images: Tensor) -> Tensor:
        return ((images - self._mean) / self._std).contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def predict(
    network: torch.nn.Module, backbone: Backbone, store: ImageStore, rows: np.ndarray, device: torch.device
) -> np.ndarray:
    """The network's output for the evaluation pixels of each row."""
    network.eval()
    normalise, size = Normalise(backbone, device), EVALUATION_BATCH[device.type]
    # Every batch is full, so that an image's output does not depend on how many others there are.
    batches = np.resize(rows, (-(-len(rows) // size), size))
    outputs = [
        network(normalise(send(store.centre_crops(batch, backbone.image_size), device).permute(0, 3, 1, 2)))
        for batch in batches
    ]
    return torch.cat(outputs)[: len(rows)].float().cpu().numpy()
