"""A target of three or more classes in order, such as grades, and the metrics that respect that order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import quoted
from cvrunner.targets.class_metrics import ClassMetric, ConfusionMetric, DichotomyAuroc
from cvrunner.targets.classification import Classification
from cvrunner.targets.interface import ThresholdCriterion
from cvrunner.targets.metrics import Dichotomy, MeanMetric, Metric
from cvrunner.targets.multiclass import Multiclass


class QuadraticKappa(ConfusionMetric):
    """Kappa is taken as 0 where chance alone would agree on every patient."""

    name, title, long_title = "quadratic_kappa", "Quadratic kappa", "quadratic kappa"
    meaning = "Agreement with the true class beyond chance; distant errors cost more. 1 is perfect."
    bounds = (-1, 1)
    digits = 2

    def of_matrix(self, matrix: np.ndarray) -> np.ndarray:
        costs = (self.target.grades[:, None] - self.target.grades) ** 2
        by_chance = ((matrix.sum(axis=-1) @ costs) * matrix.sum(axis=-2)).sum(axis=-1) / matrix.sum(axis=(-2, -1))
        return (by_chance - (matrix * costs).sum(axis=(-2, -1))) / np.where(by_chance > 0, by_chance, 1)

    def no_skill(self, labels: np.ndarray) -> float:
        return 0.0


class MeanAbsoluteError(ClassMetric, MeanMetric):
    name, title = "mae", "MAE"
    definition = "MAE is the mean distance between the predicted grade and the true one."
    lower_is_better = scores_decisions = True

    def __init__(self, target: Classification) -> None:
        super().__init__(target)
        self.bounds = (0, float(np.ptp(target.grades)))

    def terms(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        grades = self.target.grades
        return np.abs(grades[self.target.decisions(probabilities)] - grades[labels]).astype(float)


class RankedProbabilityScore(ClassMetric, MeanMetric):
    name, title, long_title = "rps", "RPS", "ranked probability score"
    meaning = "The error of the probabilities, in which a distant class costs more. Lower is better."
    definition = "RPS is the ranked probability score, and lower is better."
    lower_is_better = is_proper = True

    def terms(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        at_least = probabilities[..., :0:-1].cumsum(axis=-1)[..., ::-1]  # the second grade, the third, and so on
        reached = labels[:, None] >= np.arange(1, len(self.target.classes))
        return np.average((at_least - reached) ** 2, axis=-1, weights=np.diff(self.target.grades))


class AurocAtCut(DichotomyAuroc):
    """This AUROC sets a grade and those above it against those below."""

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        return "" if 0 < self.dichotomy.contains(labels).mean() < 1 else "needs patients on both sides of this cut"


@dataclass(frozen=True)
class Ordinal(Multiclass):
    """An ordinal target is trained as a multiclass one, and is also scored by how many grades a prediction is off."""

    kind = "ordinal"
    is_ordered = True
    class_noun = "grade"
    analysis_keys = ("grade_rule",)
    fitted_decision_rule = "cut-points on the expected grade"
    paired_metrics = ("rps", "mae", *Multiclass.paired_metrics, "quadratic_kappa")
    headline_metrics = ("quadratic_kappa", "balanced_accuracy")
    agreement_metric = "quadratic_kappa"
    subgroup_metrics = (*Multiclass.subgroup_metrics, "rps", "quadratic_kappa")
    image_metrics = (*Multiclass.image_metrics, "quadratic_kappa", "mae")
    metric_notes = (
        *Multiclass.metric_notes,
        "The ranked probability score is the mean of the Brier scores at the cuts between classes.",
    )

    @property
    def trained_as(self) -> str:
        return Multiclass.kind if self.kind == Ordinal.kind else self.kind  # a subclass may have a loss of its own

    @property
    def scored_as(self) -> str:
        return self.kind if np.all(np.diff(self.grades) == 1) else f"{self.kind} at {self.grades.tolist()}"

    @cached_property
    def grades(self) -> np.ndarray:
        """Numbers keep their distances, and falling ones are negated. Other classes lie one step apart."""
        numbers = pd.to_numeric(np.array(self.classes, object), errors="coerce").astype(float)
        rising = numbers * np.sign(numbers[-1] - numbers[0])
        return rising if np.isfinite(rising).all() and np.all(np.diff(rising) > 0) else np.arange(len(numbers))

    @property
    def threshold_columns(self) -> list[str]:
        return [f"threshold_{name}" for name in self.classes[1:]]

    def choose_thresholds(
        self, criterion: ThresholdCriterion, probabilities: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Returns the cut-points that predict each grade as often as it occurs, each midway between two patients.

        The likeliest grade leans towards the common ones, and more so the better it is calibrated. Predictions that
        have the mean and the spread of the true grades have the best quadratic kappa that their correlation allows.
        """
        expected = np.sort(self.expected_values(probabilities))
        # No expected grade reaches the two outer points, which serve where nobody has the lowest or highest grade.
        midpoints = np.concatenate([self.grades[:1] - 1, (expected[1:] + expected[:-1]) / 2, self.grades[-1:] + 1])
        return midpoints[np.bincount(labels, minlength=len(self.classes)).cumsum()[:-1]]

    def recalibration_terms(self, logits: np.ndarray) -> list[np.ndarray]:
        """Returns the logits' linear trend over the grades, and the rest.

        A model tells low grades from high ones far better than it tells neighbours apart, which one slope cannot suit.
        """
        direction = self.grades - self.grades.mean()
        trend = (logits @ direction)[..., None] * direction / (direction @ direction)
        return [trend, logits - trend]

    @classmethod
    def order_classes(cls, words: Collection[str]) -> list[str]:
        raise InputError(f"The grades are {quoted(words)}. Give their order with --classes, from the lowest up.")

    @property
    def cuts(self) -> list[Dichotomy]:
        count = len(self.classes)
        return [
            Dichotomy(f"≥ {name}", tuple(range(label, count)), f"auroc_from_{name}")
            for label, name in enumerate(self.classes[1:], 1)
        ]

    def own_metrics(self) -> list[Metric]:
        at_cuts = [AurocAtCut(self, cut) for cut in self.cuts]
        return [QuadraticKappa(self), MeanAbsoluteError(self), RankedProbabilityScore(self), *at_cuts]

    @property
    def overall_metrics(self) -> list[Metric]:
        """The ranked probability score is printed beside the Brier score, which it extends."""
        metrics = [metric for metric in super().overall_metrics if metric.name != "rps"]
        metrics.insert([metric.name for metric in metrics].index("brier") + 1, self.metric("rps"))
        return metrics

    def describe_classes(self, names: Sequence[str]) -> list[str]:
        distances = "" if self.scored_as == self.kind else ", and kept the distances between their numbers"
        return [f"The classes were ordered as listed{distances}."]
