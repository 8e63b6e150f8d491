"""Keeps a pool of Ray actors, each of which holds its fraction of a GPU from one task to the next.

CUDA reads its device mask once a process, and Ray gives a plain task any free GPU with any idle worker. An actor
keeps both, and with them its imports, its compiled code and its images.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import ray
from ray.exceptions import RayError

from cvrunner.cluster.ray_worker import GPU_WORKER_ENV, run_on_worker
from cvrunner.cluster.resources import Request
from cvrunner.core.errors import RunError

MAX_FAILED_STARTS = 32  # in a row


@ray.remote
class GpuWorker:
    """An actor that runs one task at a time on the GPU that Ray gave it."""

    def ready(self) -> None:
        pass

    def run(self, *arguments: Any) -> Iterator[Any]:
        yield from run_on_worker(*arguments)


def start_gpu_worker(request: Request, **options: Any) -> Any:
    resources = {"num_cpus": request.cpus, "num_gpus": request.gpus, "memory": request.memory or None}
    return GpuWorker.options(**resources, **GPU_WORKER_ENV, **options).remote()  # type: ignore[attr-defined]


class GpuWorkerPool:
    """The GPU workers of one executor, each of which is starting, idle or busy."""

    def __init__(self) -> None:
        self.starting: dict[Any, tuple[Request, Any]] = {}  # by the reference that is ready when the worker is
        self._idle: list[tuple[Request, Any]] = []
        self._busy: dict[Any, tuple[Request, Any]] = {}  # by its task's stream
        self._failed_starts = 0

    def has_idle(self, request: Request) -> bool:
        return any(held == request for held, _ in self._idle)

    def submit(self, request: Request, name: str, *arguments: Any) -> Any:
        """Starts a task on an idle worker that holds this request, and returns the task's stream of events."""
        worker = next(each for each in self._idle if each[0] == request)
        self._idle.remove(worker)
        stream = worker[1].run.options(name=name).remote(*arguments)
        self._busy[stream] = worker
        return stream

    def scale(self, wanted: Counter[Request], upcoming: Collection[Request]) -> None:
        """Keeps exactly the `wanted` workers starting, and kills the idle ones that no `upcoming` request can use."""
        missing = wanted.copy()
        for reference, (request, _) in list(self.starting.items()):
            missing[request] -= 1
            if missing[request] < 0:
                ray.kill(self.starting.pop(reference)[1])
        for request in missing.elements():
            actor = start_gpu_worker(request)
            self.starting[actor.ready.remote()] = request, actor
        for worker in [each for each in self._idle if each[0] not in upcoming]:
            self._idle.remove(worker)
            ray.kill(worker[1])

    def finish_start(self, reference: Any) -> None:
        """Makes a worker idle once it has started. Raises RunError if too many in a row have failed to start."""
        worker = self.starting.pop(reference)
        try:
            ray.get(reference)
        except RayError as error:
            self._failed_starts += 1
            if self._failed_starts == MAX_FAILED_STARTS:
                raise RunError(f"No worker can start on the cluster's GPUs: {error}") from None
        else:
            self._failed_starts = 0
            self._idle.append(worker)

    def release(self, stream: Any, reusable: bool) -> bool:
        """Frees the worker of a finished task, and returns whether the task ran in this pool.

        A worker is not reused after an error, which may have corrupted its CUDA context.
        """
        if worker := self._busy.pop(stream, None):
            if reusable:
                self._idle.append(worker)
            else:
                ray.kill(worker[1])
        return bool(worker)

    def close(self) -> None:
        for _, actor in (*self.starting.values(), *self._idle, *self._busy.values()):
            ray.kill(actor)
