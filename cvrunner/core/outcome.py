"""What is predicted: the classes, their order, and the link from logits to probabilities."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.special import entr, expit, logsumexp, softmax

from cvrunner.core.scores import auroc, macro_f1

Kind = Literal["binary", "multiclass", "ordinal"]
THRESHOLD = 0.5
MAX_CLASSES = 32
# Nearer to 0 or 1, a probability's logit would be infinite or all rounding.
LEAST_PROBABILITY = 1e-9


def called_positive(probability: np.ndarray) -> np.ndarray:
    """The decision between two classes, from the probability of the second."""
    return probability >= THRESHOLD


@dataclass(frozen=True)
class Outcome:
    """A label is the position of its class. Logits and probabilities are (..., width).

    Two classes have a width of 1: the one column is of the second class, which is the positive one. More classes have a
    column each, and only they can be of another kind than binary.
    """

    classes: tuple[str, ...] = ("negative", "positive")
    kind: Kind = "binary"

    def __post_init__(self) -> None:
        if len(self.classes) < 2 or (self.kind == "binary") != (len(self.classes) == 2):
            raise ValueError(f"A {self.kind} outcome cannot have {len(self.classes)} classes.")

    @property
    def is_binary(self) -> bool:
        return self.kind == "binary"

    @property
    def width(self) -> int:
        return 1 if self.is_binary else len(self.classes)

    @property
    def positive(self) -> str:
        assert self.is_binary, "only two classes have a positive one"
        return self.classes[1]

    def counts(self, labels: pd.Series) -> str:
        """As in `3 benign, 5 malignant`."""
        names = (name if name[:1].isalpha() else f"labelled {name}" for name in self.classes)
        return ", ".join(f"{(labels == label).sum():,} {name}" for label, name in enumerate(names))

    def reversed(self) -> Self:
        return replace(self, classes=self.classes[::-1])

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits) if self.is_binary else softmax(logits, axis=-1)

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        """The reverse of `probabilities`. Those of several classes average 0."""
        logs = np.log(self.of_each_class(probabilities).clip(LEAST_PROBABILITY))
        return logs[..., 1:] - logs[..., :1] if self.is_binary else logs - logs.mean(axis=-1, keepdims=True)

    def of_each_class(self, probabilities: np.ndarray) -> np.ndarray:
        """(..., classes), even for two."""
        return np.concatenate([1 - probabilities, probabilities], axis=-1) if self.is_binary else probabilities

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """The probabilities that a perfect model would give."""
        return np.eye(len(self.classes))[np.asarray(labels, int), -self.width :]

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        """(...,) labels: the likeliest class."""
        return called_positive(probabilities[..., 0]).astype(int) if self.is_binary else probabilities.argmax(axis=-1)

    def decisions_of_logits(self, logits: np.ndarray) -> np.ndarray:
        return (logits[..., 0] >= 0).astype(int) if self.is_binary else logits.argmax(axis=-1)

    def cross_entropy(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(rows,)"""
        if self.is_binary:
            return np.logaddexp(0, np.where(labels, -logits[:, 0], logits[:, 0]))
        return logsumexp(logits, axis=1) - logits[np.arange(len(labels)), labels]

    def entropy(self, probabilities: np.ndarray) -> np.ndarray:
        """(rows, 1), from 0 for a sure prediction to 1 for an even one"""
        return entr(self.of_each_class(probabilities)).sum(axis=-1, keepdims=True) / np.log(len(self.classes))

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """(rows, 1): the probability of the likeliest class"""
        return self.of_each_class(probabilities).max(axis=-1, keepdims=True)

    def auroc(self, labels: np.ndarray, scores: np.ndarray) -> float:
        """The mean over the classes that are present, each against the rest. 0.5 where there is nothing to rank."""
        if len(present := np.unique(labels)) < 2:
            return 0.5
        if self.is_binary:
            return auroc(labels, scores[:, 0])
        return float(np.mean([auroc((labels == label).astype(int), scores[:, label]) for label in present]))

    def macro_f1(self, labels: np.ndarray, called: np.ndarray) -> float:
        return macro_f1(labels, called, len(self.classes))

    def column_names(self, name: str) -> list[str]:
        """As in `probability`, or `probability_mild` and `probability_severe`."""
        return [name] if self.is_binary else [f"{name}_{each}" for each in self.classes]

    def columns(self, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
        """Logits or probabilities as the columns of a table."""
        return dict(zip(self.column_names(name), values.T, strict=True))

    def values(self, table: pd.DataFrame, name: str) -> np.ndarray:
        """The reverse of `columns`."""
        return table[self.column_names(name)].to_numpy()
