"""The results within each subgroup of the patients. A site is scored as a subgroup is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.cohort.sheets import column_name
from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.clinical.characteristics import characteristic
from cvrunner.evaluation.clinical.operating_points import decisions_at_thresholds
from cvrunner.evaluation.inference import ESTIMATE_COLUMNS, Estimate, proportion
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.predictions import MODEL_COLUMNS, Predictions, rows_of_model
from cvrunner.targets.class_metrics import ECE_BINS, Recall
from cvrunner.targets.interface import Target

# Nine right of nine still leaves Wilson's interval 0.3 wide.
MIN_GROUPS_PER_CLASS = 10
NOT_DIVIDED = "(not divided: its values could name a patient)"


def subgroups_table(
    data: Predictions,
    columns: pd.DataFrame | None,
    names: Sequence[str],
    models: Sequence[ModelId],
    thresholds: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Scores the subgroups of each named column. Every patient is in one of them, even one whose value is missing."""
    scorer, rows = SubgroupScorer(data, models, thresholds), []
    for name in names:
        assert columns is not None, "a run stores the columns of its subgroups"
        column = characteristic(data.ids, columns, name if name in columns else column_name(name))
        subgroups = pd.Series(NOT_DIVIDED, data.ids.index) if column.is_identifying else column.subgroups()
        for subgroup in subgroups.drop_duplicates().sort_values():
            key = {"column": name, "subgroup": subgroup}
            rows += [key | row for row in scorer.rows(np.asarray(subgroups == subgroup))]
    return pd.DataFrame(rows, columns=["column", "subgroup", *scorer.columns])


def count_columns(target: Target) -> list[str]:
    return [f"label_{name}" for name in target.classes]


def subgroup_metrics_table(data: Predictions, metrics: Sequence[str]) -> pd.DataFrame:
    """Returns these rows of metrics.csv under a fixed seed. No calibration error is among them."""
    return metrics_table(data, ECE_BINS, seed=0, metrics=metrics)


class SubgroupScorer:
    """It scores some models on any mask of the patients."""

    def __init__(self, data: Predictions, models: Sequence[ModelId], thresholds: pd.DataFrame | None) -> None:
        target = data.target
        self._data = replace(data, probabilities={model: data.probabilities[model] for model in models})
        self._correct = {model: decisions_at_thresholds(data, model, thresholds) == data.labels for model in models}
        # These follow each fold's own threshold, which metrics.csv does not.
        self._recalls = [each for each in map(target.metric, target.headline_metrics) if isinstance(each, Recall)]
        self.columns = [*MODEL_COLUMNS, "patients", "groups", *count_columns(target), "too_small", *ESTIMATE_COLUMNS]

    def rows(self, among: np.ndarray) -> Iterator[dict[str, Any]]:
        """Yields a row of `columns` for each model and metric."""
        subgroup = self._data.subset(among)
        size, table = _size(subgroup), subgroup_metrics_table(subgroup, subgroup.target.subgroup_metrics)
        for model, correct in self._correct.items():
            rows = rows_of_model(table, model)[ESTIMATE_COLUMNS].itertuples(index=False)
            estimates = {metric: Estimate(*rest) for metric, *rest in rows}
            for recall in self._recalls:
                of_class = recall.among(subgroup.labels)
                estimates[recall.name] = proportion(correct[:, among], of_class, subgroup.groups, recall.if_absent)
            for metric, estimate in estimates.items():
                yield {"backbone": model[0], "method": model[1], **size, "metric": metric, **estimate._asdict()}


def _size(subgroup: Predictions) -> dict[str, Any]:
    """A subgroup is too small to judge unless two of its classes each have enough groups."""
    labels = range(len(subgroup.target.classes))
    counts = np.bincount(subgroup.labels, minlength=len(labels))
    return {
        "patients": len(subgroup.labels),
        "groups": subgroup.group_count,
        **dict(zip(count_columns(subgroup.target), counts, strict=True)),
        "too_small": sorted(map(subgroup.groups_of_class, labels))[-2] < MIN_GROUPS_PER_CLASS,
    }
