"""The scores of a part of the scored patients, such as a subgroup or a site."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.aligned import Predictions
from cvrunner.evaluation.clinical.estimate import ESTIMATE_COLUMNS, Estimate
from cvrunner.evaluation.clinical.operating_points import sensitivity_and_specificity
from cvrunner.evaluation.clinical.questions import calls
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.targets.interface import Target

# Nine right of nine still leaves Wilson's interval 0.3 wide.
FEW_OF_A_CLASS = 10
METRICS = {
    "binary": ["auroc", "brier"],
    "multiclass": ["auroc", "brier", "accuracy"],
    "ordinal": ["auroc", "brier", "rps", "accuracy", "quadratic_kappa"],
}


def count_columns(target: Target) -> list[str]:
    return [f"label_{name}" for name in target.classes]


def part_columns(target: Target) -> list[str]:
    return ["backbone", "method", "patients", "groups", *count_columns(target), "too_small", *ESTIMATE_COLUMNS]


def main_metrics(data: Predictions, metrics: Sequence[str] = ()) -> pd.DataFrame:
    """As in metrics.csv. No calibration error is among them, so the bins decide nothing."""
    return metrics_table(data, bins=2, seed=0, metrics=metrics or METRICS[data.target.kind])


class Parts:
    def __init__(self, data: Predictions, series: Sequence[ModelId], thresholds: pd.DataFrame | None) -> None:
        self.data = replace(data, probabilities={own: data.probabilities[own] for own in series})
        self.called = {own: calls(data, own, thresholds) for own in series}

    def scores(self, among: np.ndarray) -> Iterator[dict[str, Any]]:
        """Rows of `part_columns`, for the patients of a mask."""
        part = self.data.subset(among)
        size, table = size_of(part), main_metrics(part)
        for (backbone, method), called in self.called.items():
            own = table[(table["backbone"] == backbone) & (table["method"] == method)]
            measures = {metric: Estimate(*rest) for metric, *rest in own[ESTIMATE_COLUMNS].itertuples(index=False)}
            if part.target.is_binary:
                measures |= sensitivity_and_specificity(part.labels == 1, called[:, among] == 1, part.groups)
            for metric, measure in measures.items():
                yield {"backbone": backbone, "method": method, **size, "metric": metric, **measure._asdict()}


def size_of(part: Predictions) -> dict[str, Any]:
    """A part is too small to judge unless two of its classes each have enough groups."""
    labels = range(len(part.target.classes))
    counts = np.bincount(part.labels, minlength=len(labels))
    return {
        "patients": len(part.labels),
        "groups": part.group_count,
        **dict(zip(count_columns(part.target), counts, strict=True)),
        "too_small": sorted(map(part.groups_of_class, labels))[-2] < FEW_OF_A_CLASS,
    }
