"""Brings instances from the store of bags to the training device, a bounded number at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cvrunner.inputs.bags.store import BagIndex, BagStore, InstanceRange
from cvrunner.models.dataset import Batch, Dataset, InputSpec
from cvrunner.models.device import to_device
from cvrunner.models.fit import FitJob

# On a CPU, so few stay in its cache.
INSTANCES_AT_ONCE = {"cpu": 1024, "cuda": 16_384}


class BagDataset(Dataset):
    """Instances reach the network in the store's type of number, which may be float16."""

    def __init__(self, store: BagStore) -> None:
        self.store, self.spec = store, InputSpec(store.index.width)

    @classmethod
    def open(cls, index: BagIndex, path: Path) -> Self:
        return cls(BagStore(path, index))

    def __len__(self) -> int:
        return len(self.store)

    def batches(
        self, rows: np.ndarray, random: np.random.Generator, job: FitJob, device: torch.device
    ) -> Iterator[Batch]:
        """Yields at most `max_bag_size` instances of each bag, all of which are equally likely."""
        sizes, cap = self.store.index.sizes[rows], job.recipe.max_bag_size
        starts = random.integers(sizes) * (sizes > cap)
        samples = list(map(InstanceRange, rows.tolist(), starts.tolist(), sizes.clip(max=cap).tolist()))
        for first in range(0, len(rows), job.recipe.batch_size):
            step = range(len(rows))[first : first + job.recipe.batch_size]
            for part in _parts(samples, step, INSTANCES_AT_ONCE[device.type]):
                inputs = self._instances(samples[part], device), _mask(samples[part], device)
                yield Batch(inputs, part, (part.stop - part.start) / len(step), part.stop == step.stop)

    @torch.no_grad()
    def predict(self, network: Any, rows: np.ndarray, device: torch.device) -> np.ndarray:
        """Scores each whole bag alone. A network that has `forward_blocks` gets it in blocks, which is quicker."""
        network.eval()
        logits, block = None, INSTANCES_AT_ONCE[device.type]
        for position, row in enumerate(rows.tolist()):
            size = int(self.store.index.sizes[row])
            if hasattr(network, "forward_blocks"):
                blocks = (InstanceRange(row, start, min(block, size - start)) for start in range(0, size, block))
                own = network.forward_blocks(self._instances([each], device) for each in blocks)
            else:
                whole = [InstanceRange(row, 0, size)]
                own = network(self._instances(whole, device), _mask(whole, device))[0]
            # A small tensor kept for each bag could keep the allocator from reusing the large blocks around it.
            logits = torch.empty((len(rows), len(own)), device=device) if logits is None else logits
            logits[position] = own
        assert logits is not None
        return logits.cpu().numpy()

    def _instances(self, ranges: Sequence[InstanceRange], device: torch.device) -> Tensor:
        index, count = self.store.index, sum(each.count for each in ranges)
        staging = torch.empty((count, index.width), dtype=getattr(torch, index.dtype), pin_memory=device.type == "cuda")
        self.store.read(ranges, staging.numpy())
        return staging.to(device, non_blocking=True)


def _parts(samples: Sequence[InstanceRange], step: range, most: int) -> Iterator[slice]:
    """Cuts one step's bags into parts of at most so many instances, unless a single bag has more."""
    first, held = step.start, 0
    for position in step:
        if held and held + samples[position].count > most:
            yield slice(first, position)
            first, held = position, 0
        held += samples[position].count
    yield slice(first, step.stop)


def _mask(ranges: Sequence[InstanceRange], device: torch.device) -> Tensor:
    return to_device(np.eye(len(ranges), dtype=bool).repeat([each.count for each in ranges], axis=1), device)


def synthetic_bags(instances: int, features: int, rows: int) -> BagDataset:
    """Returns so many bags of noise, which are in memory already."""
    index = BagIndex(np.full(rows, instances), features, "float16")
    noise = np.random.default_rng(0).random((rows * instances, features), np.float32).astype(index.dtype)
    return BagDataset(BagStore(noise.tobytes(), index))
