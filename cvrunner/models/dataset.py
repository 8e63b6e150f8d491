"""What a learner sees of an input on the node where it trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from cvrunner.backbones.backbone import Backbone
from cvrunner.cluster.node import Node, SharedFile
from cvrunner.models.fit import FitJob

if TYPE_CHECKING:
    import torch

# A network is called with a batch of one of these forms:
#   images: (batch, 3, size, size) normalised pixels, or of scans (batch, planes, 3, size, size) or a 3-D backbone's;
#   bags: the (instances, features) of all its bags, and a (bags, instances) mask of the instances of each;
#   vectors: (batch, features).
Form = Literal["images", "bags", "vectors"]
EVALUATION_BATCH = {"cpu": 8, "cuda": 64}  # images


@dataclass(frozen=True)
class InputSpec:
    """A model builds its network from this description of the rows."""

    features: int = 0  # of each vector or instance
    backbone: Backbone | None = None  # that the images were prepared for
    weights: bytes | None = None  # that the backbone starts from; random ones otherwise
    instances: float = 1  # of an average row in a training step
    planes: int = 0  # the slices of each scan that a 2-D backbone is shown


@dataclass(frozen=True)
class Batch:
    """A batch is one forward pass. Several may add up their gradients for one step, which bounds the memory."""

    inputs: tuple["torch.Tensor", ...]
    positions: slice  # among the epoch's rows
    share: float = 1  # of its step's rows; with 0 it only keeps its rank in step with the others
    ends_step: bool = True


class Dataset(ABC):
    """A dataset holds all of a cohort's rows, and serves any of them to a network."""

    spec: InputSpec

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batches(
        self, rows: np.ndarray, random: np.random.Generator, job: FitJob, device: "torch.device"
    ) -> Iterator[Batch]:
        """Yields one epoch's training batches, in the order of `rows`, without waiting for the device."""

    @abstractmethod
    def predict(self, network: "torch.nn.Module", rows: np.ndarray, device: "torch.device") -> np.ndarray:
        """Returns the network's output for each row, without augmentation. No row's output depends on another's."""


@dataclass(frozen=True)
class SharedDataset:
    """A node opens this dataset from the driver's files, which it fetches if it must."""

    make: Callable[..., Dataset]  # from the paths of the files on that node
    files: tuple[SharedFile, ...]

    def open(self, node: Node) -> Dataset:
        return self.make(*map(node.file, self.files))


class Vectors(Dataset):
    """Each row is one vector of features, such as an image's embedding or a bag's mean."""

    def __init__(self, source: Path | np.ndarray) -> None:
        self.values = np.load(source, mmap_mode="r") if isinstance(source, Path) else source
        self.spec = InputSpec(self.values.shape[1])

    def __len__(self) -> int:
        return len(self.values)

    def batches(
        self, rows: np.ndarray, random: np.random.Generator, job: FitJob, device: "torch.device"
    ) -> Iterator[Batch]:
        for part in batch_parts(len(rows), job):
            yield Batch((self._on(device, rows[part.positions]),), *part)

    def predict(self, network: "torch.nn.Module", rows: np.ndarray, device: "torch.device") -> np.ndarray:
        return network.eval()(self._on(device, rows)).detach().float().cpu().numpy()

    def _on(self, device: "torch.device", rows: np.ndarray) -> "torch.Tensor":
        from cvrunner.models.device import to_device

        return to_device(np.asarray(self.values[rows], np.float32), device)


def batch_slices(rows: int, batch_size: int) -> Iterator[slice]:
    """Cuts an epoch into batches. A last batch of one row joins the one before, as batch normalisation needs two."""
    starts = range(0, rows - 1, batch_size)
    return map(slice, starts, [*starts[1:], rows])


class Part(NamedTuple):
    """These are the fields of a `Batch` after its inputs."""

    positions: slice
    share: float
    ends_step: bool


def batch_parts(rows: int, job: FitJob) -> Iterator[Part]:
    """Cuts each of an epoch's batches into parts of at least two rows, and yields those of the job's rank."""
    for batch in batch_slices(rows, job.recipe.batch_size):
        size = batch.stop - batch.start
        count = min(job.recipe.gradient_accumulation, size // 2)
        edges = [batch.start + size * number // count for number in range(count + 1)]
        own = list(pairwise(edges))[job.rank :: job.ranks]
        for start, stop in own:
            yield Part(slice(start, stop), (stop - start) / size, stop == own[-1][1])
        if not own:
            yield Part(slice(*edges[:2]), 0, True)
