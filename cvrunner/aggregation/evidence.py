"""What an aggregation method sees of a set of patients. It holds no label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr, expit

Parameters = dict[str, np.ndarray]


@dataclass(frozen=True)
class Bags:
    """Each image's patient and magnification, as numbers from 0."""

    patient: np.ndarray
    magnification: np.ndarray
    patients: int
    magnifications: int

    def mean(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """(patients,)"""
        return _cell_means(self.patient, self.patients, values, weights)

    def mean_by_magnification(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """(patients, magnifications); NaN where a patient has no image."""
        cells = self.patient * self.magnifications + self.magnification
        return _cell_means(cells, self.patients * self.magnifications, values, weights).reshape(self.patients, -1)


def _cell_means(cells: np.ndarray, count: int, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    totals = np.bincount(cells, values if weights is None else values * weights, count)
    with np.errstate(invalid="ignore"):
        return totals / np.bincount(cells, weights, count)


@dataclass(frozen=True)
class Evidence:
    """One backbone's calibrated image logits, and the secondary's where a method uses both."""

    bags: Bags
    logit: np.ndarray
    temperature: float
    magnification_weights: np.ndarray  # (magnifications,), or one such row a patient
    secondary_logit: np.ndarray

    @cached_property
    def p(self) -> np.ndarray:
        return expit(self.logit)

    @cached_property
    def entropy(self) -> np.ndarray:
        """In bits."""
        return (entr(self.p) + entr(1 - self.p)) / np.log(2)

    @property
    def confidence(self) -> np.ndarray:
        return np.maximum(self.p, 1 - self.p)

    @property
    def certainty(self) -> np.ndarray:
        return np.maximum(1 - self.entropy, 1e-6)


@dataclass(frozen=True)
class Labelled:
    evidence: Evidence
    labels: np.ndarray  # one a patient


@dataclass(frozen=True)
class Fitting:
    """What a learned method may be fitted on: never a held-out patient."""

    out_of_fold: Labelled
    train: Labelled  # for a method that trains by epochs
    stop: Labelled  # and stops on these
    seed: int
