"""Gated attention over a bag's instances (Ilse, Tomczak and Welling 2018)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class GatedAttention(nn.Module):
    """A bag's logits are a linear function of its instances' weighted mean, so they are the weighted mean of theirs."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int, outputs: int, hidden: int, attention: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.encode = nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Dropout(dropout))
        self.gates = nn.Linear(hidden, 2 * attention)
        self.score = nn.Linear(attention, 1, bias=False)
        self.head = nn.Linear(hidden, outputs)

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
        """Returns (bags, outputs) logits. The (bags, instances) mask says which instances are each bag's."""
        scores, logits = self._score_instances(instances)
        return torch.where(mask, scores, -torch.inf).softmax(dim=1) @ logits

    def forward_blocks(self, blocks: Iterable[Tensor]) -> Tensor:
        """Returns the (outputs,) logits of one bag that comes in blocks of instances."""
        attention, logits = self.attend(blocks)
        return attention @ logits

    @torch.no_grad()
    def attend(self, blocks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns one bag's (instances,) attention, which sums to 1, and its (instances, outputs) logits."""
        scores, logits = zip(*map(self._score_instances, blocks), strict=True)
        return torch.cat(scores).softmax(dim=0), torch.cat(logits)

    def _score_instances(self, instances: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the (instances,) attention scores before the softmax, and the (instances, outputs) logits."""
        hidden = self.encode(instances.to(torch.float32, copy=True).sub_(self.mean).mul_(self.scale))
        content, gate = self.gates(hidden).chunk(2, dim=1)
        return self.score(content.tanh() * gate.sigmoid())[:, 0], self.head(hidden)
