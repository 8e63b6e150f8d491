"""Asks every node, and every card, one question at once."""

import time
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from cvrunner.cluster.node_info import node_info
from cvrunner.cluster.ray_gpu_pool import card_worker
from cvrunner.cluster.ray_worker import NO_CARDS, Driver, on_node, packed, perform_on_worker
from cvrunner.cluster.resources import Request, Resources
from cvrunner.cluster.tasks import Work


@dataclass
class Surveyed:
    """Each answer may be the error that came instead. A TimeoutError means that the node or card was not free."""

    address: str
    resources: Resources
    is_driver: bool
    info: Any = None
    results: list[Any] = field(default_factory=list)  # one a card, or one of its CPU; none if it runs no tasks


def inspect_nodes(work: Work, seconds: float) -> list[Surveyed]:
    deadline, here = time.monotonic() + seconds, ray.get_runtime_context().get_node_id()
    asked, workers = [], []
    for node in (node for node in ray.nodes() if node["Alive"]):
        name, resources = node["NodeID"], node["Resources"]
        facts = ray.remote(node_info).options(num_cpus=0, max_retries=0, **on_node(name)).remote()
        # Each worker keeps its card until all have answered, so no card answers twice.
        own = [card_worker(Request(0, 1), **on_node(name)) for _ in range(int(resources.get("GPU", 0)))]
        arguments = packed(work), Request(), Driver(name, "", None)
        streams = [worker.perform.remote(*arguments) for worker in own]
        if not own and resources.get("CPU"):
            task = ray.remote(perform_on_worker).options(num_cpus=0, max_retries=0, **NO_CARDS, **on_node(name))
            streams.append(task.remote(*arguments))
        asked.append((Surveyed(node["NodeManagerAddress"], resources, name == here), facts, streams))
        workers += own
    try:
        for surveyed, facts, streams in asked:
            surveyed.info = _answer(facts, deadline)
            surveyed.results = [_last_event(stream, deadline) for stream in streams]
    finally:
        for worker in workers:
            ray.kill(worker)
    return [surveyed for surveyed, _, _ in asked]


def _answer(reference: Any, deadline: float) -> Any:
    try:
        return ray.get(reference, timeout=max(deadline - time.monotonic(), 1))
    except GetTimeoutError:
        return TimeoutError()
    except RayError as error:
        return error.cause if isinstance(error, RayTaskError) else error


def _last_event(stream: Any, deadline: float) -> Any:
    if isinstance(ended := _answer(stream.completed(), deadline), BaseException):
        return ended
    last = _answer(list(stream)[-1], deadline)
    return last if isinstance(last, BaseException) else last[0]
