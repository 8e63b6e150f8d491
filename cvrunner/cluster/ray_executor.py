"""Submits tasks to Ray, longest first, and retries those whose worker or node was lost."""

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
from cvrunner.cluster.ray_gpu_pool import GpuWorkerPool
from cvrunner.cluster.ray_worker import HIDE_GPUS, DriverInfo, on_node, run_on_worker, serialize_work
from cvrunner.cluster.resources import OomBackoff, Request, Resources, describe_nodes
from cvrunner.cluster.tasks import Task, TaskQueue
from cvrunner.core.errors import GpuOutOfMemory, RankLost, RunError, TaskError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.phrases import counted, duration
from cvrunner.core.progress import Progress

POLL_SECONDS = 0.5
# Tasks beyond the free slots wait inside Ray, where an autoscaler sees them and a new node finds them.
MIN_PENDING_TASKS = 8
SHORT_TASKS_PER_SLOT = 3
# A task may be sent to a worker that has just died; that costs a moment, and is not the task's fault.
MAX_DISPATCH_FAILURES = 32
CLEAN_UP_SECONDS = 3

# Ray would retry out-of-memory kills without end, so the attempts are counted here.
_run_on_worker = ray.remote(max_retries=0, max_calls=0)(run_on_worker)
_clear_node_cache = ray.remote(num_cpus=0, max_retries=0)(clear_node_cache)


@dataclass(frozen=True)
class ExecutorOptions:
    """The settings of a RayExecutor."""

    attached: bool  # whether this is a cluster that may grow, and not a private Ray
    concurrent_fits: int | None
    retries: int
    wait_seconds: float


@dataclass
class RunningTask:
    """One attempt at a task, from its submission to Ray until it ends."""

    task: Task
    request: Request  # the task's own, or a larger one after a lack of memory
    node: str = ""  # empty until the task has begun


@contextmanager
def ray_executor(
    inputs: Path, options: ExecutorOptions, progress: Progress, on_poll: Callable[[], None]
) -> Iterator["RayExecutor"]:
    """Yields an executor, and closes it afterwards. `inputs` holds the driver's files that tasks may ask for."""
    executor = RayExecutor(inputs, options, progress, on_poll)
    try:
        yield executor
    finally:
        # A scheduler's SIGTERM may have stopped Ray too, and then its calls block for a minute.
        closing = Thread(target=_close, args=[executor], daemon=True)
        closing.start()
        closing.join(2 * CLEAN_UP_SECONDS if sys.exception() else None)


def _close(executor: "RayExecutor") -> None:
    with suppress(RayError):
        executor.close()


