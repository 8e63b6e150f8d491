"""Brings instances from the store of bags to the training device, a bounded number at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from cvrunner.models.device import send
from cvrunner.models.gated_attention import GatedAttention
from cvrunner.sources.bags.bag_store import BagStore, InstanceRange

# On a CPU, few enough to stay in its cache.
INSTANCES_AT_ONCE = {"cpu": 1024, "cuda": 16_384}


class BagFeed:
    def __init__(self, bags: BagStore, device: torch.device) -> None:
        self.bags, self.device, self._at_once = bags, device, INSTANCES_AT_ONCE[device.type]

    def samples(self, rows: np.ndarray, cap: int, random: np.random.Generator) -> list[InstanceRange]:
        """At most `cap` instances of each bag. All of a bag's instances are as likely."""
        sizes = self.bags.index.sizes[rows]
        starts = random.integers(sizes) * (sizes > cap)
        return list(map(InstanceRange, rows.tolist(), starts.tolist(), sizes.clip(max=cap).tolist()))

    def parts(self, samples: Sequence[InstanceRange], batch: range) -> Iterator[slice]:
        """Of one batch. Their gradients add up, so memory does not grow with the batch."""
        first, held = batch.start, 0
        for place in batch:
            if held and held + samples[place].count > self._at_once:
                yield slice(first, place)
                first, held = place, 0
            held += samples[place].count
        yield slice(first, batch.stop)

    def instances(self, ranges: Sequence[InstanceRange]) -> Tensor:
        """(instances, features), in the store's type of number."""
        index, count = self.bags.index, sum(each.count for each in ranges)
        staging = torch.empty(
            (count, index.width), dtype=getattr(torch, index.dtype), pin_memory=self.device.type == "cuda"
        )
        self.bags.read(ranges, staging.numpy())
        return staging.to(self.device, non_blocking=True)

    def belonging(self, ranges: Sequence[InstanceRange]) -> Tensor:
        """(bags, instances)"""
        return send(np.eye(len(ranges), dtype=bool).repeat([each.count for each in ranges], axis=1), self.device)

    def predict(self, network: GatedAttention, rows: np.ndarray) -> np.ndarray:
        """(rows, width) logits of whole bags. Each is scored alone, so none depends on another."""
        network.eval()
        # Made once: a small tensor kept for each bag can keep the allocator from reusing the large blocks around it.
        logits = torch.empty((len(rows), network.head.out_features), device=self.device)
        for place, row in enumerate(rows.tolist()):
            size = int(self.bags.index.sizes[row])
            blocks = (
                InstanceRange(row, start, min(self._at_once, size - start)) for start in range(0, size, self._at_once)
            )
            attention, of_instances = network.of_whole_bag(self.instances([block]) for block in blocks)
            logits[place] = attention @ of_instances
        return logits.cpu().numpy()
