"""The metrics of one reading, each with its jackknife over groups of cases."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from cvrunner.cohort.ratings import ReaderStudy, Reading
from cvrunner.evaluation.inference import Estimate, auroc_interval, proportion
from cvrunner.evaluation.readers.obuchowski_rockette import Resampled

TOO_FEW_CASES = "it needs two independent cases of a class"


@dataclass(frozen=True)
class ReaderMetric(ABC):
    """A metric is a ratio of two counts, so that its jackknife is a subtraction. Repeats are averaged."""

    name: str

    @abstractmethod
    def counts(self, reading: Reading, labels: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
        """Returns the numerator and the denominator, as (2, 1 + size): of all cases, and then without each group."""

    @abstractmethod
    def interval(self, estimate: float, reading: Reading, labels: np.ndarray, groups: np.ndarray) -> tuple[float, ...]:
        """Returns the interval for this one reader, whose cases alone are random."""

    def jackknifed(self, reading: Reading, study: ReaderStudy) -> Resampled | None:
        """Returns None if the reading has too few cases for a jackknife."""
        labels, groups = study.labels[reading.cases], study.groups[reading.cases]
        above, below = self.counts(reading, labels, groups, study.groups.max() + 1)
        return Resampled.by_jackknife(above[0] / below[0], above[1:] / below[1:]) if below.all() else None

    def with_interval(self, reading: Reading, study: ReaderStudy) -> Estimate:
        if not (own := self.jackknifed(reading, study)):
            return Estimate(note=TOO_FEW_CASES)
        low, high = self.interval(own.estimate, reading, study.labels[reading.cases], study.groups[reading.cases])
        return Estimate(own.estimate, low, high)


@dataclass(frozen=True)
class Auroc(ReaderMetric):
    """This is the empirical AUROC: the share of positive-negative pairs that are in order, with ties as halves."""

    def counts(self, reading: Reading, labels: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
        in_order = []
        for ratings in reading.ratings:
            ranks = np.unique(ratings, return_inverse=True)[1]
            wins, losses = _below(ranks[~labels], ranks[labels]), _below(-ranks[labels], -ranks[~labels])
            # A pair within one group is among both its wins and its losses.
            start = groups.astype(np.int64) * len(ranks)
            keys = (start + ranks)[~labels]
            within = _below(keys, (start + ranks)[labels]) - _below(keys, start[labels] - 0.5)
            lost = np.bincount(groups[labels], wins - within, size) + np.bincount(groups[~labels], losses, size)
            in_order.append(wins.sum() - np.append(0, lost))
        pairs = _without_each(labels, groups, size) * _without_each(~labels, groups, size)
        return np.array([np.mean(in_order, axis=0), pairs])

    def interval(self, estimate: float, reading: Reading, labels: np.ndarray, groups: np.ndarray) -> tuple[float, ...]:
        return auroc_interval(estimate, len(np.unique(groups[~labels])), len(np.unique(groups[labels])))


@dataclass(frozen=True)
class Recall(ReaderMetric):
    """This is the share of one class that was classified correctly."""

    of_class: bool

    def counts(self, reading: Reading, labels: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
        among = labels == self.of_class
        hits = np.mean(reading.decisions == labels, axis=0) * among
        return np.array([_without_each(hits, groups, size), _without_each(among, groups, size)])

    def interval(self, estimate: float, reading: Reading, labels: np.ndarray, groups: np.ndarray) -> tuple[float, ...]:
        return proportion(np.asarray(reading.decisions) == labels, labels == self.of_class, groups)[1:3]


AUROC, SENSITIVITY, SPECIFICITY = Auroc("auroc"), Recall("sensitivity", True), Recall("specificity", False)


def _below(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns how many of the values lie below each point, with ties as halves."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, points, "left") + np.searchsorted(ordered, points, "right")) / 2


def _without_each(values: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """Returns the sum of the values, and then that sum without each group."""
    return values.sum() - np.append(0, np.bincount(groups, values, size))
