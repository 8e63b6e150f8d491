"""Runs one piece of work on every node and every GPU at once, for `cvrunner doctor`."""

import time
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from cvrunner.cluster.node_info import node_info
from cvrunner.cluster.ray_gpu_pool import start_gpu_actor
from cvrunner.cluster.ray_worker import HIDE_GPUS, DriverInfo, on_node, run_on_worker, serialize_work
from cvrunner.cluster.resources import Request, Resources
from cvrunner.cluster.tasks import Work


@dataclass
class NodeInspection:
    """The NodeInfo of one node, and the results of the work there.

    Each may instead be the error that was raised. A TimeoutError means that the node or GPU was not free.
    """

    address: str
    resources: Resources
    is_driver: bool
    info: Any = None
    results: list[Any] = field(default_factory=list)  # one for each GPU, or one for its CPU; none if it runs no tasks


def inspect_nodes(work: Work, seconds: float) -> list[NodeInspection]:
    """Returns an inspection of each live node, after waiting about `seconds` at most."""
    deadline, here = time.monotonic() + seconds, ray.get_runtime_context().get_node_id()
    pending, workers = [], []
    for node in (node for node in ray.nodes() if node["Alive"]):
        name, resources = node["NodeID"], node["Resources"]
        info = ray.remote(node_info).options(num_cpus=0, max_retries=0, **on_node(name)).remote()
        # Each worker keeps its GPU until all have answered, so no GPU answers twice.
        gpu_workers = [start_gpu_actor(Request(0, 1), **on_node(name)) for _ in range(int(resources.get("GPU", 0)))]
        arguments = serialize_work(work), Request(), DriverInfo(name, "", None)
        streams = [worker.run.remote(*arguments) for worker in gpu_workers]
        if not gpu_workers and resources.get("CPU"):
            task = ray.remote(run_on_worker).options(num_cpus=0, max_retries=0, **HIDE_GPUS, **on_node(name))
            streams.append(task.remote(*arguments))
        pending.append((NodeInspection(node["NodeManagerAddress"], resources, name == here), info, streams))
        workers += gpu_workers
    try:
        for inspection, info, streams in pending:
            inspection.info = _result_or_error(info, deadline)
            inspection.results = [_last_event(stream, deadline) for stream in streams]
    finally:
        for worker in workers:
            ray.kill(worker)
    return [inspection for inspection, _, _ in pending]


def _result_or_error(reference: Any, deadline: float) -> Any:
    try:
        return ray.get(reference, timeout=max(deadline - time.monotonic(), 1))
    except GetTimeoutError:
        return TimeoutError()
    except RayError as error:
        return error.cause if isinstance(error, RayTaskError) else error


def _last_event(stream: Any, deadline: float) -> Any:
    if isinstance(ended := _result_or_error(stream.completed(), deadline), BaseException):
        return ended
    last = _result_or_error(list(stream)[-1], deadline)
    return last if isinstance(last, BaseException) else last[0]
