"""What all networks over bags share, and the two that pool without attention."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

# An attribution reads so many instances at once.
BLOCK = 1024
# Integrated gradients are taken at so many points between the training mean and the bag.
PATH_STEPS = 8


class BagNetwork(nn.Module):
    """It standardises each feature by its training bags.

    `forward` takes the (instances, features) of several bags, and a (bags, instances) mask that says which instances
    are each bag's. It returns (bags, outputs) logits.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def standardised(self, instances: Tensor) -> Tensor:
        return instances.to(torch.float32, copy=True).sub_(self.mean).mul_(self.scale)

    def attribution(self, bag: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns each instance's (instances, outputs) part of the logits, and any (instances,) attention."""
        raise NotImplementedError


class BagByBag(BagNetwork):
    """Such a network sees all of one bag at once. The host waits to learn the bags' sizes."""

    def score(self, bag: Tensor) -> Tensor:
        """Returns the (outputs,) logits of a standardised bag."""
        raise NotImplementedError

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
        return torch.stack([self.score(bag) for bag in self.standardised(instances).split(mask.sum(dim=1).tolist())])

    def attribution(self, bag: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns integrated gradients (Sundararajan and others 2017).

        Gradient times input would be near 0 behind a layer normalisation, for just the instances that stand out.
        """
        values, parts = self.standardised(bag), []
        for step in range(PATH_STEPS):
            point = (values * (step + 0.5) / PATH_STEPS).requires_grad_()
            gradients = (torch.autograd.grad(logit, point, retain_graph=True)[0] for logit in self.score(point))
            parts.append(torch.stack([(gradient * values).sum(dim=1) for gradient in gradients], dim=1))
        return torch.stack(parts).mean(dim=0), None


class MeanPooling(BagNetwork):
    def __init__(self, features: int, outputs: int, hidden: int, dropout: float) -> None:
        super().__init__(features)
        self.encode = nn.Sequential(nn.Linear(features, hidden), nn.ReLU())
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(hidden, outputs)

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
        return self.head(self.dropout(self._pooled(self._encoded(instances), mask)))

    def forward_blocks(self, blocks: Iterable[Tensor]) -> Tensor:
        """Returns the (outputs,) logits of one bag that comes in blocks of instances."""
        sums, sizes = zip(*((self._encoded(block).sum(dim=0), len(block)) for block in blocks), strict=True)
        return self.head(sum(sums) / sum(sizes))

    @torch.no_grad()
    def attribution(self, bag: Tensor) -> tuple[Tensor, None]:
        return torch.cat([self.head(self._encoded(block)) for block in bag.split(BLOCK)]) / len(bag), None

    def _encoded(self, instances: Tensor) -> Tensor:
        return self.encode(self.standardised(instances))

    def _pooled(self, hidden: Tensor, mask: Tensor) -> Tensor:
        return (mask / mask.sum(dim=1, keepdim=True)) @ hidden


class MaxPooling(MeanPooling):
    """Each hidden unit keeps its highest value in the bag."""

    def forward_blocks(self, blocks: Iterable[Tensor]) -> Tensor:
        return self.head(torch.stack([self._encoded(block).amax(dim=0) for block in blocks]).amax(dim=0))

    @torch.no_grad()
    def attribution(self, bag: Tensor) -> tuple[Tensor, None]:
        """Gives each unit's part of the logits to the instance that holds its highest value."""
        highest, holders = torch.cat([self._encoded(block) for block in bag.split(BLOCK)]).max(dim=0)
        even = (self.head.bias / len(bag)).repeat(len(bag), 1)
        return even.index_add(0, holders, highest[:, None] * self.head.weight.T), None

    def _pooled(self, hidden: Tensor, mask: Tensor) -> Tensor:
        bag_of = mask.to(torch.uint8).argmax(dim=0)[:, None].expand_as(hidden)
        return hidden.new_zeros(len(mask), hidden.shape[1]).scatter_reduce(0, bag_of, hidden, "amax")
