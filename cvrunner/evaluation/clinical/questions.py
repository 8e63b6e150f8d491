"""An outcome as questions of yes or no, so that one formula serves two classes and several."""

from dataclasses import dataclass

import numpy as np

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.clinical.operating_points import decisions_at_thresholds
from cvrunner.evaluation.predictions import Predictions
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


calls = decisions_at_thresholds
