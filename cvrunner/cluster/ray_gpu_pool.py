"""Workers that each keep their share of a card from one task to the next.

CUDA reads its device mask once a process, and Ray gives a plain task any free card with any idle worker. An actor
keeps both, and with them its imports, its compiled code and its images.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import ray
from ray.exceptions import RayError

from cvrunner.cluster.ray_worker import OWN_PROCESS, perform_on_worker
from cvrunner.cluster.resources import Request
from cvrunner.core.errors import RunError

MOST_FAILED_STARTS = 32  # in a row


@ray.remote
class CardWorker:
    def ready(self) -> None:
        pass

    def perform(self, *arguments: Any) -> Iterator[Any]:
        yield from perform_on_worker(*arguments)


def card_worker(request: Request, **options: Any) -> Any:
    resources = {"num_cpus": request.cpus, "num_gpus": request.gpus, "memory": request.memory or None}
    return CardWorker.options(**resources, **OWN_PROCESS, **options).remote()  # type: ignore[attr-defined]


class Cards:
    def __init__(self) -> None:
        self.starting: dict[Any, tuple[Request, Any]] = {}  # by the reference that is ready when the worker is
        self._idle: list[tuple[Request, Any]] = []
        self._busy: dict[Any, tuple[Request, Any]] = {}  # by its task's stream
        self._failed_starts = 0

    def has_idle(self, request: Request) -> bool:
        return any(held == request for held, _ in self._idle)

    def submit(self, request: Request, name: str, *arguments: Any) -> Any:
        worker = next(each for each in self._idle if each[0] == request)
        self._idle.remove(worker)
        stream = worker[1].perform.options(name=name).remote(*arguments)
        self._busy[stream] = worker
        return stream

    def provide(self, wanted: Counter[Request], later: Collection[Request]) -> None:
        """Has `wanted` more workers on their way, and frees the idle ones that no `later` task can use."""
        missing = wanted.copy()
        for reference, (request, _) in list(self.starting.items()):
            missing[request] -= 1
            if missing[request] < 0:
                ray.kill(self.starting.pop(reference)[1])
        for request in missing.elements():
            actor = card_worker(request)
            self.starting[actor.ready.remote()] = request, actor
        for worker in [each for each in self._idle if each[0] not in later]:
            self._idle.remove(worker)
            ray.kill(worker[1])

    def arrived(self, reference: Any) -> None:
        worker = self.starting.pop(reference)
        try:
            ray.get(reference)
        except RayError as error:
            self._failed_starts += 1
            if self._failed_starts == MOST_FAILED_STARTS:
                raise RunError(f"No worker can start on the cluster's GPUs: {error}") from None
        else:
            self._failed_starts = 0
            self._idle.append(worker)

    def ended(self, stream: Any, well: bool) -> bool:
        """Whether the task was one of these. A worker is not used again after an error, which may have spoilt CUDA."""
        if worker := self._busy.pop(stream, None):
            if well:
                self._idle.append(worker)
            else:
                ray.kill(worker[1])
        return bool(worker)

    def close(self) -> None:
        for _, actor in (*self.starting.values(), *self._idle, *self._busy.values()):
            ray.kill(actor)
