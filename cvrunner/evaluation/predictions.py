"""Patient probabilities, aligned so that every model can be paired with every other."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId
from cvrunner.core.units import unit_columns, unit_names, unit_numbers
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target
from cvrunner.targets.metrics import Dichotomy, InfluenceMetric, MeanMetric, Metric

MODEL_COLUMNS = ["backbone", "method"]
# `unit` is there only where the label belongs to a part of a patient.
PATIENT_COLUMNS = ["repeat", "fold", "patient", "unit", "group", "label", *MODEL_COLUMNS, "probability"]
BINARY = Binary()


def patient_columns(target: Target) -> list[str]:
    fitted = *target.interval_columns, *target.threshold_columns
    return [*PATIENT_COLUMNS[:-1], *target.column_names("probability"), *fitted, "decision"]


def with_decisions(table: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Returns a table of probabilities with what follows from them: a `decision`, or a prediction interval."""
    return target.with_decisions(table, [table[name] for name in MODEL_COLUMNS])


def model_ids_in(table: pd.DataFrame) -> list[ModelId]:
    return list(table[MODEL_COLUMNS].drop_duplicates().itertuples(index=False, name=None))


def model_rows(table: pd.DataFrame, model: ModelId) -> pd.DataFrame:
    return table[(table["backbone"] == model[0]) & (table["method"] == model[1])]