class RayExecutor:
    """An executor on the Ray that this process is connected to. It calls `on_poll` each time it polls its tasks."""

    def __init__(self, inputs: Path, options: ExecutorOptions, progress: Progress, on_poll: Callable[[], None]) -> None:
        self._options, self._progress, self._on_poll = options, progress, on_poll
        here = ray.get_runtime_context().get_node_id()
        file_server: Any = None
        if options.attached or len(self.nodes()) > 1:
            actor: Any = ray.remote(FileServer)
            file_server = actor.options(num_cpus=0, max_restarts=-1, max_task_retries=3, **on_node(here)).remote(inputs)
        self._driver = DriverInfo(here, fingerprint(str(inputs)), file_server)
        self._queue = TaskQueue([], progress.changed)
        self._running: dict[Any, RunningTask] = {}
        self._gpu_pool, self._backoff = GpuWorkerPool(), OomBackoff()
        self._dispatch_failures: Counter[str] = Counter()
        self._used_nodes: set[str] = set()
        # Beside another program, a larger share than was asked for might never come free.
        gpus = ray.available_resources().get("GPU", 0), ray.cluster_resources().get("GPU", 0)
        self._may_spread = not options.attached or gpus[0] >= gpus[1]

    def nodes(self) -> list[Resources]:
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def run(self, tasks: Sequence[Task]) -> None:
        self._queue = TaskQueue(tasks, self._progress.changed)
        last_active, announced = time.monotonic(), False
        while self._queue.waiting or self._running:
            nodes = self.nodes()
            self._submit(nodes)
            requests = {stream: attempt.request for stream, attempt in self._running.items()}
            requests |= {reference: worker.request for reference, worker in self._gpu_pool.starting.items()}
            ready, _ = ray.wait(list(requests), timeout=POLL_SECONDS)
            for stream in ready and ray.wait(list(requests), num_returns=len(requests), timeout=0)[0]:
                (self._receive if stream in self._running else self._gpu_pool.finish_start)(stream)
            for stream, error in self._gpu_pool.failed_ranks():
                self._end_in_error(stream, error)
            self._progress.changed()
            self._on_poll()
            if ready or not requests or any(attempt.node for attempt in self._running.values()):
                last_active, announced = time.monotonic(), False
                continue
            request = next(iter(requests.values()))
            wanted = f"{request.in_words}; the cluster has {describe_nodes(nodes)}"
            idle = time.monotonic() - last_active
            if idle > self._options.wait_seconds:
                raise RunError(f"Gave up after {duration(idle)} of waiting for {wanted}. See --wait-minutes.")
            if not announced and (not request.slots(nodes) or idle > 60):
                self._progress.say(f"Waiting up to {duration(self._options.wait_seconds)} for {wanted}.")
                announced = True

    def _submit(self, nodes: list[Resources]) -> None:
        """Submits as many ready tasks as the limits allow, and starts GPU workers for those that lack one."""
        ready = self._queue.ready()
        submitted = Counter(attempt.request for attempt in self._running.values())
        fits = sum(attempt.task.status.kind != "fold" for attempt in self._running.values())
        requests = {task.request: self._backoff.request(task.request) for task in self._queue.waiting}
        limits = {request: self._max_submitted(request, nodes) for request in requests.values()}
        shares = self._shares(submitted + Counter(requests[task.request] for task in self._queue.waiting), nodes)
        self._gpu_pool.trim(shares)
        without_worker: Counter[Request] = Counter()
        for task in ready:
            request, is_fit = requests[task.request], task.status.kind != "fold"
            most = limits[request] * (SHORT_TASKS_PER_SLOT if task.is_short else 1)
            full = submitted[request] >= most or (is_fit and fits == self._options.concurrent_fits)
            if full:
                continue
            submitted[request] += 1
            fits += is_fit
            if request.gpus and not self._gpu_pool.has_idle(request):
                without_worker[request] += 1
                continue
            self._queue.remove(task)
            self._running[self._start(task, request, nodes)] = RunningTask(task, request)
        self._gpu_pool.scale(without_worker, shares)

    def _shares(self, left: Counter[Request], nodes: list[Resources]) -> dict[Request, list[float]]:
        """Returns the shares of a GPU that the workers of each request are to hold, given its tasks that are left."""
        waiting = {self._backoff.request(request) for request in {task.request for task in self._queue.waiting}}
        return {
            request: request.spread(nodes, min(left[request], self._options.concurrent_fits or left[request]))
            if self._may_spread
            else [request.gpus]
            for request in waiting
            if request.gpus
        }

    def _start(self, task: Task, request: Request, nodes: list[Resources]) -> Any:
        arguments = serialize_work(task.work(), task.pickle_by_value), request, self._driver
        if request.gpus:
            return self._gpu_pool.submit(request, task.name, *arguments)
        options = HIDE_GPUS if self._options.attached or any(node.get("GPU") for node in nodes) else {}
        resources: dict[str, Any] = {"num_cpus": request.cpus, "memory": request.memory or None}
        return _run_on_worker.options(name=task.name, **resources, **options).remote(*arguments)

    def _max_submitted(self, request: Request, nodes: list[Resources]) -> int:
        """Returns how many tasks with this request may be in Ray at once, whether running or pending."""
        slots = request.slots(nodes)
        return slots + max(slots, MIN_PENDING_TASKS) if self._options.attached else max(slots, 1)

    def _receive(self, stream: Any) -> None:
        """Handles the next item of a task's stream: an event, its end or an error."""
        attempt = self._running[stream]
        task = attempt.task
        try:
            event, info = ray.get(next(stream))
        except StopIteration:
            del self._running[stream]
            self._gpu_pool.release(stream, reusable=True)
            self._queue.mark(task, "done")
        except RayError as error:
            self._end_in_error(stream, error)
        else:
            if event is None:
                attempt.node = info["node"]
                self._used_nodes.add(attempt.node)
                task.status.node = info["host"]
                self._queue.mark(task, "running")
            else:
                task.receive(event, info)

    def _end_in_error(self, stream: Any, error: RayError) -> None:
        if not self._gpu_pool.release(stream, reusable=False):
            ray.cancel(stream, force=False)
        self._retry_or_fail(self._running.pop(stream), error)

    def _back_off(self, attempt: RunningTask, cause: BaseException) -> bool:
        """Returns whether the task ran out of memory beside others, and if so lets fewer of them run at once."""
        if isinstance(cause, GpuOutOfMemory):
            return self._backoff.back_off_gpu(attempt.request)
        if not isinstance(cause, OutOfMemoryError) or not attempt.node:
            return False
        node: Resources = next((each["Resources"] for each in ray.nodes() if each["NodeID"] == attempt.node), {})
        others = sum(other.node == attempt.node for other in self._running.values())
        return self._backoff.back_off_node(attempt.request, node, 1 + others)

    def _retry_or_fail(self, attempt: RunningTask, error: RayError) -> None:
        task, cause = attempt.task, error.cause if isinstance(error, RayTaskError) else error
        if self._back_off(attempt, cause):
            self._progress.say(f"Trying {task.status.title} again, with fewer at once: it ran out of memory.")
            self._queue.requeue(task)
            return
        if not isinstance(cause, RayError | RankLost):
            # The work itself raised, and would do so again.
            self._queue.fail(task, cause)
            return
        loss = f"its worker or node was lost ({type(cause).__name__})"
        if out_of_memory := isinstance(cause, OutOfMemoryError):
            loss = "its node ran out of memory; lower --batch-size or --image-size"
        never_began = task.status.state == "waiting" and not out_of_memory
        if never_began and self._dispatch_failures[task.name] < MAX_DISPATCH_FAILURES:
            self._dispatch_failures[task.name] += 1
        else:
            task.status.losses += 1
            if task.status.losses > self._options.retries:
                self._queue.fail(task, TaskError(f"gave up after {counted(task.status.losses, 'attempt')}: {loss}"))
                return
            self._progress.say(f"Trying {task.status.title} again: {loss}.")
        self._queue.requeue(task)

    def close(self) -> None:
        """Stops what still runs, and removes the images from the nodes."""
        self._gpu_pool.close()
        for stream, attempt in self._running.items():
            if not attempt.request.gpus:
                ray.cancel(stream, force=True)
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        others = ((self._used_nodes | self._gpu_pool.used_nodes) & alive) - {self._driver.node_id}
        clearing = [_clear_node_cache.options(**on_node(node)).remote(node, self._driver.run_id) for node in others]
        if clearing:
            ray.wait(clearing, num_returns=len(clearing), timeout=CLEAN_UP_SECONDS if self._running else 60)
        if self._driver.file_server:
            ray.kill(self._driver.file_server)
