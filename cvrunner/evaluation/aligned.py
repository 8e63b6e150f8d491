"""Patient probabilities, aligned so that every method can be paired with every other."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId
from cvrunner.core.units import unit_columns, unit_names, unit_numbers
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target
from cvrunner.targets.metrics import Dichotomy

NLL_CLIP = 1e-6
# `unit` is there only where the label belongs to a part of a patient.
PATIENT_COLUMNS = ["repeat", "fold", "patient", "unit", "group", "label", "backbone", "method", "probability"]
BINARY = Binary()


def patient_columns(target: Target) -> list[str]:
    return [*PATIENT_COLUMNS[:-1], *target.column_names("probability")]


def model_ids_in(table: pd.DataFrame) -> list[ModelId]:
    return list(table[["backbone", "method"]].drop_duplicates().itertuples(index=False, name=None))


def per_patient(metric: str, p: np.ndarray, labels: np.ndarray, target: Target | None = None) -> np.ndarray:
    """Each patient's term of `brier`, `nll`, `rps`, `mae` or `accuracy`.

    `p` is (..., patients, width). Without an outcome it is (..., patients), of the second of two classes.
    """
    if target is None:
        p, target = p[..., None], BINARY
    if metric == "brier":
        # Half the sum over all classes, so that it lies between 0 and 1 for any number of them.
        squares = ((p - target.encode(labels)) ** 2).sum(axis=-1)
        return squares if target.is_binary else squares / 2
    if metric == "nll":
        of_the_truth = target.of_each_class(p)[..., np.arange(len(labels)), labels]
        return -np.log(np.clip(of_the_truth, NLL_CLIP, 1 - NLL_CLIP))
    if metric == "rps":
        reached = labels[:, None] >= np.arange(1, len(target.classes))
        return ((from_each_grade(target.of_each_class(p)) - reached) ** 2).mean(axis=-1)
    steps = np.abs(target.decisions(p) - labels)
    return {"mae": steps, "accuracy": steps == 0}[metric].astype(float)


def from_each_grade(of_each_class: np.ndarray) -> np.ndarray:
    """(..., classes - 1): the probability of at least the second grade, of at least the third, and so on."""
    return of_each_class[..., :0:-1].cumsum(axis=-1)[..., ::-1]


@dataclass(frozen=True)
class Predictions:
    """Here and in the statistics, a patient is whatever unit is scored."""

    ids: pd.DataFrame  # patient, and unit if there are units
    labels: np.ndarray
    groups: np.ndarray  # numbers from 0
    folds: np.ndarray  # (repeats, patients)
    probabilities: dict[
        ModelId, np.ndarray
    ]  # (repeats, patients) of the positive class, or (repeats, patients, classes)
    target: Target = BINARY

    @classmethod
    def of(cls, table: pd.DataFrame, target: Target = BINARY) -> "Predictions":
        """From a table of `patient_columns` in which every method covers the same patients, folds and repeats."""
        patient = unit_numbers(table)
        repeat, repeats = pd.factorize(table["repeat"], sort=True)
        first = np.unique(patient, return_index=True)[1]
        folds = np.zeros((len(repeats), len(first)), int)
        folds[repeat, patient] = pd.factorize(table["fold"], sort=True)[0]
        probability, probabilities = target.values(table, "probability"), {}
        rows_of = table.groupby(["backbone", "method"], sort=False).indices
        for series, rows in sorted(rows_of.items(), key=lambda item: item[1][0]):
            own = np.full((*folds.shape, target.width), np.nan)
            own[repeat[rows], patient[rows]] = probability[rows]
            probabilities[series] = own[..., 0] if target.is_binary else own
        groups = pd.factorize(table["group"].iloc[first], sort=True)[0]
        ids = table[unit_columns(table)].iloc[first].reset_index(drop=True)
        return cls(ids, table["label"].to_numpy(int)[first], groups, folds, probabilities, target)

    def subset(self, kept: np.ndarray) -> "Predictions":
        """`kept` is a mask of patients."""
        return replace(
            self,
            ids=self.ids[kept].reset_index(drop=True),
            labels=self.labels[kept],
            groups=np.unique(self.groups[kept], return_inverse=True)[1],
            folds=self.folds[:, kept],
            probabilities={series: p[:, kept] for series, p in self.probabilities.items()},
        )

    def values(self, series: ModelId) -> np.ndarray:
        """(repeats, patients, width), as the outcome takes them."""
        return self.probabilities[series].reshape(*self.folds.shape, self.target.width)

    def of_each_class(self, series: ModelId) -> np.ndarray:
        """(repeats, patients, classes), even for two."""
        return self.target.of_each_class(self.values(series))

    def probability_of(self, dichotomy: Dichotomy, model: ModelId) -> np.ndarray:
        """Returns the (repeats, patients) probability of the dichotomy's classes."""
        return self.of_each_class(model)[..., dichotomy.labels].sum(axis=-1).clip(0, 1)

    def decisions(self, series: ModelId) -> np.ndarray:
        """(repeats, patients)"""
        return self.target.decisions(self.values(series))

    def per_patient(self, metric: str, series: ModelId) -> np.ndarray:
        """(repeats, patients)"""
        return per_patient(metric, self.values(series), self.labels, self.target)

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
        """Those with at least two."""
        return [(repeat, rows) for repeat, rows in self.cells if np.ptp(self.labels[rows])]

    @property
    def fold_count(self) -> float:
        """Folds in a repeat; 1 for a fixed split."""
        return len(self.cells) / len(self.folds)

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    def groups_of_class(self, label: int) -> int:
        return self.groups_among(self.labels == label)

    def groups_among(self, patients: np.ndarray) -> int:
        return len(np.unique(self.groups[patients]))

    def fold_means(self, values: np.ndarray) -> np.ndarray:
        return np.array([values[repeat, rows].mean() for repeat, rows in self.cells])

    def fold_aurocs(self, series: ModelId) -> np.ndarray:
        p = self.values(series)
        return np.array(
            [self.target.auroc(self.labels[rows], p[repeat, rows]) for repeat, rows in self.two_class_cells]
        )
