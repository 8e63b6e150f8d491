"""A target of two classes."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import expit

from cvrunner.targets.interface import LEAST_PROBABILITY, Target
from cvrunner.targets.scores import auroc

if TYPE_CHECKING:
    from torch import Tensor

THRESHOLD = 0.5


@dataclass(frozen=True)
class Binary(Target):
    """The second class is the positive one. A model has one output, which is that class's logit."""

    classes: tuple[str, ...] = ("negative", "positive")

    kind = "binary"
    label_keys = ("positive", "negative", "label_separator")
    analysis_keys = ("operating_point", "prevalence")
    loss_name = "binary cross-entropy"
    required_classes = "each class"

    def __post_init__(self) -> None:
        if len(self.classes) != 2:
            raise ValueError(f"A binary target cannot have {len(self.classes)} classes.")

    @property
    def positive(self) -> str:
        return self.classes[1]

    def reversed(self) -> Self:
        """Returns the target whose positive class is this one's negative class."""
        return replace(self, classes=self.classes[::-1])

    @property
    def summary(self) -> str:
        return f"positive class: {self.positive}"

    def written_labels(self, labels: np.ndarray) -> np.ndarray:
        return labels

    @property
    def width(self) -> int:
        return 1

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits)

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return np.diff(np.log(self.of_each_class(probabilities).clip(LEAST_PROBABILITY)))

    def of_each_class(self, probabilities: np.ndarray) -> np.ndarray:
        return np.concatenate([1 - probabilities, probabilities], axis=-1)

    def squeeze(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0]

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities[..., 0] >= THRESHOLD).astype(int)

    def decisions_of_logits(self, logits: np.ndarray) -> np.ndarray:
        return (logits[..., 0] >= 0).astype(int)

    def loss(self, logits: "Tensor", encoded: "Tensor", weights: "Tensor") -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(logits, encoded, weights)

    def cross_entropy(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, np.where(labels, -logits[:, 0], logits[:, 0]))

    def ranking_scores(self, logits: np.ndarray) -> np.ndarray:
        return logits  # unlike its probability, a large logit is not rounded to 1

    def auroc(self, labels: np.ndarray, scores: np.ndarray) -> float:
        return auroc(labels, scores[:, 0]) if len(np.unique(labels)) > 1 else 0.5

    def column_names(self, name: str) -> list[str]:
        return [name]

    def class_to_explain(self, probabilities: np.ndarray) -> int:
        return 1

    def evidence_for(self, label: int, logits: np.ndarray) -> np.ndarray:
        return (2 * label - 1) * logits[..., 0]
