"""The metrics that suit any number of classes. docs/statistics.md gives each formula."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from cvrunner.targets.metrics import Dichotomy, MeanMetric, Metric, WeightedMetric
from cvrunner.targets.scores import (
    auroc,
    balanced_accuracy_of,
    bin_of,
    calibration_error,
    confusion_matrix,
    macro_f1_of,
)

if TYPE_CHECKING:
    from cvrunner.targets.classification import Classification

NLL_CLIP = 1e-6
ECE_BINS = 5
NO_PATIENT = "no patient of this class"


class ClassMetric(Metric):
    """Such a metric suits only classes."""

    target: "Classification"


class Accuracy(ClassMetric, MeanMetric):
    name, title, long_title = "accuracy", "Accuracy", "accuracy"
    meaning = "The share of {noun}s given the right class."
    scores_decisions = is_percentage = True

    def terms(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return (self.target.decisions(probabilities) == labels).astype(float)

    def among(self, labels: np.ndarray) -> np.ndarray:
        """Returns the mask of the rows that it counts."""
        return np.ones(len(labels), bool)

    def no_skill(self, labels: np.ndarray) -> np.ndarray:
        return labels == np.bincount(labels).argmax()


class ConfusionMetric(ClassMetric, WeightedMetric):
    """Such a metric is a function of the confusion matrix."""

    scores_decisions = needs_two_classes = True

    @abstractmethod
    def of_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """Returns the metric of (..., true classes, predicted classes) confusion matrices."""

    def score(self, labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
        decisions = self.target.decisions(probabilities)
        return self.of_matrix(confusion_matrix(labels, decisions, len(self.target.classes), weights))

    def estimates(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        count, decisions = len(self.target.classes), self.target.decisions(probabilities)
        return self.of_matrix(np.array([confusion_matrix(labels, each, count) for each in decisions]))

    def pseudo_values(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Returns each row's jackknife pseudo-value, which is the same throughout a cell of the matrix."""
        count, decisions = len(self.target.classes), self.target.decisions(probabilities)
        matrix = confusion_matrix(labels, decisions, count)
        cells, cell = np.unique(count * labels + decisions, return_inverse=True)
        without_one = matrix - np.eye(count**2)[cells].reshape(-1, count, count)
        return len(labels) * self.of_matrix(matrix) - (len(labels) - 1) * self.of_matrix(without_one)[cell]


