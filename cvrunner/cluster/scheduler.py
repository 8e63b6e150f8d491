"""Hands tasks to Ray, longest first, and tries again those whose worker or node was lost."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cvrunner.cluster.cards import Cards
from cvrunner.cluster.files import Courier, clear_node_cache
from cvrunner.cluster.tasks import Request, Resources, Task, Work, describe_nodes
from cvrunner.cluster.worker import Driver, perform
from cvrunner.errors import RunError, counted
from cvrunner.fingerprint import fingerprint
from cvrunner.progress import Progress, State, duration
from cvrunner.training.recipe import FitError

POLL_SECONDS = 0.5
# Tasks beyond the free slots wait inside Ray, where an autoscaler sees them and a new node finds them.
LEAST_BACKLOG = 8
# A task may be sent to a worker that has just died; that costs a moment, and is not the task's fault.
FALSE_STARTS = 32
CLEAN_UP_SECONDS = 3

# Ray would retry out-of-memory kills without end, so the attempts are counted here.
_perform = ray.remote(max_retries=0, max_calls=0)(perform)
_clear_node_cache = ray.remote(num_cpus=0, max_retries=0)(clear_node_cache)


@dataclass(frozen=True)
class Limits:
    attached: bool  # to a cluster that may grow
    concurrent_fits: int | None
    retries: int
    wait_seconds: float


@contextmanager
def scheduling(inputs: Path, limits: Limits, progress: Progress, tick: Callable[[], None]) -> Iterator["Scheduler"]:
    """`inputs` is the folder of the driver's files that tasks may ask for."""
    scheduler = Scheduler(inputs, limits, progress, tick)
    try:
        yield scheduler
    finally:
        with suppress(RayError):
            scheduler.close()


