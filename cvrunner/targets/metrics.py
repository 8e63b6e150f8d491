"""What a metric is, and the forms that it can take. The form decides its interval and its paired test."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from cvrunner.targets.interface import Target


def class_in_words(name: str) -> str:
    """Returns a class's name as it stands in a sentence, where one such as `1` needs a word before it."""
    return name if name[:1].isalpha() else f"class {name}"


@dataclass(frozen=True)
class Dichotomy:
    """Some classes are set against the rest, so that one formula serves two classes and several."""

    name: str  # as the `class` column of the clinical tables has it
    labels: tuple[int, ...]
    auroc_name: str  # the row of metrics.csv that holds its AUROC

    def contains(self, labels: np.ndarray) -> np.ndarray:
        """Returns whether each label is one of these classes."""
        return np.isin(labels, self.labels)


class Metric(ABC):
    """A metric scores the predictions of one target, and knows how it is printed.

    Subclass `MeanMetric` where the metric is a mean over patients, and otherwise `WeightedMetric`. Only `name` and
    `title` must be set. Labels have the shape (rows,), and probabilities (rows, width) unless a method says otherwise.
    """

    name: str  # in files and configs
    title: str  # at the head of a column
    long_title = ""  # within a sentence, where the title does not serve
    meaning = ""  # one or two plain sentences for a clinician, which `explain` fills in
    definition = ""  # a sentence for the caption of a table, where the title is not enough
    lower_is_better = False
    bounds: tuple[float, float] = (0, 1)
    is_percentage = False  # whether a sentence gives it as one
    digits = 3  # the decimals that a sentence gives otherwise
    scores_decisions = False  # if so, it is given each decision as a probability of 1
    is_proper = False  # whether it is a proper scoring rule
    is_per_class = False  # whether it is about one class, or one cut between grades
    is_macro_average = False  # whether it is a mean over the classes
    needs_two_classes = False

    def __init__(self, target: "Target") -> None:
        self.target = target

    @property
    def phrase(self) -> str:
        """A sentence calls the metric this, as in `Brier score`."""
        return self.long_title or self.title

    def explain(self, names: Sequence[str], noun: str) -> str:
        """Returns its `meaning`, with the printed names for {classes} and patient or unit for {noun}."""
        return (self.meaning or self.definition).format(classes=list(map(class_in_words, names)), noun=noun)

    @property
    def max_difference(self) -> float:
        """Two models cannot differ by more than this."""
        return self.bounds[1] - self.bounds[0]

    @abstractmethod
    def estimate(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        """Returns the metric of one set of predictions."""

    def estimates(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Returns the metric of each model, from (models, rows, width) probabilities and each row's fold."""
        return np.array([self.estimate(labels, each) for each in probabilities])

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        """Returns why (repeats, rows, width) probabilities have no estimate, or nothing if they have one."""
        return f"needs patients of {self.target.two_classes}" if self.needs_two_classes and not np.ptp(labels) else ""

    def note(self, labels: np.ndarray) -> str:
        """Returns what a reader of the estimate should know, if anything."""
        classes = len(self.target.classes)
        absent = classes - len(np.unique(labels))
        return f"no patient has {absent} of the {classes} classes" if absent and self.is_macro_average else ""

    def no_skill(self, labels: np.ndarray) -> float | np.ndarray | None:
        """Returns the score of a model that knows only how common each class is, or None if that has no fixed value.

        Where that score is a share of the patients, it returns their mask. A proper score is computed instead.
        """
        return None

    def with_bins(self, bins: int) -> Self:
        """Returns the metric under the config's `ece_bins`, which only a metric that bins its probabilities reads."""
        return self


class WeightedMetric(Metric):
    """Such a metric can be scored under weights, so its interval is a bootstrap's."""

    @abstractmethod
    def score(self, labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns the metric under each row of (draws, rows) weights, such as a bootstrap draw or a jackknife block."""

    def estimate(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        return float(self.score(labels, probabilities, np.ones((1, len(labels))))[0])


class MeanMetric(WeightedMetric):
    """Such a metric is the mean of one term a patient, so it has a t interval and a paired test."""

    @abstractmethod
    def terms(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Returns the (..., rows) terms of (..., rows, width) probabilities."""

    def score(self, labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights @ self.terms(labels, probabilities) / weights.sum(axis=1)

    def estimate(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        return float(self.terms(labels, probabilities).mean())

    def estimates(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return self.terms(labels, probabilities).mean(axis=1)
