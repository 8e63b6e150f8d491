"""Keeps a pool of Ray actors, each of which holds its share of a GPU from one task to the next.

CUDA reads its device mask once a process, and Ray gives a plain task any free GPU with any idle worker. An actor
keeps both, and with them its imports, its compiled code and its images.
"""

import socket
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from cvrunner.cluster import ranks
from cvrunner.cluster.ray_worker import GPU_WORKER_ENV, run_on_worker
from cvrunner.cluster.resources import Request
from cvrunner.core.errors import RunError

MAX_FAILED_STARTS = 32  # in a row

Place = tuple[str, ...]  # a node and a GPU


@ray.remote
class GpuActor:
    """An actor that runs one task at a time on the GPU that Ray gave it."""

    _listener: socket.socket | None = None

    def places(self, *others: list[Place]) -> list[Place]:
        """Returns its node and its GPU, and then those of the other ranks."""
        context = ray.get_runtime_context()
        return [(context.get_node_id(), *context.get_accelerator_ids()["GPU"]), *chain(*others)]

    def listen(self) -> ranks.Address:
        self._listener = ranks.listen(ray.util.get_node_ip_address())
        return self._listener.getsockname()[:2]

    def join(self, rank: int, count: int, first: ranks.Address) -> list[Place]:
        ranks.join(rank, count, first, ray.util.get_node_ip_address(), self._listener)
        return self.places() if rank else []

    def run(self, *arguments: Any) -> Iterator[Any]:
        yield from run_on_worker(*arguments)

    def follow(self, *arguments: Any) -> None:
        """Runs a task as a further rank, whose events are the first one's."""
        for _ in run_on_worker(*arguments):
            pass


def start_gpu_actor(request: Request, **options: Any) -> Any:
    resources = {"num_cpus": request.cpus, "num_gpus": request.gpus, "memory": request.memory or None}
    return GpuActor.options(**resources, **GPU_WORKER_ENV, **options).remote()  # type: ignore[attr-defined]


@dataclass(eq=False)
class GpuWorker:
    """A worker serves one request, with an actor for each of its ranks."""

    request: Request
    share: float  # of a GPU, which may be more than the request asks for
    actors: list[Any]
    group: Any = None  # the placement group of several ranks
    places: Sequence[Place] = ()  # of its ranks, once it has started
    followers: list[Any] = field(default_factory=list)  # the calls of its further ranks that have not ended

    @classmethod
    def start(cls, request: Request, share: float) -> tuple[Any, "GpuWorker"]:
        """Returns a reference that is ready when the worker is, and the worker."""
        if request.ranks == 1:
            actor = start_gpu_actor(replace(request, gpus=share))
            return actor.places.remote(), cls(request, share, [actor])
        # Ray grants a group all its GPUs or none, so two that wait never hold what the other needs.
        bundle = {"CPU": request.cpus, "GPU": 1.0} | ({"memory": request.memory} if request.memory else {})
        group = ray.util.placement_group([bundle] * request.ranks, "PACK")
        places = (PlacementGroupSchedulingStrategy(group, rank) for rank in range(request.ranks))
        actors = [start_gpu_actor(request, scheduling_strategy=place) for place in places]
        first = actors[0].listen.remote()
        joined = [actor.join.remote(rank, len(actors), first) for rank, actor in enumerate(actors)]
        return actors[0].places.remote(*joined), cls(request, share, actors, group)

    def run(self, name: str, *arguments: Any) -> Any:
        self.followers = [actor.follow.options(name=name).remote(*arguments) for actor in self.actors[1:]]
        return self.actors[0].run.options(name=name).remote(*arguments)

    def kill(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
        if self.group:
            ray.util.remove_placement_group(self.group)


class GpuWorkerPool:
    """The GPU workers of one executor, each of which is starting, idle or busy."""

    def __init__(self) -> None:
        self.starting: dict[Any, GpuWorker] = {}  # by the reference that is ready when the worker is
        self._idle: list[GpuWorker] = []
        self._busy: dict[Any, GpuWorker] = {}  # by its task's stream
        self._failed_starts = 0
        self.used_nodes: set[str] = set()

    def has_idle(self, request: Request) -> bool:
        return any(worker.request == request for worker in self._idle)

    def submit(self, request: Request, name: str, *arguments: Any) -> Any:
        """Starts a task on the idle worker of this request whose GPU has least to do, and returns its events."""
        load = Counter(worker.places[0] for worker in self._busy.values())
        worker = min((each for each in self._idle if each.request == request), key=lambda each: load[each.places[0]])
        self._idle.remove(worker)
        self._busy[stream := worker.run(name, *arguments)] = worker
        return stream

    def failed_ranks(self) -> list[tuple[Any, RayError]]:
        """Returns the stream and the error of each task whose further rank failed, as its first may wait for ever."""
        failed = []
        for stream, worker in self._busy.items():
            if worker.followers:
                ended, worker.followers = ray.wait(worker.followers, num_returns=len(worker.followers), timeout=0)
                try:
                    ray.get(ended)
                except RayError as error:
                    failed.append((stream, error))
        return failed

    def trim(self, shares: Mapping[Request, Sequence[float]]) -> None:
        """Kills each idle worker that has no task to come, or that holds more of a GPU than any is now to have."""
        self._kill_idle([each for each in self._idle if each.share > max(shares.get(each.request, ()), default=0)])

    def scale(self, wanted: Counter[Request], shares: Mapping[Request, Sequence[float]]) -> None:
        """Keeps exactly the `wanted` workers starting. All the workers of a request are to have its `shares`."""
        missing = wanted.copy()
        for reference, worker in reversed(list(self.starting.items())):
            if Counter(each.request for each in self.starting.values())[worker.request] > wanted[worker.request]:
                self.starting.pop(reference).kill()
            else:
                missing[worker.request] -= 1
        for request in missing.elements():
            held = Counter(each.share for each in self._workers if each.request == request)
            share = max(Counter(shares[request]) - held, default=min(shares[request]))
            reference, worker = GpuWorker.start(request, share)
            self.starting[reference] = worker
        # An idle worker's next task may be waiting for the very task that needs its GPU.
        self._kill_idle([each for each in self._idle if wanted and each.request not in wanted])

    def finish_start(self, reference: Any) -> None:
        """Makes a worker idle once it has started. Raises RunError if too many in a row have failed to start."""
        worker = self.starting.pop(reference)
        try:
            worker.places = ray.get(reference)
        except RayError as error:
            worker.kill()
            self._failed_starts += 1
            if self._failed_starts == MAX_FAILED_STARTS:
                raise RunError(f"No worker can start on the cluster's GPUs: {error}") from None
        else:
            self._failed_starts = 0
            self.used_nodes.update(place[0] for place in worker.places)
            self._idle.append(worker)

    def release(self, stream: Any, reusable: bool) -> bool:
        """Frees the worker of a finished task, and returns whether the task ran in this pool.

        A worker is not reused after an error, which may have corrupted its CUDA context.
        """
        if worker := self._busy.pop(stream, None):
            if reusable:
                self._idle.append(worker)
            else:
                worker.kill()
        return bool(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()

    @property
    def _workers(self) -> list[GpuWorker]:
        return [*self.starting.values(), *self._idle, *self._busy.values()]

    def _kill_idle(self, workers: list[GpuWorker]) -> None:
        for worker in workers:
            self._idle.remove(worker)
            worker.kill()
