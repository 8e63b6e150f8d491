"""A unit of work, and what it needs of a node."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cvrunner.cluster.files import Node
from cvrunner.errors import counted
from cvrunner.progress import TaskProgress

Work = Callable[[Node], Iterator[Any]]
Resources = Mapping[str, float]

# Each fit on a CPU takes several GB, so by default a large node runs a few fits of many threads.
CPU_FITS_A_NODE = 4


@dataclass(frozen=True)
class Request:
    cpus: int = 1
    gpus: float = 0

    def slots(self, nodes: Sequence[Resources]) -> int:
        """How many such tasks the nodes hold at once."""

        def on(node: Resources) -> int:
            by_gpu = int(node.get("GPU", 0)) * int(1 / self.gpus + 1e-9) if self.gpus else math.inf
            return int(min(node.get("CPU", 0) // self.cpus, by_gpu))

        return sum(map(on, nodes))

    def __str__(self) -> str:
        return f"{counted(self.cpus, 'CPU')}" + (f" and {self.gpus:g} GPU" if self.gpus else "")


def fit_request(nodes: Sequence[Resources], fits: int, cpus: int | None, gpus: float | None) -> Request:
    """The user's request, or a GPU where there is one. The threads never depend on how many fits are left."""
    if gpus is None:
        gpus = 1 if any(node.get("GPU") for node in nodes) else 0
    smallest = min((int(node["CPU"]) for node in nodes if node.get("CPU")), default=1)
    sharing = min(math.ceil(fits / max(sum(bool(node.get("CPU")) for node in nodes), 1)), CPU_FITS_A_NODE)
    return Request(cpus or (1 if gpus else max(1, smallest // sharing)), gpus)


def describe_nodes(nodes: Sequence[Resources]) -> str:
    kinds = [
        f"{counted(int(node.get('CPU', 0)), 'CPU')} and {counted(int(node.get('GPU', 0)), 'GPU')}" for node in nodes
    ]
    return "; ".join(f"{counted(kinds.count(kind), 'node')} with {kind}" for kind in dict.fromkeys(kinds))


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    progress: TaskProgress
    request: Request
    work: Callable[[], Work]  # called at each attempt, so that a retry starts from the newest checkpoint
    receive: Callable[[Any, dict[str, Any]], None]  # on the driver: each thing that the work yields, and from where
    after: frozenset[str] = frozenset()
    # On the driver, once the tasks before it have ended: true if no work is left. It may raise FitError.
    shortcut: Callable[[], bool] | None = None

    @classmethod
    def on_driver(cls, name: str, progress: TaskProgress, action: Callable[[], None], after: frozenset[str]) -> "Task":
        def shortcut() -> bool:
            action()
            return True

        return cls(name, progress, Request(), lambda: lambda _: iter(()), lambda *_: None, after, shortcut)
