"""What a task needs of a node, and what nodes have."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cvrunner.core.phrases import counted

Resources = Mapping[str, float]

# Each fit on a CPU takes several GB, so by default a large node runs a few fits of many threads.
CPU_FITS_A_NODE = 4


@dataclass(frozen=True)
class Request:
    cpus: int = 1
    gpus: float = 0
    memory: int = 0  # bytes; asked for only where it is what limits a node

    @property
    def tasks_per_gpu(self) -> int:
        """How many such tasks share one card."""
        return int(1 / self.gpus + 1e-9)

    def slots(self, nodes: Sequence[Resources]) -> int:
        """How many such tasks the nodes hold at once."""

        def on(node: Resources) -> int:
            by_gpu = int(node.get("GPU", 0)) * self.tasks_per_gpu if self.gpus else math.inf
            by_memory = node.get("memory", math.inf) // self.memory if self.memory else math.inf
            return int(min(node.get("CPU", 0) // self.cpus, by_gpu, by_memory))

        return sum(map(on, nodes))

    def __str__(self) -> str:
        gpus, memory = f"{self.gpus:g} GPU" if self.gpus else "", f"{self.memory / 1e9:.1f} GB" if self.memory else ""
        return " and ".join(filter(None, [counted(self.cpus, "CPU"), gpus, memory]))


def gpu_fraction(fits: int) -> float:
    """Rounded down to Ray's resolution, so that the shares never sum to more than a card."""
    return 10_000 // fits / 10_000


def fit_request(nodes: Sequence[Resources], fits: int, cpus: int | None, gpus: float | None) -> Request:
    """The user's request, or a GPU where there is one. The threads never depend on how many fits are left."""
    if gpus is None:
        gpus = 1 if any(node.get("GPU") for node in nodes) else 0
    smallest = min((int(node["CPU"]) for node in nodes if node.get("CPU")), default=1)
    sharing = min(math.ceil(fits / max(sum(bool(node.get("CPU")) for node in nodes), 1)), CPU_FITS_A_NODE)
    return Request(cpus or (1 if gpus else max(1, smallest // max(sharing, 1))), gpus)


def describe_nodes(nodes: Sequence[Resources]) -> str:
    kinds = [
        f"{counted(int(node.get('CPU', 0)), 'CPU')} and {counted(int(node.get('GPU', 0)), 'GPU')}" for node in nodes
    ]
    return "; ".join(f"{counted(kinds.count(kind), 'node')} with {kind}" for kind in dict.fromkeys(kinds))


def local_resources() -> dict[str, float]:
    """Ray's own count ignores SLURM's share of a node, and takes Apple Silicon for a GPU."""
    import joblib
    import torch

    cpus = joblib.cpu_count()
    return {"CPU": min(cpus, int(os.environ.get("SLURM_CPUS_ON_NODE", cpus))), "GPU": torch.cuda.device_count()}


class OomBackoff:
    def __init__(self) -> None:
        self._eased: dict[Request, Request] = {}

    def request(self, asked: Request) -> Request:
        """What a task that asks for this is to get."""
        while asked in self._eased:
            asked = self._eased[asked]
        return asked

    def back_off_node(self, held: Request, node: Resources, tasks: int) -> bool:
        """`tasks` ran on the node when one of them, with `held`, was killed. Whether fewer will run from now on."""
        fewer = min(tasks, held.slots([node])) - 1
        if held not in self._eased and fewer > 0 and node.get("memory"):
            self._eased[held] = replace(held, memory=int(node["memory"] / (fewer + 0.5)))
        return held in self._eased

    def back_off_gpu(self, held: Request) -> bool:
        if held not in self._eased and 0 < held.gpus <= 0.5:
            self._eased[held] = replace(held, gpus=gpu_fraction(held.tasks_per_gpu - 1))
        return held in self._eased
