"""What an aggregation rule sees of a set of patients.

Several replicates of a set are laid end to end as one larger set, so a rule scores them as it scores any patients.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import entr

from cvrunner.core.units import unit_numbers
from cvrunner.targets.interface import Target


@dataclass(frozen=True)
class PatientIndex:
    """The index numbers each image's patient and magnification from 0. In this package, a patient is any unit."""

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

    def subset(self, patients: np.ndarray) -> "PatientIndex":
        """Returns the index of the patients in a mask, numbered from 0 again."""
        images = patients[self.patient]
        patient = (np.cumsum(patients) - 1)[self.patient[images]]
        return replace(self, patient=patient, magnification=self.magnification[images], patients=int(patients.sum()))

    def tiled(self, replicates: int) -> "PatientIndex":
        """Returns the index of so many copies of these patients, laid end to end."""
        patient = (self.patient + self.patients * np.arange(replicates)[:, None]).ravel()
        magnification = np.tile(self.magnification, replicates)
        return replace(self, patient=patient, magnification=magnification, patients=replicates * self.patients)

    @property
    def sizes(self) -> np.ndarray:
        """These are the (patients, 1) counts of images."""
        return np.bincount(self.patient, minlength=self.patients)[:, None]

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Returns the (patients, width) sums of (images, width) values."""
        return _cell_sums(self.patient, self.patients, values)

    def mean(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Returns the (patients, width) means of (images, width) values, under (images, 1) weights."""
        return _cell_means(self.patient, self.patients, values, weights)

    def mean_by_magnification(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Returns (patients, magnifications, width) means, which are NaN where a patient has no image."""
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
    """These are one arm's predictions for each image, beside the secondary arm's. They hold no label."""

    target: Target
    index: PatientIndex
    logit: np.ndarray  # (images, width), calibrated
    uncalibrated_logit: np.ndarray
    secondary_logit: np.ndarray  # calibrated
    magnification_weights: np.ndarray  # (patients, magnifications)

    @cached_property
    def p(self) -> np.ndarray:
        return self.target.probabilities(self.logit)

    @cached_property
    def secondary_p(self) -> np.ndarray:
        return self.target.probabilities(self.secondary_logit)

    @cached_property
    def entropy(self) -> np.ndarray:
        """Each image's (images, 1) entropy is scaled to run from 0 for a sure prediction to 1 for an even one."""
        p = self.target.classification.of_each_class(self.p)
        return entr(p).sum(axis=-1, keepdims=True) / np.log(p.shape[-1])

    @property
    def confidence(self) -> np.ndarray:
        """An image's confidence is the probability of its likeliest class."""
        return self.target.classification.of_each_class(self.p).max(axis=-1, keepdims=True)

    @property
    def certainty(self) -> np.ndarray:
        return np.maximum(1 - self.entropy, 1e-6)
