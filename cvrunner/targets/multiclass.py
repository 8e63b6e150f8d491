"""A target of three or more classes that have no order, such as subtypes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from cvrunner.targets.class_metrics import (
    Accuracy,
    Auroc,
    AurocPerFold,
    BalancedAccuracy,
    Brier,
    CalibrationError,
    DichotomyAuroc,
    LogLoss,
    MacroF1,
    Recall,
)
from cvrunner.targets.classification import Classification
from cvrunner.targets.interface import LEAST_PROBABILITY
from cvrunner.targets.metrics import Metric
from cvrunner.targets.scores import placements

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Multiclass(Classification):
    """A model has a logit for each class, and predicts the likeliest."""

    kind = "multiclass"
    metric_notes: ClassVar[tuple[str, ...]] = (
        "AUROC is the mean over classes, each against the rest, and its interval combines theirs with their "
        "correlation.",
        "The Brier score is half the sum of squared errors over classes.",
    )
    reliability_notes = (
        "The probability is that of the likeliest class, and the observed share is how often that was right.",
    )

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
        return self.centred(np.log(probabilities.clip(LEAST_PROBABILITY)))

    def centred(self, logits: np.ndarray) -> np.ndarray:
        """Returns the logits that average 0, since the softmax ignores their mean."""
        return logits - logits.mean(axis=-1, keepdims=True)

    def of_each_class(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=-1)

    def loss(self, logits: "Tensor", encoded: "Tensor", weights: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, encoded * weights)

    def cross_entropy(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return logsumexp(logits, axis=1) - logits[np.arange(len(labels)), labels]

    def ranking_scores(self, logits: np.ndarray) -> np.ndarray:
        return self.probabilities(logits)

    def auroc_placements(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        sizes, terms = np.bincount(labels), []
        for label in np.flatnonzero(sizes):
            inside = labels == label
            side_sizes = np.where(inside, inside.sum(), (~inside).sum())
            terms.append(placements(inside.astype(int), scores[:, label]) / side_sizes)
        return sizes[labels] * np.mean(terms, axis=0)

    def predicted_and_observed(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the probability of the likeliest class, and whether the decision was right."""
        return probabilities.max(axis=1), (self.decisions(probabilities) == labels).astype(int)

    def own_metrics(self) -> list[Metric]:
        """Returns the metrics that a subclass adds. They stand before those of each class."""
        return []

    @property
    def metrics(self) -> list[Metric]:
        return [
            *(Accuracy(self), BalancedAccuracy(self), MacroF1(self), Auroc(self), AurocPerFold(self)),
            *(Brier(self), LogLoss(self), CalibrationError(self)),
            *self.own_metrics(),
            *(Recall(self, label) for label in range(len(self.classes))),
            *(DichotomyAuroc(self, dichotomy) for dichotomy in self.one_vs_rest),
        ]

    def describe_task(self, names: Sequence[str], column: str | None) -> str:
        classes = f"{len(names)} {'ordered ' if self.is_ordered else ''}classes"
        return f"Predicting {column}, in {classes}" if column else f"Distinguishing {classes}"

    def describe_decision(self, names: Sequence[str], noun: str) -> str:
        return f"Each {noun} was assigned the class with the highest probability."

    def column_names(self, name: str) -> list[str]:
        return [f"{name}_{each}" for each in self.classes]

    def published(self, patients: pd.DataFrame) -> pd.DataFrame:
        """Classes go by their names, and the decision is called `predicted`."""
        table = patients.drop(columns="decision").assign(label=self.written_labels(patients["label"].to_numpy()))
        table.insert(list(table).index("method") + 1, "predicted", self.written_labels(patients["decision"].to_numpy()))
        return table

    def evidence_for(self, label: int, logits: np.ndarray) -> np.ndarray:
        return self.centred(logits)[..., label]
