"""Gated attention over a bag's instances (Ilse, Tomczak and Welling 2018)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from cvrunner.models.networks.bags import BLOCK, BagNetwork


class GatedAttention(BagNetwork):
    """A bag's logits are a linear function of its instances' weighted mean, so they are the weighted mean of theirs."""

    def __init__(self, features: int, outputs: int, hidden: int, attention: int, dropout: float) -> None:
        super().__init__(features)
        self.encode = nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Dropout(dropout))
        self.gates = nn.Linear(hidden, 2 * attention)
        self.score = nn.Linear(attention, 1, bias=False)
        self.head = nn.Linear(hidden, outputs)

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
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

    def attribution(self, bag: Tensor) -> tuple[Tensor, Tensor]:
        attention, logits = self.attend(bag.split(BLOCK))
        return attention[:, None] * logits, attention

    def _score_instances(self, instances: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the (instances,) attention scores before the softmax, and the (instances, outputs) logits."""
        hidden = self.encode(self.standardised(instances))
        return self._scores(hidden), self.head(hidden)

    def _scores(self, hidden: Tensor) -> Tensor:
        content, gate = self.gates(hidden).chunk(2, dim=1)
        return self.score(content.tanh() * gate.sigmoid())[:, 0]
