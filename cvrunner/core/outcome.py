"""What is predicted: the classes, their order, and the link from logits to probabilities."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import entr, expit

from cvrunner.core.scores import auroc

THRESHOLD = 0.5


def called_positive(probability: np.ndarray) -> np.ndarray:
    """The decision between two classes, from the probability of the second."""
    return probability >= THRESHOLD


@dataclass(frozen=True)
class Outcome:
    """A label is the position of its class. Logits and probabilities are (rows, width).

    Two classes have a width of 1: the one column is of the second class, which is the positive one.
    """

    classes: tuple[str, ...] = ("negative", "positive")

    def __post_init__(self) -> None:
        if len(self.classes) != 2:
            raise ValueError(f"An outcome has two classes, not {len(self.classes)}.")

    @property
    def width(self) -> int:
        return 1

    @property
    def positive(self) -> str:
        return self.classes[1]

    def counts(self, labels: pd.Series) -> str:
        """As in `3 benign, 5 malignant`."""
        names = (name if name[:1].isalpha() else f"labelled {name}" for name in self.classes)
        return ", ".join(f"{(labels == label).sum():,} {name}" for label, name in enumerate(names))

    def reversed(self) -> Self:
        return replace(self, classes=self.classes[::-1])

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits)

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """The probabilities that a perfect model would give."""
        return labels[:, None].astype(np.float64)

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        """(rows,) labels"""
        return called_positive(probabilities[:, 0]).astype(int)

    def decisions_of_logits(self, logits: np.ndarray) -> np.ndarray:
        return (logits[:, 0] >= 0).astype(int)

    def cross_entropy(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(rows,)"""
        return np.logaddexp(0, np.where(labels, -logits[:, 0], logits[:, 0]))

    def entropy(self, probabilities: np.ndarray) -> np.ndarray:
        """(rows, 1), from 0 for a sure prediction to 1 for an even one"""
        return (entr(probabilities) + entr(1 - probabilities)) / np.log(2)

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """(rows, 1): the probability of the likeliest class"""
        return np.maximum(probabilities, 1 - probabilities)

    def auroc(self, labels: np.ndarray, scores: np.ndarray) -> float:
        return auroc(labels, scores[:, 0])

    def columns(self, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
        """Logits or probabilities as the columns of a table."""
        return {name: values[:, 0]}

    def values(self, table: pd.DataFrame, name: str) -> np.ndarray:
        """The reverse of `columns`."""
        return table[[name]].to_numpy()
