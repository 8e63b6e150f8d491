"""Patient probabilities, aligned so that every method can be paired with every other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.core.outcome import called_positive
from cvrunner.core.scores import auroc
from cvrunner.core.series import Series
from cvrunner.core.units import unit_columns, unit_names, unit_numbers

NLL_CLIP = 1e-6
# `unit` is there only where the label belongs to a part of a patient.
PATIENT_COLUMNS = ["repeat", "fold", "patient", "unit", "group", "label", "backbone", "method", "probability"]


def series_in(table: pd.DataFrame) -> list[Series]:
    return list(table[["backbone", "method"]].drop_duplicates().itertuples(index=False, name=None))


def per_patient(metric: str, p: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each patient's term of `brier`, `nll` or `accuracy`."""
    if metric == "brier":
        return (p - labels) ** 2
    if metric == "nll":
        return -np.log(np.clip(np.where(labels, p, 1 - p), NLL_CLIP, 1 - NLL_CLIP))
    return (called_positive(p) == labels).astype(float)


@dataclass(frozen=True)
class Predictions:
    """Here and in the statistics, a patient is whatever unit is scored."""

    ids: pd.DataFrame  # patient, and unit if there are units
    labels: np.ndarray
    groups: np.ndarray  # numbers from 0
    folds: np.ndarray  # (repeats, patients)
    probabilities: dict[Series, np.ndarray]  # (repeats, patients), of the positive class

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Predictions":
        """From a table of PATIENT_COLUMNS in which every method covers the same patients, folds and repeats."""
        patient = unit_numbers(table)
        repeat, repeats = pd.factorize(table["repeat"], sort=True)
        first = np.unique(patient, return_index=True)[1]
        folds = np.zeros((len(repeats), len(first)), int)
        folds[repeat, patient] = pd.factorize(table["fold"], sort=True)[0]
        probability, probabilities = table["probability"].to_numpy(), {}
        rows_of = table.groupby(["backbone", "method"], sort=False).indices
        for series, rows in sorted(rows_of.items(), key=lambda item: item[1][0]):
            probabilities[series] = np.full(folds.shape, np.nan)
            probabilities[series][repeat[rows], patient[rows]] = probability[rows]
        groups = pd.factorize(table["group"].iloc[first], sort=True)[0]
        ids = table[unit_columns(table)].iloc[first].reset_index(drop=True)
        return cls(ids, table["label"].to_numpy(int)[first], groups, folds, probabilities)

    @cached_property
    def patients(self) -> np.ndarray:
        """Their names."""
        return unit_names(self.ids).to_numpy()

    @cached_property
    def cells(self) -> list[tuple[int, np.ndarray]]:
        """The repeat and the patients of every fold."""
        return [(r, np.flatnonzero(folds == k)) for r, folds in enumerate(self.folds) for k in np.unique(folds)]

    @cached_property
    def two_class_cells(self) -> list[tuple[int, np.ndarray]]:
        return [(repeat, rows) for repeat, rows in self.cells if 0 < self.labels[rows].sum() < len(rows)]

    @property
    def fold_count(self) -> float:
        """Folds in a repeat; 1 for a fixed split."""
        return len(self.cells) / len(self.folds)

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    def groups_of_class(self, label: int) -> int:
        return len(np.unique(self.groups[self.labels == label]))

    def fold_means(self, values: np.ndarray) -> np.ndarray:
        return np.array([values[repeat, rows].mean() for repeat, rows in self.cells])

    def fold_aurocs(self, series: Series) -> np.ndarray:
        p = self.probabilities[series]
        return np.array([auroc(self.labels[rows], p[repeat, rows]) for repeat, rows in self.two_class_cells])
