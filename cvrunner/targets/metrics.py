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


def with_article(noun: str) -> str:
    """Returns `a patient`, `an eye` or `a unit`."""
    return f"{'an' if noun[:1] in 'aeio' else 'a'} {noun}"


def log_interval(estimate: float, half_width: float, most: float = np.inf) -> tuple[float, float]:
    """Returns an interval that is symmetric on the log scale, as suits a positive estimate with skewed terms."""
    factor = np.exp(min(half_width / estimate, 50)) if estimate > 0 else 1
    return estimate / factor, min(estimate * factor, most)


def overlap_factor(folds: float, concordance: float = 0.5) -> float:
    """Returns how many times a cross-validated concordance varies more than if its folds were independent.

    Two patients of different folds each train the model that scores the other, so the folds err together. At chance
    all the variance comes from such pairs, and counts twice. That excess is taken to fall linearly to 0 at 0 and 1.
    """
    return 1 + (1 - 1 / folds) * (1 - abs(2 * concordance - 1))


@dataclass(frozen=True)
class Dichotomy:
    """Some classes are set against the rest, so that one formula serves two classes and several."""

    name: str  # as the `class` column of the clinical tables has it
    labels: tuple[int, ...]
    auroc_name: str  # the row of metrics.csv that holds its AUROC

    def contains(self, labels: np.ndarray) -> np.ndarray:
        """Returns whether each label is one of these classes."""
        return np.isin(labels, self.labels)


# A calibration slope within these does no harm.
USABLE_SLOPES = 0.75, 1.35


class Metric(ABC):
    """A metric scores the predictions of one target, and knows how it is printed.

    Subclass `MeanMetric` where the metric is a mean over patients, and otherwise `InfluenceMetric` or, for classes,
    `WeightedMetric`. Only `name` and `title` must be set. Labels have the shape (rows,), and probabilities
    (rows, width) unless a method says otherwise.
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
    scores_intervals = False  # if so, it is given the two ends of each prediction interval
    little_skill = 0.15  # a score that beats no skill by less is of little use, even where that is no chance
    ranks = False  # whether it judges only the order of the predictions
    is_within_folds = False  # whether it never sets one fold's predictions against another's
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
        is_undefined = self.needs_two_classes and not np.ptp(labels)
        return f"needs patients of {self.target.classification.two_classes}" if is_undefined else ""

    def interval(self, estimate: float, half_width: float) -> tuple[float, float]:
        """Returns the ends of an interval, given the half-width of the plain t interval."""
        low, high = np.clip([estimate - half_width, estimate + half_width], *self.bounds)
        return low, high

    def variance_factor(self, estimate: float, folds: float) -> float:
        """Returns how many times the variance over patients understates that of a cross-validated estimate."""
        return 1

    def least_error(self, groups: int) -> float:
        """Returns a floor for its standard error, where the variance over patients can vanish while its own cannot."""
        return 0

    def note(self, labels: np.ndarray) -> str:
        """Returns what a reader of the estimate should know, if anything."""
        classes = len(self.target.classes)
        absent = classes - len(np.unique(labels))
        return f"no patient has {absent} of the {classes} classes" if absent and self.is_macro_average else ""

    def no_skill(self, labels: np.ndarray) -> float | np.ndarray | None:
        """Returns the score of a model that knows nothing of the patients, or None if that has no fixed value.

        Where that score is a share of the patients, it returns their mask. A proper score is computed instead.
        """
        return None

    def acceptable(self, labels: np.ndarray) -> tuple[float, float, float] | None:
        """Returns for a measure of calibration its ideal, and the least and greatest value that would do no harm."""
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

    def pseudo_values(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return self.terms(labels, probabilities)


class InfluenceMetric(Metric):
    """Such a metric knows each patient's influence on it, so it has a t interval and a paired test as a mean has."""

    @abstractmethod
    def pseudo_values(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Returns the estimate plus each patient's influence on it, which averages 0. Both may be NaN."""

    def estimate(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        return float(self.estimates(labels, probabilities[None], np.zeros(len(labels), int))[0])

    def estimates(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return np.array([self.pseudo_values(labels, each, folds).mean() for each in probabilities])
