"""The one function that runs on a Ray worker."""

import gc
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ray

from cvrunner.cluster.node import Node, Place, perform
from cvrunner.cluster.ray_files import RemoteNode, node_cache
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Work


@dataclass(frozen=True)
class Driver:
    node: str
    run: str
    courier: Any


@cache
def _settle() -> None:
    # The collection after each fit then skips the many objects that the imports made.
    gc.freeze()


def perform_on_worker(work: Work, request: Request, driver: Driver) -> Iterator[tuple[Any, Place]]:
    _settle()
    context = ray.get_runtime_context()
    here, gpus = context.get_node_id(), context.get_accelerator_ids()["GPU"]

    def read(path: Path, offset: int) -> bytes:
        return ray.get(driver.courier.read.remote(path, offset))

    node = Node(here, gpus)
    if here != driver.node:
        node = RemoteNode(here, gpus, cache=node_cache(here, driver.run), read=read)
    yield from perform(work, request, node)