class Recall(ConfusionMetric):
    """Recall is the share of one class that is classified correctly."""

    is_percentage = is_per_class = True
    if_absent = NO_PATIENT

    def __init__(self, target: "Classification", label: int) -> None:
        super().__init__(target)
        self.label = label
        self.name, self.title = f"recall_{target.classes[label]}", f"Recall of {target.classes[label]}"

    def among(self, labels: np.ndarray) -> np.ndarray:
        """Returns the mask of the rows that it counts."""
        return labels == self.label

    def of_matrix(self, matrix: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return matrix[..., self.label, self.label] / matrix[..., self.label, :].sum(axis=-1)

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        return "" if self.label in labels else self.if_absent


class BalancedAccuracy(ConfusionMetric):
    name, title, long_title = "balanced_accuracy", "Balanced accuracy", "balanced accuracy"
    meaning = "The share of each class that was found (its sensitivity), averaged over the classes."
    definition = "Balanced accuracy is the mean of the classes' sensitivities."
    is_percentage = is_macro_average = True

    def of_matrix(self, matrix: np.ndarray) -> np.ndarray:
        return balanced_accuracy_of(matrix)

    def no_skill(self, labels: np.ndarray) -> float:
        return 1 / len(np.unique(labels))


class MacroF1(ConfusionMetric):
    name, title = "macro_f1", "Macro-F1"
    definition = "Macro-F1 is the mean over classes of the harmonic mean of sensitivity and precision."
    is_macro_average = True

    def of_matrix(self, matrix: np.ndarray) -> np.ndarray:
        return macro_f1_of(matrix)


class Auroc(ClassMetric):
    """The AUROC is averaged over the target's `one_vs_rest` classes that are present."""

    name, title = "auroc", "AUROC"
    meaning = "How often {noun}s of one class get a higher probability of it than the others, averaged over classes."
    digits = 2
    needs_two_classes = is_macro_average = ranks = True

    def estimate(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        return self.target.concordance(labels, probabilities)

    def estimates(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Scores all models at once, by their sums of ranks. Labels of one class give NaN."""
        from scipy.stats import rankdata  # which is slow to import

        if not np.ptp(labels):
            return np.full(len(probabilities), np.nan)
        encoded = self.target.encode(labels)
        present = encoded.any(axis=0)
        sizes = encoded.sum(axis=0)[present]
        ranks = (rankdata(probabilities, axis=1) * encoded).sum(axis=1)[:, present]
        return np.mean((ranks - sizes * (sizes + 1) / 2) / (sizes * (len(labels) - sizes)), axis=1)

    def no_skill(self, labels: np.ndarray) -> float | None:
        return 0.5


class AurocPerFold(Auroc):
    """The AUROC is averaged over the folds with two classes, so no model's scores are ranked against another's."""

    name, title, long_title = "auroc_per_fold", "AUROC per fold", "AUROC per fold"
    definition = "AUROC per fold is the mean of the folds' own. The other AUROC pools the folds, which lowers it."
    is_within_folds = True

    def explain(self, names: Sequence[str], noun: str) -> str:
        return f"{self.target.metric('auroc').explain(names, noun)} It is the mean of the folds' own."

    def estimates(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        masks = [rows for fold in np.unique(folds) if np.ptp(labels[rows := folds == fold])] or [folds == folds[0]]
        pooled = super().estimates
        return np.mean([pooled(labels[rows], probabilities[:, rows], folds[rows]) for rows in masks], axis=0)

    def no_skill(self, labels: np.ndarray) -> None:
        return None  # the row of `auroc` serves both


class DichotomyAuroc(ClassMetric):
    """This AUROC sets some classes against the rest."""

    digits = 2
    is_per_class = needs_two_classes = True

    def __init__(self, target: "Classification", dichotomy: Dichotomy) -> None:
        super().__init__(target)
        self.dichotomy = dichotomy
        self.name, self.title = dichotomy.auroc_name, f"AUROC of {dichotomy.name}"

    def ranking_scores(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns the (..., rows) probability of these classes, summed from the last so that ties fall one way."""
        return self.target.of_each_class(probabilities)[..., self.dichotomy.labels[::-1]].cumsum(axis=-1)[..., -1]

    def estimate(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        return auroc(self.dichotomy.contains(labels).astype(int), self.ranking_scores(probabilities))

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        absent = "" if self.dichotomy.contains(labels).any() else NO_PATIENT
        return super().why_undefined(labels, probabilities) or absent


class Brier(MeanMetric):
    name, title, long_title = "brier", "Brier", "Brier score"
    meaning = "The mean squared error of the probabilities. Lower is better."
    lower_is_better = is_proper = True

    def terms(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        # Half the sum over all classes lies between 0 and 1. With one output, the sum is that half already.
        return ((probabilities - self.target.encode(labels)) ** 2).sum(axis=-1) / min(self.target.width, 2)


class LogLoss(ClassMetric, MeanMetric):
    name, title, long_title = "nll", "NLL", "log loss"
    meaning = "The error of the probabilities, hardest on confident mistakes. Lower is better."
    definition = "NLL is the log loss, and lower is better."
    lower_is_better = is_proper = True
    bounds = (0, np.inf)

    @property
    def max_difference(self) -> float:
        return float(-np.log(NLL_CLIP))

    def terms(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        of_the_truth = self.target.of_each_class(probabilities)[..., np.arange(len(labels)), labels]
        return -np.log(np.clip(of_the_truth, NLL_CLIP, 1 - NLL_CLIP))


class CalibrationError(ClassMetric, WeightedMetric):
    name, title = "ece", "ECE"
    definition = "ECE is the mean gap between predicted and observed risk, and is descriptive only."
    lower_is_better = True

    def __init__(self, target: "Classification", bins: int = ECE_BINS) -> None:
        super().__init__(target)
        self.bins = bins

    def with_bins(self, bins: int) -> Self:
        return type(self)(self.target, bins)

    def score(self, labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return calibration_error(*self.target.predicted_and_observed(probabilities, labels), self.bins, weights)

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        predicted = (self.target.predicted_and_observed(repeat, labels)[0] for repeat in probabilities)
        return "" if all(np.ptp(bin_of(each, self.bins)) for each in predicted) else "one bin holds every patient"