class Scheduler:
    def __init__(self, inputs: Path, limits: Limits, progress: Progress, tick: Callable[[], None]) -> None:
        self._limits, self._progress, self._tick = limits, progress, tick
        here = ray.get_runtime_context().get_node_id()
        courier: Any = None
        if limits.attached or len(self.nodes()) > 1:
            courier = ray.remote(Courier).options(num_cpus=0, max_restarts=-1, max_task_retries=3, **_on(here))
            courier = courier.remote(inputs)
        self._driver = Driver(here, fingerprint(str(inputs)), courier)
        self._queue: list[Task] = []
        self._blocked: set[Task] = set()  # of the queue
        self._flying: dict[Any, Task] = {}
        self._cards = Cards()
        self._false_starts: Counter[str] = Counter()
        self._visited: set[str] = set()

    def nodes(self) -> list[Resources]:
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def run(self, tasks: Sequence[Task]) -> None:
        """Returns when each task is done, has failed, or was skipped because one before it failed."""
        self._progress.tasks.update({task.name: task.progress for task in tasks})
        self._queue = sorted(tasks, key=lambda task: -task.progress.cost)
        self._blocked = set(tasks)
        last_active, announced = time.monotonic(), False
        while self._queue or self._flying:
            nodes = self.nodes()
            self._unblock()
            self._submit(nodes)
            requests = {stream: task.request for stream, task in self._flying.items()}
            requests |= {reference: request for reference, (request, _) in self._cards.starting.items()}
            ready, _ = ray.wait(list(requests), timeout=POLL_SECONDS)
            for stream in ready and ray.wait(list(requests), num_returns=len(requests), timeout=0)[0]:
                (self._receive if stream in self._flying else self._cards.arrived)(stream)
            self._progress.changed()
            self._tick()
            if ready or not requests or self._progress.having("running"):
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

    def _unblock(self) -> None:
        """Frees the tasks whose turn has come, and ends those that need no worker."""
        ended = True
        while ended:
            ended = False
            for task in [task for task in self._queue if task in self._blocked]:
                before = (self._progress.tasks[name] for name in task.after)
                blocker = next((each for each in before if not each.lets_others_follow), None)
                if blocker and blocker.state in ("waiting", "running"):
                    continue
                self._blocked.remove(task)
                if state := "skipped" if blocker else self._try_shortcut(task):
                    self._queue.remove(task)
                    self._set(task, state)
                    ended = True

    def _try_shortcut(self, task: Task) -> State | None:
        try:
            if not (task.shortcut and task.shortcut()):
                return None
        except FitError as error:
            task.progress.error = str(error)
            return "failed"
        task.progress.cost = 0
        return "done"

    def _submit(self, nodes: list[Resources]) -> None:
        flying = Counter(task.request for task in self._flying.values())
        fits = sum(task.progress.kind != "fold" for task in self._flying.values())
        windows = {request: self._window(request, nodes) for request in {task.request for task in self._queue}}
        without_worker: Counter[Request] = Counter()
        for task in list(self._queue):
            request, is_fit = task.request, task.progress.kind != "fold"
            full = flying[request] >= windows[request] or (is_fit and fits == self._limits.concurrent_fits)
            if full or task in self._blocked:
                continue
            flying[request] += 1
            fits += is_fit
            if request.gpus and not self._cards.has_idle(request):
                without_worker[request] += 1
                continue
            self._queue.remove(task)
            self._flying[self._start(task, task.work())] = task
        self._cards.provide(without_worker, {task.request for task in self._queue})

    def _start(self, task: Task, work: Work) -> Any:
        request = task.request
        if request.gpus:
            return self._cards.submit(request, task.name, work, request, self._driver)
        return _perform.options(num_cpus=request.cpus, name=task.name).remote(work, request, self._driver)

    def _window(self, request: Request, nodes: list[Resources]) -> int:
        slots = request.slots(nodes)
        return slots + max(slots, LEAST_BACKLOG) if self._limits.attached else max(slots, 1)

    def _receive(self, stream: Any) -> None:
        task = self._flying[stream]
        try:
            event, place = ray.get(next(stream))
        except StopIteration:
            del self._flying[stream]
            self._cards.ended(stream, well=True)
            self._set(task, "done")
        except RayError as error:
            del self._flying[stream]
            if not self._cards.ended(stream, well=False):
                ray.cancel(stream, force=False)
            self._handle(task, error)
        else:
            if event is None:
                self._visited.add(place["node"])
                task.progress.node = place["host"]
                self._set(task, "running")
            else:
                task.receive(event, place)

    def _handle(self, task: Task, error: RayError) -> None:
        cause = error.cause if isinstance(error, RayTaskError) else error
        if not isinstance(cause, RayError):
            # The work itself raised, and would do so again.
            task.progress.error = str(cause) if isinstance(cause, FitError) else f"{type(cause).__name__}: {cause}"
            self._set(task, "failed")
            return
        loss = f"its worker or node was lost ({type(cause).__name__})"
        if out_of_memory := isinstance(cause, OutOfMemoryError):
            loss = "its node ran out of memory; lower --max-concurrent-fits or --batch-size"
        if task.progress.state == "waiting" and not out_of_memory and self._false_starts[task.name] < FALSE_STARTS:
            self._false_starts[task.name] += 1
        else:
            task.progress.losses += 1
            if task.progress.losses > self._limits.retries:
                task.progress.error = f"gave up after {counted(task.progress.losses, 'attempt')}: {loss}"
                self._set(task, "failed")
                return
            self._progress.say(f"Trying {task.progress.title} again: {loss}.")
        self._set(task, "waiting")
        self._queue.insert(0, task)

    def _set(self, task: Task, state: State) -> None:
        task.progress.state = state
        self._progress.changed(task.progress)

    def close(self) -> None:
        """Stops what still runs, and removes the images from the nodes."""
        self._cards.close()
        for stream, task in self._flying.items():
            if not task.request.gpus:
                ray.cancel(stream, force=True)
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        others = (self._visited & alive) - {self._driver.node}
        if clearing := [_clear_node_cache.options(**_on(node)).remote(node, self._driver.run) for node in others]:
            ray.wait(clearing, num_returns=len(clearing), timeout=CLEAN_UP_SECONDS if self._flying else 60)
        if self._driver.courier:
            ray.kill(self._driver.courier)


def _on(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}
