"""Checks whether the installed torch can use this machine's NVIDIA GPUs, and says what to install if it cannot."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

# NVIDIA's oldest driver for each major version of CUDA
MIN_DRIVER = {11: 450, 12: 525, 13: 580}
# torch's builds, the newest first: their tag, their CUDA, and the oldest and newest GPUs that they have code for
BUILDS = (("cu130", 13, 7.5, 12.9), ("cu126", 12, 5.0, 9.9))


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU, with its driver's version and its compute capability."""

    name: str
    driver: str
    capability: float  # 0 where the driver is too old to say


@dataclass(frozen=True)
class TorchBuild:
    """The installed torch, and the CUDA version and architectures that it was compiled for."""

    version: str
    cuda: str | None
    architectures: Sequence[str]  # such as sm_80; none if CUDA cannot start
    cuda_available: bool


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


def torch_build() -> TorchBuild:
    import torch

    return TorchBuild(torch.__version__, torch.version.cuda, torch.cuda.get_arch_list(), torch.cuda.is_available())


@cache
def gpu_fault() -> str:
    """Returns why this process cannot train on its GPU, or an empty string if it can or the machine has none."""
    import torch

    try:
        gpus = installed_gpus()
    except OSError as error:
        return (
            "" if torch.cuda.is_available() else f"The NVIDIA driver does not answer ({error}). Reinstall it or reboot."
        )
    if gpus and torch.cuda.is_available():  # a machine's GPUs may differ
        major, minor = torch.cuda.get_device_capability()
        gpus = [Gpu(torch.cuda.get_device_name(), gpus[0].driver, major + minor / 10)]
    return describe_incompatibility(gpus[0], torch_build()) if gpus else ""


def describe_incompatibility(gpu: Gpu, build: TorchBuild) -> str:
    """Returns why this build of torch cannot use the GPU and what to do about it, or an empty string if it can."""
    driver = int(gpu.driver.partition(".")[0])
    compiled = [int("".join(filter(str.isdigit, name))) / 10 for name in build.architectures]
    if not build.cuda:
        cause = "is built without CUDA"
    elif driver < (needed := MIN_DRIVER.get(int(build.cuda.partition(".")[0]), 0)):
        cause = f"is built for CUDA {build.cuda}, which needs driver {needed} or later"
    elif gpu.capability and compiled and gpu.capability < min(compiled):
        cause = f"needs a compute capability of {min(compiled)} or more, and this GPU has {gpu.capability}"
    elif not build.cuda_available:
        cause = "cannot start CUDA"
    else:
        return ""
    fault = f"torch {build.version} {cause}, so it cannot use the {gpu.name} under driver {gpu.driver}."
    return f"{fault} {_remedy(gpu, build)}"


def _remedy(gpu: Gpu, build: TorchBuild) -> str:
    driver, release = int(gpu.driver.partition(".")[0]), build.version.partition("+")[0]
    fitting = [(tag, cuda) for tag, cuda, oldest, newest in BUILDS if oldest <= (gpu.capability or 7.5) <= newest]
    if not fitting:
        return "No wheel of this torch has code for that GPU. Use --gpus-per-fit 0."
    for tag, cuda in fitting:
        if driver >= MIN_DRIVER[cuda]:
            if build.cuda and build.cuda.startswith(f"{cuda}."):
                return "The wheel suits it: check that this process may use the GPU, and that the driver is loaded."
            return f"Install the wheel torch=={release}+{tag} and its torchvision, from PyTorch's own index."
    tag, cuda = fitting[-1]
    return f"Install driver {MIN_DRIVER[cuda]} or later, and the wheel torch=={release}+{tag}."
