"""An outcome as questions of yes or no, so that one formula serves two classes and several."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.aligned import Predictions
from cvrunner.targets.interface import Target


@dataclass(frozen=True)
class Dichotomy:
    """Is the patient's class one of `labels`?"""

    name: str
    labels: tuple[int, ...]

    def answers(self, labels: np.ndarray) -> np.ndarray:
        return np.isin(labels, self.labels)

    def probabilities(self, data: Predictions, series: ModelId) -> np.ndarray:
        """(repeats, patients), of a yes"""
        return data.of_each_class(series)[..., self.labels].sum(axis=-1).clip(0, 1)


def each_class(target: Target) -> list[Dichotomy]:
    """Each class against the rest; of two classes, only the positive one."""
    return [Dichotomy(name, (label,)) for label, name in enumerate(target.classes)][-target.width :]


def each_decision(target: Target) -> list[Dichotomy]:
    """What one would act on: a grade or any above it, and otherwise a class."""
    if target.kind != "ordinal":
        return each_class(target)
    count = len(target.classes)
    return [Dichotomy(f"≥ {target.classes[cut]}", tuple(range(cut, count))) for cut in range(1, count)]


def fold_thresholds(data: Predictions, series: ModelId, thresholds: pd.DataFrame | None) -> np.ndarray | None:
    """(repeats, folds), numbered as `data.folds` numbers them. None where the folds chose none."""
    if thresholds is None or thresholds.empty or not data.target.is_binary:
        return None
    own = thresholds[(thresholds["backbone"] == series[0]) & (thresholds["method"] == series[1])]
    return None if own.empty else own.pivot(index="repeat", columns="fold", values="threshold").to_numpy()


def calls(data: Predictions, series: ModelId, thresholds: pd.DataFrame | None) -> np.ndarray:
    """(repeats, patients): the class that each is called, at the threshold of the fold that held it out."""
    chosen = fold_thresholds(data, series, thresholds)
    if chosen is None:
        return data.decisions(series)
    return (data.probabilities[series] >= np.take_along_axis(chosen, data.folds, axis=1)).astype(int)
