"""Runs a task's work on a node, in the same way under every executor.

torch is imported only for a task: the workers that serve and remove files would wait seconds for it.
"""

import gc
import os
import re
import socket
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from cvrunner.cluster.ranks import is_lost_rank
from cvrunner.cluster.resources import Request
from cvrunner.core.errors import GpuOutOfMemory, RankLost, TaskError
from cvrunner.core.gpus import gpu_fault

NO_GPU_MEMORY = re.compile(r"CUDA (\w+ )?(error|failure).*out of memory|CU[A-Z]+_STATUS_\w*ALLOC\w*_FAILED", re.I)

T = TypeVar("T")
ExecutionInfo = dict[str, Any]  # where and when something was computed; it goes into fit.json


@dataclass(frozen=True)
class SharedFile:
    """A file on the driver that tasks may read on any node."""

    name: str  # changes whenever the content does
    path: Path  # on the driver, absolute


@dataclass
class Node:
    """The machine that a task runs on, as the task's work sees it."""

    name: str
    gpu_ids: list[str]  # the GPUs that this task was given
    fetched: list[str] = field(default_factory=list)  # the files that it had to copy from the driver

    @property
    def has_gpu(self) -> bool:
        import torch

        return bool(self.gpu_ids) and torch.cuda.is_available()

    def file(self, shared: SharedFile) -> Path:
        """Returns the path at which this node can read the file."""
        return shared.path


def run_work(
    work: Callable[[Node], Iterator[Any]], request: Request, node: Node
) -> Generator[tuple[Any, ExecutionInfo], None, None]:
    """Yields each event of the work with its ExecutionInfo, after a first event of None that marks the start.

    The process's thread limits and torch's random state are restored afterwards, because workers are reused.
    """
    import torch

    if node.gpu_ids and (fault := gpu_fault()):
        raise TaskError(f"On {socket.gethostname()}: {fault}")
    info = {
        "host": socket.gethostname(),
        "node": node.name,
        "pid": os.getpid(),
        "gpus": node.gpu_ids,
        "device": torch.cuda.get_device_name() if node.has_gpu else "cpu",
        "threads": request.cpus,
        **({"ranks": request.ranks} if request.ranks > 1 else {}),
        "started": time.time(),
        "fetched": node.fetched,
    }
    yield None, info
    threads, devices = torch.get_num_threads(), [torch.cuda.current_device()] if node.has_gpu else []
    torch.set_num_threads(request.cpus)
    try:
        with threadpool_limits(request.cpus), torch.random.fork_rng(devices), naming_gpu_memory():
            for event in work(node):
                yield event, info | {"ended": time.time()}
    except RuntimeError as error:
        if request.ranks > 1 and is_lost_rank(error):
            raise RankLost(str(error)) from None
        raise
    finally:
        torch.set_num_threads(threads)
        if node.has_gpu:
            release_memory()


@contextmanager
def naming_gpu_memory() -> Iterator[None]:
    """Turns a lack of GPU memory into GpuOutOfMemory. torch has a type for it only where its own allocator fails."""
    import torch

    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, torch.OutOfMemoryError) or NO_GPU_MEMORY.search(str(error))):
            raise
        raise GpuOutOfMemory(
            "The GPU ran out of memory. Lower --batch-size or --image-size, or set `gradient_accumulation`."
        ) from None


_kept: dict[str, Any] = {}


def kept(key: str, make: Callable[[], T]) -> T:
    """Returns what this process keeps under the key from one task to the next. It keeps one thing at a time."""
    if key not in _kept:
        forget_kept()
        _kept[key] = make()
    return _kept[key]


def forget_kept() -> None:
    if _kept:
        _kept.clear()
        release_memory()


def release_memory() -> None:
    """Returns torch's cached GPU memory to CUDA, so that other tasks on that GPU can use it."""
    import torch

    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
