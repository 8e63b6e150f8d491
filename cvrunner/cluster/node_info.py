"""Describes a node's packages, GPUs, memory and scratch disk, for `cvrunner doctor`.

It needs only the standard library and psutil, and asks torch only if that imports, since it must also run where
packages are missing.
"""

import os
import platform
import socket
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shutil import disk_usage

from cvrunner.core.gpus import Gpu, installed_gpus, unsupported_gpu
from cvrunner.core.versions import installed_versions

# A worker imports these, so every node needs them.
PACKAGES = (
    *("ray", "torch", "torchvision", "timm", "accelerate", "numpy", "pandas", "scipy", "scikit-learn", "pyarrow"),
    *("pillow", "safetensors", "filelock", "psutil", "pydantic", "threadpoolctl"),
)


@dataclass(frozen=True)
class NodeInfo:
    """The packages and hardware of one node. An error field is empty if that check succeeded."""

    host: str
    versions: dict[str, str]
    gpus: list[Gpu]
    driver_error: str
    memory: float  # free bytes
    scratch: str
    scratch_free: float
    scratch_error: str
    unsupported_gpu: str  # a sentence, if the node has a GPU that is not CUDA's


def node_cache_root() -> Path:
    """Returns the folder in which this node keeps its copies of the driver's files."""
    return Path(os.environ.get("CVRUNNER_NODE_CACHE") or tempfile.gettempdir())


def node_info() -> NodeInfo:
    import psutil  # Ray brings one along

    gpus, driver_error, scratch, free, scratch_error = [], "", node_cache_root(), 0, ""
    try:
        gpus = installed_gpus()
    except OSError as error:
        driver_error = str(error)
    try:
        free = free_bytes_if_writable(scratch)
    except OSError as error:
        scratch_error = error.strerror or str(error)
    versions = {"python": platform.python_version(), **installed_versions(PACKAGES)}
    memory = psutil.virtual_memory().available
    host, other = socket.gethostname(), ""
    with suppress(ImportError, OSError):  # the training step reports a torch that is missing or broken
        other = unsupported_gpu()
    return NodeInfo(host, versions, gpus, driver_error, memory, str(scratch), free, scratch_error, other)


def nearest_existing(folder: Path) -> Path:
    """Returns the folder if it exists, or else its nearest ancestor that does."""
    return next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())


def free_bytes_if_writable(folder: Path) -> int:
    """Returns the free space on the folder's disk. Raises OSError if a file cannot be written there."""
    with tempfile.TemporaryFile(dir=nearest_existing(folder)) as file:
        file.write(b"cvrunner")
        file.flush()
    return disk_usage(nearest_existing(folder)).free
