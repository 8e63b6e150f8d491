"""What an aggregation rule sees of a set of patients. It holds no label."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.core.units import unit_numbers
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target

Parameters = dict[str, np.ndarray]


@dataclass(frozen=True)
class PatientIndex:
    """Each image's patient and magnification, as numbers from 0. Here and in the rules, a patient is any unit."""

    patient: np.ndarray
    magnification: np.ndarray
    patients: int
    magnifications: int
    names: tuple[str, ...] = ()  # of the magnifications

    @classmethod
    def of(cls, images: pd.DataFrame, magnifications: Sequence[str]) -> "PatientIndex":
        patient = unit_numbers(images)
        magnification = pd.Index(magnifications).get_indexer(images["magnification"])
        return cls(patient, magnification, int(patient.max()) + 1, len(magnifications), tuple(magnifications))

    @property
    def sizes(self) -> np.ndarray:
        """(patients, 1)"""
        return np.bincount(self.patient, minlength=self.patients)[:, None]

    def sum(self, values: np.ndarray) -> np.ndarray:
        """(images, width) to (patients, width)"""
        return _cell_sums(self.patient, self.patients, values)

    def mean(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """(images, width) to (patients, width), under (images, 1) weights"""
        return _cell_means(self.patient, self.patients, values, weights)

    def mean_by_magnification(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """(patients, magnifications, width); NaN where a patient has no image."""
        cells = self.patient * self.magnifications + self.magnification
        means = _cell_means(cells, self.patients * self.magnifications, values, weights)
        return means.reshape(self.patients, self.magnifications, -1)


def _cell_sums(cells: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(cells, column, count) for column in values.T])


def _cell_means(cells: np.ndarray, count: int, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    weights = np.ones((len(values), 1)) if weights is None else weights
    with np.errstate(invalid="ignore"):
        return _cell_sums(cells, count, values * weights) / _cell_sums(cells, count, weights)


@dataclass(frozen=True)
class ImagePredictions:
    """One arm's calibrated image logits, and the secondary's where a rule uses both. Both are (images, width)."""

    index: PatientIndex
    logit: np.ndarray
    temperature: float | np.ndarray  # or (images, 1), where replicates lie side by side
    magnification_weights: np.ndarray  # (magnifications,), or one such row a patient
    secondary_logit: np.ndarray
    target: Target = field(default_factory=Binary)
    intercept: np.ndarray | float = 0  # that calibration added, after the temperature

    @cached_property
    def p(self) -> np.ndarray:
        return self.target.probabilities(self.logit)

    @cached_property
    def secondary_p(self) -> np.ndarray:
        return self.target.probabilities(self.secondary_logit)

    @cached_property
    def entropy(self) -> np.ndarray:
        return self.target.entropy(self.p)

    @property
    def confidence(self) -> np.ndarray:
        return self.target.confidence(self.p)

    @property
    def certainty(self) -> np.ndarray:
        return np.maximum(1 - self.entropy, 1e-6)


@dataclass(frozen=True)
class Labelled:
    evidence: ImagePredictions
    labels: np.ndarray  # one a patient


@dataclass(frozen=True)
class Fitting:
    """What a learned rule may be fitted on: never a held-out patient."""

    out_of_fold: Labelled
    train: Labelled  # for a rule that trains by epochs
    stop: Labelled  # and stops on these
    seed: int
