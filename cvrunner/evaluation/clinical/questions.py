"""An outcome as questions of yes or no, so that one formula serves two classes and several."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.core.outcome import Outcome
from cvrunner.core.series import Series
from cvrunner.evaluation.aligned import Predictions


@dataclass(frozen=True)
class Question:
    """Is the patient's class one of `labels`?"""

    name: str
    labels: tuple[int, ...]

    def answers(self, labels: np.ndarray) -> np.ndarray:
        return np.isin(labels, self.labels)

    def probabilities(self, data: Predictions, series: Series) -> np.ndarray:
        """(repeats, patients), of a yes"""
        return data.of_each_class(series)[..., self.labels].sum(axis=-1).clip(0, 1)


def each_class(outcome: Outcome) -> list[Question]:
    """Each class against the rest; of two classes, only the positive one."""
    return [Question(name, (label,)) for label, name in enumerate(outcome.classes)][-outcome.width :]


def each_decision(outcome: Outcome) -> list[Question]:
    """What one would act on: a grade or any above it, and otherwise a class."""
    if outcome.kind != "ordinal":
        return each_class(outcome)
    count = len(outcome.classes)
    return [Question(f"≥ {outcome.classes[cut]}", tuple(range(cut, count))) for cut in range(1, count)]


def fold_thresholds(data: Predictions, series: Series, thresholds: pd.DataFrame | None) -> np.ndarray | None:
    """(repeats, folds), numbered as `data.folds` numbers them. None where the folds chose none."""
    if thresholds is None or thresholds.empty or not data.outcome.is_binary:
        return None
    own = thresholds[(thresholds["backbone"] == series[0]) & (thresholds["method"] == series[1])]
    return None if own.empty else own.pivot(index="repeat", columns="fold", values="threshold").to_numpy()


def calls(data: Predictions, series: Series, thresholds: pd.DataFrame | None) -> np.ndarray:
    """(repeats, patients): the class that each is called, at the threshold of the fold that held it out."""
    chosen = fold_thresholds(data, series, thresholds)
    if chosen is None:
        return data.decisions(series)
    return (data.probabilities[series] >= np.take_along_axis(chosen, data.folds, axis=1)).astype(int)
