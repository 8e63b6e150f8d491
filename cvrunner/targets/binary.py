"""A target of two classes, the metrics that need a positive one, and the choice of a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import expit

from cvrunner.targets.batched_linear import MAX_LOGITS, BatchedSolver, CrossEntropy, row_chunks
from cvrunner.targets.class_metrics import (
    Accuracy,
    Auroc,
    AurocPerFold,
    BalancedAccuracy,
    Brier,
    CalibrationError,
    LogLoss,
    MacroF1,
    Recall,
)
from cvrunner.targets.classification import Classification
from cvrunner.targets.interface import LEAST_PROBABILITY, ThresholdCriterion
from cvrunner.targets.linear import Linear
from cvrunner.targets.metrics import Metric, WeightedMetric, class_in_words
from cvrunner.targets.scores import average_precision, placements

if TYPE_CHECKING:
    from torch import Tensor

THRESHOLD = 0.5
ROUNDING = 1e-12


class BinaryRecall(Recall):
    """The positive class's recall is the sensitivity, and the negative class's the specificity."""

    is_per_class = False

    def __init__(self, target: Classification, label: int) -> None:
        super().__init__(target, label)
        self.name = self.long_title = ("specificity", "sensitivity")[label]
        self.title = self.name.capitalize()
        self.if_absent = f"no {('negative', 'positive')[label]} patient"


class BinaryAuroc(Auroc):
    meaning = "Area under the ROC curve: how often {classes[1]} scores above {classes[0]}, in a pair of {noun}s."


class AveragePrecision(WeightedMetric):
    name, title = "auprc", "AUPRC"
    definition = "AUPRC is the area under the precision-recall curve."
    needs_two_classes = True

    def score(self, labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return average_precision(probabilities[:, 0], labels, weights)

    def no_skill(self, labels: np.ndarray) -> np.ndarray:
        return labels == 1


@dataclass(frozen=True)
class Binary(Classification):
    """The second class is the positive one. A model has one output, which is that class's logit."""

    classes: tuple[str, ...] = ("negative", "positive")

    kind = "binary"
    label_keys = ("label_column", "positive", "negative", "label_separator")
    analysis_keys = ("operating_point", "prevalence")
    paired_metrics = (*Classification.paired_metrics, "sensitivity", "specificity")
    headline_metrics = ("sensitivity", "specificity")
    subgroup_metrics = ("auroc", "brier")
    two_classes = "both classes"
    required_classes = "each class"
    usual_threshold = THRESHOLD
    decision_rule = f"a threshold of {THRESHOLD}"
    fitted_decision_rule = "the chosen threshold"
    ratio_name = "odds_ratio"
    loss_name = "binary cross-entropy"
    metric_notes = ("Likelihood ratios have Simel's log interval.",)

    def __post_init__(self) -> None:
        if len(self.classes) != 2:
            raise ValueError(f"A binary target cannot have {len(self.classes)} classes.")

    @property
    def positive(self) -> str:
        return self.classes[1]

    def reversed(self) -> Self:
        """Returns the target whose positive class is this one's negative class."""
        return replace(self, classes=self.classes[::-1])

    @property
    def summary(self) -> str:
        return f"positive class: {self.positive}"

    def written_labels(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits)

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return np.diff(np.log(self.of_each_class(probabilities).clip(LEAST_PROBABILITY)))

    def of_each_class(self, probabilities: np.ndarray) -> np.ndarray:
        return np.concatenate([1 - probabilities, probabilities], axis=-1)

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities[..., 0] >= THRESHOLD).astype(int)

    def decisions_of_logits(self, logits: np.ndarray) -> np.ndarray:
        return (logits[..., 0] >= 0).astype(int)

    @property
    def threshold_columns(self) -> list[str]:
        return ["threshold"]

    def choose_thresholds(
        self, criterion: ThresholdCriterion, probabilities: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        return np.array([choose_threshold(criterion, probabilities[:, 0], labels)])

    def loss(self, logits: "Tensor", encoded: "Tensor", weights: "Tensor") -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(logits, encoded, weights)

    def fit_linear_each(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float) -> list[Linear]:
        """Each step of the solver reads the features once, for all the models."""
        if len(labels) == 1 or not np.ptp(labels, axis=1).all():
            return super().fit_linear_each(features, labels, weights, c)
        solver = BatchedSolver(features.astype(np.float32))
        models: list[Linear] = []
        for part in row_chunks(len(labels), max(MAX_LOGITS // len(features), 1)):
            slopes, intercepts = solver.solve(CrossEntropy(labels[part], np.arange(2)), weights[part], c)
            models += map(Linear, slopes[:, None], intercepts[:, None].astype(float))
        return models

    def cross_entropy(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, np.where(labels, -logits[:, 0], logits[:, 0]))

    def ranking_scores(self, logits: np.ndarray) -> np.ndarray:
        return logits  # unlike its probability, a large logit is not rounded to 1

    def auroc_placements(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return placements(labels, scores[:, 0])

    def predicted_and_observed(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return probabilities[:, 0], labels

    @property
    def metrics(self) -> list[Metric]:
        return [
            *(Accuracy(self), BalancedAccuracy(self), MacroF1(self), BinaryRecall(self, 1), BinaryRecall(self, 0)),
            *(BinaryAuroc(self), AurocPerFold(self), AveragePrecision(self)),
            *(Brier(self), LogLoss(self), CalibrationError(self)),
        ]

    def describe_task(self, names: Sequence[str], column: str | None) -> str:
        if column and tuple(names) == Binary.classes:
            return f"Predicting {column}"
        positive, negative = class_in_words(names[1]), class_in_words(names[0])
        return (
            f"Predicting {column}: {positive} versus {negative}"
            if column
            else f"Distinguishing {positive} from {negative}"
        )

    def describe_classes(self, names: Sequence[str]) -> list[str]:
        return [] if names[1] == "positive" else [f"The positive class is {names[1]}."]

    def describe_decision(self, names: Sequence[str], noun: str) -> str:
        return f"Each {noun} was classified as {names[1]} at a probability of {THRESHOLD} or more."

    def column_names(self, name: str) -> list[str]:
        return [name]

    def evidence_for(self, label: int, logits: np.ndarray) -> np.ndarray:
        return (2 * label - 1) * logits[..., 0]


def choose_threshold(criterion: ThresholdCriterion, p: np.ndarray, labels: np.ndarray) -> float:
    """Returns a point midway between two patients, so that rounding moves neither across; 0.5 if a class is absent."""
    kind, value = criterion
    if kind == "threshold":
        return value
    if labels.min() == labels.max():
        return THRESHOLD
    p = p.round(12)  # patients with the same columns are tied, whatever the order of the sums
    scores = np.unique(p)
    cuts = np.concatenate([[0], (scores[1:] + scores[:-1]) / 2, [max((scores[-1] + 1) / 2, scores[-1] + ROUNDING)]])
    specificity, missed = (
        np.searchsorted(np.sort(p[labels == side]), cuts) / np.sum(labels == side) for side in (0, 1)
    )
    if kind == "sensitivity":
        return float(cuts[1 - missed >= value - ROUNDING][-1])
    if kind == "specificity":
        return float(cuts[specificity >= value - ROUNDING][0])
    return float(cuts[np.argmax((specificity - missed).round(12))])
