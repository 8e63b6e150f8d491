"""Asks torch whether it can use this machine's GPUs, and says why not, or why a GPU is left unused."""

import os
import shutil
import subprocess
import warnings
from dataclasses import dataclass
from functools import cache

from cvrunner.core.errors import GpuOutOfMemory

WHEELS = "https://pytorch.org/get-started/locally/"
ACCELERATOR_NAMES = {"mps": "This Mac's GPU", "xpu": "This machine's Intel GPU"}


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU, with its driver's version and its compute capability."""

    name: str
    driver: str
    capability: float  # 0 where the driver is too old to say


def installed_gpus() -> list[Gpu]:
    """Returns the GPUs that nvidia-smi lists, whether or not torch can use them. Raises OSError if it fails."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        command = [program, f"--query-gpu={fields}", "--format=csv,noheader"]
        if not (answer := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
            rows = ([*line.split(", "), "0"] for line in answer.stdout.splitlines())
            return [Gpu(row[0], row[1], float(row[2]) if row[2][:1].isdigit() else 0) for row in rows]
    raise OSError(f"nvidia-smi fails: {' '.join((answer.stdout + answer.stderr).split())}")


@cache
def gpu_fault() -> str:
    """Returns why this process cannot train on its GPU, or an empty string if it can or the machine has none.

    It runs a kernel, because CUDA starts even on a GPU that the wheel has no code for. That makes this process's CUDA
    context, so it raises GpuOutOfMemory if other processes have filled the GPU.
    """
    import torch

    try:
        gpus = installed_gpus()
    except OSError as error:
        if not torch.cuda.is_available():
            return f"The NVIDIA driver does not answer ({error}). Reinstall it or reboot."
        gpus = []
    if not gpus and not torch.cuda.is_available():
        return ""
    with warnings.catch_warnings(record=True, action="always") as warned:
        if not (error_text := _kernel_error()):
            return ""
    # A machine's GPUs may differ, and only a CUDA that has started knows which one this process holds.
    name = torch.cuda.get_device_name() if torch.cuda.is_initialized() else gpus[0].name if gpus else "GPU"
    driver = f" under driver {gpus[0].driver}" if gpus else ""
    # As CUDA starts, torch warns of a GPU that it has no code for, and lists its wheels that have some.
    wheels = [line.strip() for each in warned for line in str(each.message).splitlines() if "pip install" in line]
    if wheels:
        remedy = f"Install one of these wheels, with its torchvision. {'. '.join(dict.fromkeys(wheels))}"
    else:
        remedy = f"Choose a wheel for this GPU and driver at {WHEELS} or use --gpus-per-fit 0."
    return f"torch {torch.__version__} cannot use the {name}{driver}: {error_text}. {remedy}"


def _kernel_error() -> str:
    """Returns the first line of torch's error if it cannot compute on the current GPU, or else an empty string."""
    import torch

    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:  # a CPU's wheel asserts
        if "out of memory" in str(error):
            raise GpuOutOfMemory("The GPU has no memory left for one more process. See what else runs on it.") from None
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return ""


def unsupported_gpu() -> str:
    """Returns a sentence if torch sees a GPU of a kind that cvrunner does not train on, such as a Mac's."""
    import torch

    kind = getattr(torch.accelerator.current_accelerator(), "type", "cuda")  # what the wheel is built for
    if kind == "cuda" or not torch.accelerator.is_available():
        return ""
    name = ACCELERATOR_NAMES.get(kind, f"This machine's {kind} device")
    return f"{name} is not used, because cvrunner supports only CUDA GPUs."


def unused_gpu_warning() -> str:
    """Returns a warning if this machine has a GPU, and yet work runs on its CPU without the user having said so."""
    import torch

    # A CUDA GPU that torch counts is used or refused, and one that the user hid needs no warning.
    is_settled = torch.cuda.device_count() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    cause = unsupported_gpu() or ("" if is_settled else gpu_fault())
    return cause and f"Warning: this runs on the CPU. {cause}"
