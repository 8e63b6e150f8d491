"""Several targets as the heads of one network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from cvrunner.targets.interface import Target

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class JointTarget:
    """It offers what the training loop needs of a `Target`.

    Labels and weights have a column for each target. A row that lacks a target's label has a weight of 0 there.
    """

    targets: Sequence[Target]

    @property
    def width(self) -> int:
        return sum(target.width for target in self.targets)

    @property
    def outputs(self) -> list[slice]:
        """Each target has these of the network's outputs."""
        return _slices([target.width for target in self.targets])

    def label_scale(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns the (2, width) centres and scales."""
        scales = [target.label_scale(*own) or (0, 1) for target, _, own in self._labelled(labels, weights)]
        return np.repeat(scales, [target.width for target in self.targets], axis=0).T

    def training_targets(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns each target's own columns, side by side."""
        parts = [np.zeros((len(labels), target.training_width)) for target in self.targets]
        for part, (target, known, own) in zip(parts, self._labelled(labels, weights), strict=True):
            part[known] = target.training_targets(*own)
        return np.hstack(parts)

    def heads(self, logits: "Tensor", encoded: "Tensor", weights: "Tensor") -> list[tuple]:
        columns = _slices([target.training_width for target in self.targets])
        return [
            (logits[:, outputs], encoded[:, own], weights[:, number, None], target)
            for number, (target, outputs, own) in enumerate(zip(self.targets, self.outputs, columns, strict=True))
        ]

    def validation_scores(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        losses = [
            target.validation_scores(logits[known, outputs], *own)["validation_loss"]
            for outputs, (target, known, own) in zip(self.outputs, self._labelled(labels, weights), strict=True)
        ]
        return {"validation_loss": float(np.mean(losses))}

    def _labelled(self, labels: np.ndarray, weights: np.ndarray) -> Iterator[tuple[Target, np.ndarray, tuple]]:
        """Yields each target, the mask of the rows that have its label, and their labels and weights."""
        for target, own, own_weights in zip(self.targets, labels.T, weights.T, strict=True):
            known = own_weights > 0
            yield target, known, (own[known].astype(target.label_type), own_weights[known] / own_weights[known].mean())


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
