"""The one function that runs on a Ray worker."""

import gc
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ray
import torch
from threadpoolctl import threadpool_limits

from cvrunner.cluster.files import Node, node_cache
from cvrunner.cluster.tasks import Request, Work
from cvrunner.training.device import release_memory


@dataclass(frozen=True)
class Driver:
    node: str
    run: str
    courier: Any


@cache
def _settle() -> None:
    # The collection after each fit then skips the many objects that the imports made.
    gc.freeze()


def perform(work: Work, request: Request, driver: Driver) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yields (event, where it happened), beginning with an event of None."""
    _settle()
    context = ray.get_runtime_context()
    gpus = context.get_accelerator_ids()["GPU"]

    def read(path: Path, offset: int) -> bytes:
        return ray.get(driver.courier.read.remote(path, offset))

    here = context.get_node_id()
    node = Node(bool(gpus) and torch.cuda.is_available(), node_cache(here, driver.run), read)
    if here == driver.node:
        node.read = None
    place = {
        "host": socket.gethostname(),
        "node": here,
        "pid": os.getpid(),
        "gpus": gpus,
        "device": torch.cuda.get_device_name() if node.gpu else "cpu",
        "threads": request.cpus,
        "started": time.time(),
        "fetched": node.fetched,
    }
    yield None, place
    torch.set_num_threads(request.cpus)
    try:
        with threadpool_limits(request.cpus):
            for event in work(node):
                yield event, place | {"ended": time.time()}
    finally:
        if node.gpu:
            release_memory()
