"""Describes the resources that tasks request and nodes have, and enlarges a request that ran out of memory."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cvrunner.core.phrases import counted

Resources = Mapping[str, float]

# Each fit on a CPU takes several GB, so by default a large node runs a few fits of many threads.
CPU_FITS_PER_NODE = 4


@dataclass(frozen=True)
class Request:
    """The resources that each of a task's processes reserves on a node. A fraction of a GPU lets tasks share it."""

    cpus: int = 1
    gpus: float = 0
    memory: int = 0  # bytes; reserved only where it is what limits a node
    ranks: int = 1  # the processes, which may be on several nodes

    @property
    def tasks_per_gpu(self) -> int:
        """The number of such tasks that can share one GPU."""
        return int(1 / self.gpus + 1e-9)

    def slots(self, nodes: Sequence[Resources]) -> int:
        """Returns how many such tasks the nodes can run at once."""

        def on(node: Resources) -> int:
            by_gpu = int(node.get("GPU", 0)) * self.tasks_per_gpu if self.gpus else math.inf
            by_memory = node.get("memory", math.inf) // self.memory if self.memory else math.inf
            return int(min(node.get("CPU", 0) // self.cpus, by_gpu, by_memory))

        return sum(map(on, nodes)) // self.ranks

    def spread(self, nodes: Sequence[Resources], tasks: int) -> list[float]:
        """Returns a share of a GPU for each of the tasks that can run at once, so that they use every GPU.

        Ray fills a GPU that is partly taken before it begins another, and only larger shares keep it from that.
        """
        if self.gpus > 0.5 or not (tasks := min(tasks, self.slots(nodes))):
            return [self.gpus]
        # Each node's slots are dealt out to its GPUs in turn, and every GPU's first is used before any second.
        slots = sorted(
            (slot // gpus, number, slot % gpus)
            for number, node in enumerate(nodes)
            if (gpus := int(node.get("GPU", 0)))
            for slot in range(self.slots([node]))
        )
        return [
            gpu_fraction(count) for count in Counter(each[1:] for each in slots[:tasks]).values() for _ in range(count)
        ]

    @property
    def in_words(self) -> str:
        """This is what a task waits for."""
        return f"a node with {self} free" if self.ranks == 1 else f"{self} to be free"

    def __str__(self) -> str:
        gpus, memory = f"{self.gpus:g} GPU" if self.gpus else "", f"{self.memory / 1e9:.1f} GB" if self.memory else ""
        each = " and ".join(filter(None, [counted(self.cpus, "CPU"), gpus, memory]))
        return each if self.ranks == 1 else f"{self.ranks} times {each}"


def gpu_fraction(tasks_per_gpu: int) -> float:
    """Returns each task's fraction of a GPU, rounded down to Ray's resolution so that they never sum to over 1."""
    return 10_000 // tasks_per_gpu / 10_000


def ranks_for(gpus_per_fit: float | None) -> int:
    """Returns how many processes fine-tune one backbone together."""
    return max(int(gpus_per_fit or 0), 1)


def fit_request(nodes: Sequence[Resources], fits: int, cpus: int | None, gpus: float | None) -> Request:
    """Returns what each rank of a fit asks for: the user's numbers, or by default one GPU if any node has one.

    `fits` counts the whole study and not what is left of it, because the number of threads changes a fit's rounding.
    """
    if gpus is None:
        gpus = 1 if any(node.get("GPU") for node in nodes) else 0
    smallest = min((int(node["CPU"]) for node in nodes if node.get("CPU")), default=1)
    sharing = min(math.ceil(fits / max(sum(bool(node.get("CPU")) for node in nodes), 1)), CPU_FITS_PER_NODE)
    return Request(cpus or (1 if gpus else max(1, smallest // max(sharing, 1))), min(gpus, 1))


def describe_nodes(nodes: Sequence[Resources]) -> str:
    """Returns a phrase such as "2 nodes with 8 CPUs and 1 GPU"."""
    kinds = [
        f"{counted(int(node.get('CPU', 0)), 'CPU')} and {counted(int(node.get('GPU', 0)), 'GPU')}" for node in nodes
    ]
    return "; ".join(f"{counted(kinds.count(kind), 'node')} with {kind}" for kind in dict.fromkeys(kinds))


def local_resources() -> dict[str, float]:
    """Returns the CPUs and CUDA GPUs that this process may use.

    Ray's own count ignores SLURM's allocation, and takes Apple Silicon for a GPU.
    """
    import joblib
    import torch

    cpus = joblib.cpu_count()
    return {"CPU": min(cpus, int(os.environ.get("SLURM_CPUS_ON_NODE", cpus))), "GPU": torch.cuda.device_count()}


class OomBackoff:
    """Enlarges a request after a task with it ran out of memory, so that fewer tasks share a node or a GPU."""

    def __init__(self) -> None:
        self._larger: dict[Request, Request] = {}

    def request(self, request: Request) -> Request:
        """Returns the request to use in place of this one, which is itself until such a task runs out of memory."""
        while request in self._larger:
            request = self._larger[request]
        return request

    def back_off_node(self, request: Request, node: Resources, tasks: int) -> bool:
        """Reserves more memory after one of a node's `tasks` was killed. Returns whether fewer will now run at once."""
        fewer = min(tasks, replace(request, ranks=1).slots([node])) - 1
        if request not in self._larger and fewer > 0 and node.get("memory"):
            self._larger[request] = replace(request, memory=int(node["memory"] / (fewer + 0.5)))
        return request in self._larger

    def back_off_gpu(self, request: Request) -> bool:
        """Reserves a larger fraction of the GPU. Returns whether fewer tasks will now share one."""
        if request not in self._larger and 0 < request.gpus <= 0.5:
            self._larger[request] = replace(request, gpus=gpu_fraction(request.tasks_per_gpu - 1))
        return request in self._larger
