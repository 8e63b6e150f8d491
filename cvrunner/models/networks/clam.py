"""CLAM with a single branch: gated attention, and a loss that clusters the instances (Lu and others 2021)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from cvrunner.models.networks.gated_attention import GatedAttention


class Clam(GatedAttention):
    """Each class has a classifier of instances, which only training uses."""

    def __init__(
        self, features: int, outputs: int, hidden: int, attention: int, dropout: float, sampled: int, bag_weight: float
    ) -> None:
        super().__init__(features, outputs, hidden, attention, dropout)
        self.sampled, self.bag_weight = sampled, bag_weight
        self.classifiers = nn.Linear(hidden, max(outputs, 2))
        self._last: tuple[Tensor, Tensor, Tensor] | None = None

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
        hidden = self.encode(self.standardised(instances))
        scores = self._scores(hidden)
        self._last = (hidden, scores.detach(), mask) if self.training else None
        return torch.where(mask, scores, -torch.inf).softmax(dim=1) @ self.head(hidden)

    def clustering_loss(self, is_class: Tensor) -> Tensor:
        """Returns the (bags,) loss of the last training batch, given each bag's one-hot (bags, classes) label.

        The classifier of a bag's class must tell its most attended instances from its least attended. Among
        subtypes, which exclude each other, the other classes' must reject the former.
        """
        assert self._last
        (hidden, scores, mask), count = self._last, min(self.sampled, self._last[2].shape[1])
        most, least = (
            self.classifiers(hidden[torch.where(mask, sign * scores, -torch.inf).topk(count).indices])
            for sign in (1, -1)
        )
        # A small bag gives fewer, so that no instance is on both sides.
        counts = torch.arange(count, device=mask.device) < mask.sum(dim=1, keepdim=True) // 2
        losses = is_class[:, None] * (_smooth_hinge(most) + _smooth_hinge(-least)) / 2
        if (classes := is_class.shape[1]) > 2:
            losses = (losses + (1 - is_class[:, None]) * _smooth_hinge(-most)) / classes
        return (losses.sum(dim=2) * counts).sum(dim=1) / counts.sum(dim=1).clamp(min=1)


def _smooth_hinge(margins: Tensor) -> Tensor:
    """Returns the smooth top-1 SVM loss of two classes, at a margin and a temperature of 1."""
    return softplus(1 - margins)
