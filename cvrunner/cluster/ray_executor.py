"""Hands tasks to Ray, longest first, and tries again those whose worker or node was lost."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from cvrunner.cluster.file_server import FileServer, clear_node_cache
from cvrunner.cluster.ray_gpu_pool import Cards
from cvrunner.cluster.ray_worker import NO_CARDS, Driver, on_node, packed, perform_on_worker
from cvrunner.cluster.resources import OomBackoff, Request, Resources, describe_nodes
from cvrunner.cluster.tasks import Task, TaskQueue
from cvrunner.core.errors import GpuOutOfMemory, RunError, TaskError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.phrases import counted, duration
from cvrunner.core.progress import Progress

POLL_SECONDS = 0.5
# Tasks beyond the free slots wait inside Ray, where an autoscaler sees them and a new node finds them.
LEAST_BACKLOG = 8
# A task may be sent to a worker that has just died; that costs a moment, and is not the task's fault.
FALSE_STARTS = 32
CLEAN_UP_SECONDS = 3

# Ray would retry out-of-memory kills without end, so the attempts are counted here.
_perform = ray.remote(max_retries=0, max_calls=0)(perform_on_worker)
_clear_node_cache = ray.remote(num_cpus=0, max_retries=0)(clear_node_cache)


@dataclass(frozen=True)
class ExecutorOptions:
    attached: bool  # to a cluster that may grow
    concurrent_fits: int | None
    retries: int
    wait_seconds: float


@dataclass
class Flight:
    """One attempt at a task."""

    task: Task
    request: Request  # the task's own, or a larger one after a lack of memory
    node: str = ""  # once it has begun


@contextmanager
def ray_executor(
    inputs: Path, limits: ExecutorOptions, progress: Progress, tick: Callable[[], None]
) -> Iterator["RayExecutor"]:
    """`inputs` is the folder of the driver's files that tasks may ask for."""
    executor = RayExecutor(inputs, limits, progress, tick)
    try:
        yield executor
    finally:
        # A scheduler's SIGTERM may have ended Ray too, and then its calls wait for a minute and kill this process.
        closing = Thread(target=_close, args=[executor], daemon=True)
        closing.start()
        closing.join(2 * CLEAN_UP_SECONDS if sys.exception() else None)


def _close(executor: "RayExecutor") -> None:
    with suppress(RayError):
        executor.close()


