"""Defines the one function that runs on a Ray worker, and the options that it is submitted with."""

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

# Ray shows every GPU to a task that asks for none, and torch's optimisers would then start CUDA on the first.
# CUDA reads its mask once a process, so each kind of task has its own environment, and with it its own workers.
HIDE_GPUS: dict[str, Any] = {"runtime_env": {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}}
GPU_WORKER_ENV: dict[str, Any] = {"runtime_env": {"env_vars": {"CVRUNNER_GPU_WORKER": "1"}}}


def on_node(node: str) -> dict[str, Any]:
    """Returns the Ray options that pin a task or an actor to this node."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


@dataclass(frozen=True)
class DriverInfo:
    """The ids and the actor with which a worker fetches the driver's files."""

    node_id: str
    run_id: str  # names the run's cache on each node
    file_server: Any  # the FileServer actor, or None on a private Ray of one node


_imports_done = False


def serialize_work(work: Work, pickle_by_value: Collection[str] = ()) -> bytes:
    """Pickles the work, with the code of these modules' packages. The worker imports any other package by name."""
    imported = {name.partition(".")[0] for name in pickle_by_value} & set(sys.modules)
    packages = imported - cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as registered:
        for name in packages:
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return cloudpickle.dumps(work)


def _deserialize_work(work: bytes) -> Work:
    """Unpickles the work with the garbage collector paused.

    The first call makes the worker's imports, which the collector would slow by a fifth and then scan ever after.
    """
    global _imports_done
    gc.disable()
    try:
        return cloudpickle.loads(work)
    finally:
        if not _imports_done:
            gc.freeze()
        _imports_done = True
        gc.enable()


def run_on_worker(work: bytes, request: Request, driver: DriverInfo) -> Iterator[tuple[Any, ExecutionInfo]]:
    """Runs serialized work on this Ray worker, and yields what `run_work` yields."""
    context = ray.get_runtime_context()
    here, gpus = context.get_node_id(), context.get_accelerator_ids()["GPU"]

    def read(path: Path, offset: int) -> bytes:
        return ray.get(driver.file_server.read.remote(path, offset))

    node = Node(here, gpus)
    if here != driver.node_id:
        node = RemoteNode(here, gpus, cache=node_cache(here, driver.run_id), read=read)
    yield from run_work(_deserialize_work(work), request, node)
