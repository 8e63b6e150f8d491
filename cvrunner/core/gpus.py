"""Whether the installed torch can use this machine's NVIDIA cards, and what to install if it cannot."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

# NVIDIA's oldest driver for each major version of CUDA
LEAST_DRIVER = {11: 450, 12: 525, 13: 580}
# torch's builds, the newest first: their tag, their CUDA, and the oldest and newest cards that they have code for
BUILDS = (("cu130", 13, 7.5, 12.9), ("cu126", 12, 5.0, 9.9))


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    capability: float  # 0 where the driver is too old to say


@dataclass(frozen=True)
class TorchBuild:
    version: str
    cuda: str | None
    architectures: Sequence[str]  # such as sm_80; none if CUDA cannot start
    starts: bool


def installed_gpus() -> list[Gpu]:
    """As the driver sees them, whatever torch does. Raises OSError if the driver is there but does not answer."""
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
    """Why this process cannot train on the card that it was given. Empty if it can, or if the machine has none."""
    import torch

    try:
        cards = installed_gpus()
    except OSError as error:
        return (
            "" if torch.cuda.is_available() else f"The NVIDIA driver does not answer ({error}). Reinstall it or reboot."
        )
    if cards and torch.cuda.is_available():  # a machine's cards may differ
        major, minor = torch.cuda.get_device_capability()
        cards = [Gpu(torch.cuda.get_device_name(), cards[0].driver, major + minor / 10)]
    return describe_incompatibility(cards[0], torch_build()) if cards else ""


def describe_incompatibility(card: Gpu, build: TorchBuild) -> str:
    driver = int(card.driver.partition(".")[0])
    compiled = [int("".join(filter(str.isdigit, name))) / 10 for name in build.architectures]
    if not build.cuda:
        cause = "is built without CUDA"
    elif driver < (needed := LEAST_DRIVER.get(int(build.cuda.partition(".")[0]), 0)):
        cause = f"is built for CUDA {build.cuda}, which needs driver {needed} or later"
    elif card.capability and compiled and card.capability < min(compiled):
        cause = f"needs a compute capability of {min(compiled)} or more, and this card has {card.capability}"
    elif not build.starts:
        cause = "cannot start CUDA"
    else:
        return ""
    fault = f"torch {build.version} {cause}, so it cannot use the {card.name} under driver {card.driver}."
    return f"{fault} {_remedy(card, build)}"


def _remedy(card: Gpu, build: TorchBuild) -> str:
    driver, release = int(card.driver.partition(".")[0]), build.version.partition("+")[0]
    fitting = [(tag, cuda) for tag, cuda, oldest, newest in BUILDS if oldest <= (card.capability or 7.5) <= newest]
    if not fitting:
        return "No wheel of this torch has code for that card. Use --gpus-per-fit 0."
    for tag, cuda in fitting:
        if driver >= LEAST_DRIVER[cuda]:
            if build.cuda and build.cuda.startswith(f"{cuda}."):
                return "The wheel suits it: check that this process may use the card, and that the driver is loaded."
            return f"Install the wheel torch=={release}+{tag} and its torchvision, from PyTorch's own index."
    tag, cuda = fitting[-1]
    return f"Install driver {LEAST_DRIVER[cuda]} or later, and the wheel torch=={release}+{tag}."
