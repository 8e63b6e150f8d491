"""What a node has. It needs only the standard library and psutil, since it must also run where packages are missing."""

import os
import platform
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path
from shutil import disk_usage

from cvrunner.core.gpus import Gpu, installed_gpus
from cvrunner.core.versions import installed_versions

# What a worker imports
PACKAGES = (
    *("ray", "torch", "torchvision", "timm", "accelerate", "numpy", "pandas", "scipy", "scikit-learn", "pyarrow"),
    *("pillow", "safetensors", "filelock", "psutil", "threadpoolctl"),
)


@dataclass(frozen=True)
class NodeInfo:
    host: str
    versions: dict[str, str]
    gpus: list[Gpu]
    driver_error: str
    memory: float  # free bytes
    scratch: str
    scratch_free: float
    scratch_error: str


def node_cache_root() -> Path:
    return Path(os.environ.get("CVRUNNER_NODE_CACHE") or tempfile.gettempdir())


def node_info() -> NodeInfo:
    import psutil  # Ray brings one along

    cards, driver_error, scratch, free, scratch_error = [], "", node_cache_root(), 0, ""
    try:
        cards = installed_gpus()
    except OSError as error:
        driver_error = str(error)
    try:
        free = free_bytes_if_writable(scratch)
    except OSError as error:
        scratch_error = error.strerror or str(error)
    versions = {"python": platform.python_version(), **installed_versions(PACKAGES)}
    memory = psutil.virtual_memory().available
    return NodeInfo(socket.gethostname(), versions, cards, driver_error, memory, str(scratch), free, scratch_error)


def nearest_existing(folder: Path) -> Path:
    return next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())


def free_bytes_if_writable(folder: Path) -> int:
    with tempfile.TemporaryFile(dir=nearest_existing(folder)) as file:
        file.write(b"cvrunner")
        file.flush()
    return disk_usage(nearest_existing(folder)).free
