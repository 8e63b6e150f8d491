"""Gated attention over a bag's instances (Ilse, Tomczak and Welling 2018)."""

from collections.abc import Iterable
from typing import Self

import torch
from safetensors.torch import load
from torch import Tensor, nn

from cvrunner.models.bag_backbone import ATTENTION, DROPOUT, HIDDEN


class GatedAttention(nn.Module):
    """A bag's logits are a linear function of its instances' weighted mean, so they are the weighted mean of theirs."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.encode = nn.Sequential(nn.Linear(features, HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT))
        self.gates = nn.Linear(HIDDEN, 2 * ATTENTION)
        self.score = nn.Linear(ATTENTION, 1, bias=False)
        self.head = nn.Linear(HIDDEN, outputs)

    @classmethod
    def trained(cls, weights: bytes) -> Self:
        state = load(weights)
        with torch.device("meta"):
            network = cls(len(state["mean"]), len(state["head.bias"]))
        network.load_state_dict(state, assign=True)
        return network.eval()

    def of_instances(self, instances: Tensor) -> tuple[Tensor, Tensor]:
        """From (instances, features): attention scores before the softmax, (instances,), and (instances, outputs)."""
        hidden = self.encode(instances.to(torch.float32, copy=True).sub_(self.mean).mul_(self.scale))
        content, gate = self.gates(hidden).chunk(2, dim=1)
        return self.score(content.tanh() * gate.sigmoid())[:, 0], self.head(hidden)

    def forward(self, instances: Tensor, belongs: Tensor) -> Tensor:
        """(bags, outputs). `belongs` is (bags, instances), and says which instances are each bag's."""
        scores, logits = self.of_instances(instances)
        return torch.where(belongs, scores, -torch.inf).softmax(dim=1) @ logits

    @torch.no_grad()
    def of_whole_bag(self, blocks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """Of one bag that comes in blocks: attention that sums to 1, (instances,), and (instances, outputs) logits."""
        scores, logits = zip(*map(self.of_instances, blocks), strict=True)
        return torch.cat(scores).softmax(dim=0), torch.cat(logits)