class RayExecutor:
    def __init__(self, inputs: Path, limits: ExecutorOptions, progress: Progress, tick: Callable[[], None]) -> None:
        self._limits, self._progress, self._tick = limits, progress, tick
        here = ray.get_runtime_context().get_node_id()
        file_server: Any = None
        if limits.attached or len(self.nodes()) > 1:
            file_server = ray.remote(FileServer).options(
                num_cpus=0, max_restarts=-1, max_task_retries=3, **on_node(here)
            )
            file_server = file_server.remote(inputs)
        self._driver = Driver(here, fingerprint(str(inputs)), file_server)
        self._queue = TaskQueue([], progress.changed)
        self._flying: dict[Any, Flight] = {}
        self._cards, self._crowding = Cards(), OomBackoff()
        self._false_starts: Counter[str] = Counter()
        self._visited: set[str] = set()

    def nodes(self) -> list[Resources]:
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def run(self, tasks: Sequence[Task]) -> None:
        self._queue = TaskQueue(tasks, self._progress.changed)
        last_active, announced = time.monotonic(), False
        while self._queue.waiting or self._flying:
            nodes = self.nodes()
            self._submit(nodes)
            requests = {stream: flight.request for stream, flight in self._flying.items()}
            requests |= {reference: request for reference, (request, _) in self._cards.starting.items()}
            ready, _ = ray.wait(list(requests), timeout=POLL_SECONDS)
            for stream in ready and ray.wait(list(requests), num_returns=len(requests), timeout=0)[0]:
                (self._receive if stream in self._flying else self._cards.arrived)(stream)
            self._progress.changed()
            self._tick()
            if ready or not requests or any(flight.node for flight in self._flying.values()):
                last_active, announced = time.monotonic(), False
                continue
            request = next(iter(requests.values()))
            wanted = f"a node with {request} free; the cluster has {describe_nodes(nodes)}"
            idle = time.monotonic() - last_active
            if idle > self._limits.wait_seconds:
                raise RunError(f"Gave up after {duration(idle)} of waiting for {wanted}. See --wait-minutes.")
            if not announced and (not request.slots(nodes) or idle > 60):
                self._progress.say(f"Waiting up to {duration(self._limits.wait_seconds)} for {wanted}.")
                announced = True

    def _submit(self, nodes: list[Resources]) -> None:
        ready = self._queue.ready()
        flying = Counter(flight.request for flight in self._flying.values())
        fits = sum(flight.task.status.kind != "fold" for flight in self._flying.values())
        requests = {task.request: self._crowding.request(task.request) for task in self._queue.waiting}
        windows = {request: self._window(request, nodes) for request in requests.values()}
        without_worker: Counter[Request] = Counter()
        for task in ready:
            request, is_fit = requests[task.request], task.status.kind != "fold"
            full = flying[request] >= windows[request] or (is_fit and fits == self._limits.concurrent_fits)
            if full:
                continue
            flying[request] += 1
            fits += is_fit
            if request.gpus and not self._cards.has_idle(request):
                without_worker[request] += 1
                continue
            self._queue.take(task)
            self._flying[self._start(task, request, nodes)] = Flight(task, request)
        self._cards.provide(without_worker, {requests[task.request] for task in self._queue.waiting})

    def _start(self, task: Task, request: Request, nodes: list[Resources]) -> Any:
        arguments = packed(task.work(), task.pickle_by_value), request, self._driver
        if request.gpus:
            return self._cards.submit(request, task.name, *arguments)
        options = NO_CARDS if self._limits.attached or any(node.get("GPU") for node in nodes) else {}
        return _perform.options(num_cpus=request.cpus, memory=request.memory or None, name=task.name, **options).remote(
            *arguments
        )

    def _window(self, request: Request, nodes: list[Resources]) -> int:
        slots = request.slots(nodes)
        return slots + max(slots, LEAST_BACKLOG) if self._limits.attached else max(slots, 1)

    def _receive(self, stream: Any) -> None:
        flight = self._flying[stream]
        task = flight.task
        try:
            event, place = ray.get(next(stream))
        except StopIteration:
            del self._flying[stream]
            self._cards.ended(stream, well=True)
            self._queue.mark(task, "done")
        except RayError as error:
            del self._flying[stream]
            if not self._cards.ended(stream, well=False):
                ray.cancel(stream, force=False)
            self._handle(flight, error)
        else:
            if event is None:
                flight.node = place["node"]
                self._visited.add(flight.node)
                task.status.node = place["host"]
                self._queue.mark(task, "running")
            else:
                task.receive(event, place)

    def _makes_room(self, flight: Flight, cause: BaseException) -> bool:
        """Whether the task ran out of memory beside others, of which there will now be fewer."""
        if isinstance(cause, GpuOutOfMemory):
            return self._crowding.back_off_gpu(flight.request)
        if not isinstance(cause, OutOfMemoryError) or not flight.node:
            return False
        node: Resources = next((each["Resources"] for each in ray.nodes() if each["NodeID"] == flight.node), {})
        others = sum(other.node == flight.node for other in self._flying.values())
        return self._crowding.back_off_node(flight.request, node, 1 + others)

    def _handle(self, flight: Flight, error: RayError) -> None:
        task, cause = flight.task, error.cause if isinstance(error, RayTaskError) else error
        if self._makes_room(flight, cause):
            self._progress.say(f"Trying {task.status.title} again, with fewer at once: it ran out of memory.")
            self._queue.put_back(task)
            return
        if not isinstance(cause, RayError):
            # The work itself raised, and would do so again.
            self._queue.fail(task, cause)
            return
        loss = f"its worker or node was lost ({type(cause).__name__})"
        if out_of_memory := isinstance(cause, OutOfMemoryError):
            loss = "its node ran out of memory; lower --batch-size or --image-size"
        if task.status.state == "waiting" and not out_of_memory and self._false_starts[task.name] < FALSE_STARTS:
            self._false_starts[task.name] += 1
        else:
            task.status.losses += 1
            if task.status.losses > self._limits.retries:
                self._queue.fail(task, TaskError(f"gave up after {counted(task.status.losses, 'attempt')}: {loss}"))
                return
            self._progress.say(f"Trying {task.status.title} again: {loss}.")
        self._queue.put_back(task)

    def close(self) -> None:
        """Stops what still runs, and removes the images from the nodes."""
        self._cards.close()
        for stream, flight in self._flying.items():
            if not flight.request.gpus:
                ray.cancel(stream, force=True)
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        others = (self._visited & alive) - {self._driver.node}
        if clearing := [_clear_node_cache.options(**on_node(node)).remote(node, self._driver.run) for node in others]:
            ray.wait(clearing, num_returns=len(clearing), timeout=CLEAN_UP_SECONDS if self._flying else 60)
        if self._driver.file_server:
            ray.kill(self._driver.file_server)