@dataclass(frozen=True)
class Predictions:
    """Every model has a held-out probability for every patient, who in the statistics is whatever unit is scored."""

    ids: pd.DataFrame  # patient, and unit if there are units
    labels: np.ndarray
    groups: np.ndarray  # numbers from 0
    folds: np.ndarray  # (repeats, patients)
    probabilities: dict[ModelId, np.ndarray]  # (repeats, patients, width), as `Target.squeeze` leaves them
    target: Target = BINARY
    # These are (repeats, patients). A model that they lack decides by the target's usual rule.
    decided: dict[ModelId, np.ndarray] = field(default_factory=dict)
    thresholds: dict[ModelId, np.ndarray] = field(default_factory=dict)  # on the probability of the positive class
    intervals: dict[ModelId, np.ndarray] = field(default_factory=dict)  # (repeats, patients, 2); NaN if none came

    @classmethod
    def of(cls, table: pd.DataFrame, target: Target = BINARY) -> "Predictions":
        """Aligns a table of `patient_columns` in which every model covers the same patients, folds and repeats."""
        patient = unit_numbers(table)
        repeat, repeats = pd.factorize(table["repeat"], sort=True)
        first = np.unique(patient, return_index=True)[1]
        folds = np.zeros((len(repeats), len(first)), int)
        folds[repeat, patient] = pd.factorize(table["fold"], sort=True)[0]
        rows_of = sorted(table.groupby(MODEL_COLUMNS, sort=False).indices.items(), key=lambda item: item[1][0])

        def by_model(values: np.ndarray) -> dict[Any, np.ndarray]:
            aligned = {model: np.zeros((*folds.shape, *values.shape[1:]), values.dtype) for model, _ in rows_of}
            for model, rows in rows_of:
                aligned[model][repeat[rows], patient[rows]] = values[rows]
            return aligned

        probabilities = by_model(target.squeeze(target.values(table, "probability").astype(float)))
        decided, thresholds = (
            by_model(table[key].to_numpy()) if key in table else {} for key in ("decision", "threshold")
        )
        groups = pd.factorize(table["group"].iloc[first], sort=True)[0]
        ids = table[unit_columns(table)].iloc[first].reset_index(drop=True)
        labels, ends = table["label"].to_numpy(target.label_type)[first], target.interval_columns
        intervals = by_model(table.reindex(columns=ends).to_numpy(float)) if ends else {}
        return cls(ids, labels, groups, folds, probabilities, target, decided, thresholds, intervals)

    def subset(self, kept: np.ndarray) -> "Predictions":
        """Returns the predictions for a mask of the patients."""
        return replace(
            self,
            ids=self.ids[kept].reset_index(drop=True),
            labels=self.labels[kept],
            groups=np.unique(self.groups[kept], return_inverse=True)[1],
            folds=self.folds[:, kept],
            probabilities={model: p[:, kept] for model, p in self.probabilities.items()},
            decided={model: labels[:, kept] for model, labels in self.decided.items()},
            thresholds={model: values[:, kept] for model, values in self.thresholds.items()},
            intervals={model: ends[:, kept] for model, ends in self.intervals.items()},
        )

    def values(self, model: ModelId) -> np.ndarray:
        """Returns the (repeats, patients, width) probabilities, which is the shape that a target takes."""
        return self.probabilities[model].reshape(*self.folds.shape, self.target.width)

    def of_each_class(self, model: ModelId) -> np.ndarray:
        """Returns the (repeats, patients, classes) probabilities, even for two classes."""
        return self.target.classification.of_each_class(self.values(model))

    def probability_of(self, dichotomy: Dichotomy, model: ModelId) -> np.ndarray:
        """Returns the (repeats, patients) probability of the dichotomy's classes."""
        return self.target.classification.probability_of(dichotomy, self.values(model))

    def decisions(self, model: ModelId) -> np.ndarray:
        """Returns the (repeats, patients) predicted classes, or risk groups."""
        return self.decided[model] if model in self.decided else self._usual_decisions(model)

    def _usual_decisions(self, model: ModelId) -> np.ndarray:
        return self.target.classification.decisions(self.values(model))

    def scored_by(self, metric: Metric, model: ModelId) -> np.ndarray:
        """Returns the (repeats, patients, width) probabilities, decisions or intervals that the metric scores."""
        if metric.scores_intervals:
            return self.intervals[model]
        return self.target.encode(self.decisions(model)) if metric.scores_decisions else self.values(model)

    def pseudo_values(self, metric: MeanMetric | InfluenceMetric, model: ModelId) -> np.ndarray:
        """Returns (repeats, patients) terms, whose mean is the model's score."""
        repeats = zip(self.scored_by(metric, model), self.folds, strict=True)
        return np.array([metric.pseudo_values(self.labels, values, folds) for values, folds in repeats])

    def fold_thresholds(self, model: ModelId) -> np.ndarray:
        """Returns each fold's threshold on the probability, which is NaN where none is known to have decided."""
        if model not in self.thresholds:
            return np.array([self.target.usual_threshold])
        return np.array([np.median(self.thresholds[model][repeat, rows]) for repeat, rows in self.fold_rows])

    def threshold_of(self, model: ModelId, metric: Metric | None = None) -> float:
        """Returns the mean of the folds' thresholds for a table's row, or NaN if its metric scores no decisions."""
        values = self.fold_thresholds(model) if not metric or metric.scores_decisions else np.array([np.nan])
        return float(values.mean() if np.ptp(values) else values[0])

    @cached_property
    def has_own_decisions(self) -> bool:
        """This is true if any model decides otherwise than by the target's usual rule."""
        usual = self.target.usual_threshold
        return any((each != usual).any() for each in self.thresholds.values()) or any(
            (self.decisions(model) != self._usual_decisions(model)).any() for model in self.probabilities
        )

    @cached_property
    def patients(self) -> np.ndarray:
        """These are the patients' names."""
        return unit_names(self.ids).to_numpy()

    @cached_property
    def fold_rows(self) -> list[tuple[int, np.ndarray]]:
        """Each fold of each repeat is given by that repeat and the positions of its patients."""
        return [(r, np.flatnonzero(folds == k)) for r, folds in enumerate(self.folds) for k in np.unique(folds)]

    @cached_property
    def informative_fold_rows(self) -> list[tuple[int, np.ndarray]]:
        """These are the `fold_rows` that hold patients to rank, such as those of two classes."""
        return [(repeat, rows) for repeat, rows in self.fold_rows if self.target.is_informative(self.labels[rows])]

    @property
    def fold_count(self) -> float:
        """A repeat has this many folds on average. A fixed split has one."""
        return len(self.fold_rows) / len(self.folds)

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    def groups_among(self, patients: np.ndarray) -> int:
        """Returns how many groups a mask or the positions of some patients touch."""
        return len(np.unique(self.groups[patients]))

    def fold_means(self, values: np.ndarray) -> np.ndarray:
        """Returns each fold's mean of (repeats, patients) values."""
        return np.array([values[repeat, rows].mean() for repeat, rows in self.fold_rows])

    def fold_aurocs(self, model: ModelId) -> np.ndarray:
        """Returns the AUROC of each fold that has one."""
        p, folds = self.values(model), self.informative_fold_rows
        return np.array([self.target.concordance(self.labels[rows], p[repeat, rows]) for repeat, rows in folds])


def misclassification_rates(data: Predictions, models: Sequence[ModelId] = ()) -> pd.DataFrame:
    """Returns the share of repeats in which each model, or each of these, is wrong where decisions vary.

    The most contested patient comes first. The index is each one's position in `data`.
    """
    shares = {model: 1 - (data.decisions(model) == data.labels).mean(axis=0) for model in models or data.probabilities}
    table = pd.DataFrame(shares).rename_axis(columns=MODEL_COLUMNS)
    agreement = (table.mean(axis=1) - 0.5).abs()
    return table.loc[agreement[agreement < 0.5].sort_values(kind="stable").index]
