"""The one function that runs on a Ray worker, and the options that it is sent with."""

import gc
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cvrunner.cluster.file_server import RemoteNode, node_cache
from cvrunner.cluster.node import ExecutionInfo, Node, run_work
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Work

# Ray shows every card to a task that asks for none, and torch's optimisers would then start CUDA on the first.
# CUDA reads its mask once a process, so each kind of task has its own environment, and with it its own workers.
NO_CARDS: dict[str, Any] = {"runtime_env": {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}}
OWN_PROCESS: dict[str, Any] = {"runtime_env": {"env_vars": {"CVRUNNER_CARD_WORKER": "1"}}}


def on_node(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


@dataclass(frozen=True)
class Driver:
    node: str
    run: str
    file_server: Any


_has_worked = False


def packed(work: Work, carries: Collection[str] = ()) -> bytes:
    """The packages of these modules go as code. Any other goes by its name, for the worker to import."""
    packages = {name.partition(".")[0] for name in carries} & set(
        sys.modules
    ) - cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as registered:
        for name in packages:
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return cloudpickle.dumps(work)


def _unpacked(work: bytes) -> Work:
    """The first makes the worker's imports. The collector would slow them by a fifth, and walk them ever after."""
    global _has_worked
    gc.disable()
    try:
        return cloudpickle.loads(work)
    finally:
        if not _has_worked:
            gc.freeze()
        _has_worked = True
        gc.enable()


def perform_on_worker(work: bytes, request: Request, driver: Driver) -> Iterator[tuple[Any, ExecutionInfo]]:
    context = ray.get_runtime_context()
    here, gpus = context.get_node_id(), context.get_accelerator_ids()["GPU"]

    def read(path: Path, offset: int) -> bytes:
        return ray.get(driver.file_server.read.remote(path, offset))

    node = Node(here, gpus)
    if here != driver.node:
        node = RemoteNode(here, gpus, cache=node_cache(here, driver.run), read=read)
    yield from run_work(_unpacked(work), request, node)
