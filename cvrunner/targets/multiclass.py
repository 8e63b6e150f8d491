"""A target of three or more classes that have no order, such as subtypes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp, softmax

from cvrunner.targets.interface import LEAST_PROBABILITY, Target
from cvrunner.targets.scores import auroc

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Multiclass(Target):
    """A model has a logit for each class, and predicts the likeliest."""

    kind = "multiclass"

    def __post_init__(self) -> None:
        if len(self.classes) < 3:
            raise ValueError(f"A {self.kind} target cannot have {len(self.classes)} classes.")

    def written_labels(self, labels: np.ndarray) -> np.ndarray:
        return np.array(self.classes)[labels]

    @property
    def width(self) -> int:
        return len(self.classes)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits, axis=-1)

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns the logits that average 0, since the softmax ignores their mean."""
        logs = np.log(probabilities.clip(LEAST_PROBABILITY))
        return logs - logs.mean(axis=-1, keepdims=True)

    def of_each_class(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    def squeeze(self, values: np.ndarray) -> np.ndarray:
        return values

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=-1)

    def loss(self, logits: "Tensor", encoded: "Tensor", weights: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, encoded * weights)

    def cross_entropy(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return logsumexp(logits, axis=1) - logits[np.arange(len(labels)), labels]

    def ranking_scores(self, logits: np.ndarray) -> np.ndarray:
        return self.probabilities(logits)

    def auroc(self, labels: np.ndarray, scores: np.ndarray) -> float:
        """Returns the mean over the classes that are present, each against the rest."""
        if len(present := np.unique(labels)) < 2:
            return 0.5
        return float(np.mean([auroc((labels == label).astype(int), scores[:, label]) for label in present]))

    def column_names(self, name: str) -> list[str]:
        return [f"{name}_{each}" for each in self.classes]

    def class_to_explain(self, probabilities: np.ndarray) -> int:
        return int(probabilities.argmax())

    def evidence_for(self, label: int, logits: np.ndarray) -> np.ndarray:
        return logits[..., label] - logits.mean(axis=-1)
