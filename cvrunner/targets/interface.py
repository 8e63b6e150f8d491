"""What every kind of target offers to the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean, naturally_sorted
from cvrunner.targets.metrics import Dichotomy, Metric
from cvrunner.targets.scores import auroc, confusion_matrix, macro_f1_of

if TYPE_CHECKING:
    from torch import Tensor

    from cvrunner.targets.calibration import Calibrator
    from cvrunner.targets.linear import Linear

MAX_CLASSES = 32
# Nearer to 0 or 1, a probability's logit would be infinite or all rounding.
LEAST_PROBABILITY = 1e-9
# How a fold chooses its thresholds: a kind, such as sensitivity or cut_points, and the value that it aims for
ThresholdCriterion = tuple[str, float]


@dataclass(frozen=True)
class Target(ABC):
    """A target knows its classes, and how a model's outputs are trained, calibrated, scored and written out.

    A label is the position of its class. Logits and probabilities have the shape (..., width).
    """

    classes: tuple[str, ...]

    kind: ClassVar[str]  # the value of `outcome` in a config
    label_keys: ClassVar[tuple[str, ...]] = ("classes",)  # the config keys that say how its labels are read
    analysis_keys: ClassVar[tuple[str, ...]] = ()  # the config keys of analyses that only some targets have
    usual_threshold: ClassVar[float] = np.nan  # the one that `decisions` applies, if it applies one
    is_ordered: ClassVar[bool] = False  # whether the order in which its classes are listed has a meaning

    # These name some of its `metrics`.
    # Models are compared in these. Verdicts rest on the first, unless the user chooses another.
    paired_metrics: ClassVar[tuple[str, ...]] = (
        *("brier", "nll", "accuracy", "auroc", "auroc_per_fold"),
        *("balanced_accuracy", "macro_f1"),
    )
    # These sum up a model's decisions, beside its AUROC and its proper score.
    headline_metrics: ClassVar[tuple[str, ...]] = ("accuracy", "balanced_accuracy")
    agreement_metric: ClassVar[str] = "accuracy"  # for where there is room for only one
    subgroup_metrics: ClassVar[tuple[str, ...]] = ("auroc", "brier", "accuracy")  # also of sites and learning curves
    image_metrics: ClassVar[tuple[str, ...]] = ("macro_f1", "auroc", "brier", "nll", "ece")  # after their accuracy

    # Messages and the report use these words.
    class_noun: ClassVar[str] = "class"
    two_classes: ClassVar[str] = "two classes"  # as in "needs patients of two classes"
    required_classes: ClassVar[str] = "two classes"  # the classes that every part of a split must hold
    decision_rule: ClassVar[str] = "the likeliest class"
    fitted_decision_rule: ClassVar[str] = "the fitted thresholds"  # where a fold chose some
    loss_name: ClassVar[str] = "cross-entropy"
    metric_notes: ClassVar[tuple[str, ...]] = ()  # sentences of the methods text on its metrics and their intervals
    reliability_notes: ClassVar[tuple[str, ...]] = ()  # sentences on what `predicted_and_observed` compares

    # Labels

    @classmethod
    def order_classes(cls, words: Collection[str]) -> list[str]:
        """Returns the order of classes that are not all numbers, where the user gave none."""
        return naturally_sorted(words)

    @property
    def summary(self) -> str:
        """This phrase follows the cohort's class counts in the terminal."""
        return self.kind

    def counts(self, labels: pd.Series) -> str:
        """Returns the size of each class, as in `3 benign, 5 malignant`."""
        names = (name if name[:1].isalpha() else f"labelled {name}" for name in self.classes)
        return ", ".join(f"{(labels == label).sum():,} {name}" for label, name in enumerate(names))

    @property
    def trained_as(self) -> str:
        """Targets that agree in this and in their classes share their fits."""
        return self.kind

    @property
    def scored_as(self) -> str:
        """Targets that agree in this and in their classes share their folds and their refits."""
        return self.kind

    @property
    def grades(self) -> np.ndarray:
        """These are the places of the classes on their scale, if they have an order."""
        return np.arange(len(self.classes))

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Returns the (rows, width) probabilities that a perfect model would give."""
        return np.eye(len(self.classes))[:, -self.width :][np.asarray(labels, int)]

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Returns the stratum of each unit, by which splits and loss weights are balanced."""
        return labels

    @abstractmethod
    def written_labels(self, labels: np.ndarray) -> np.ndarray:
        """Returns labels or decisions as the result tables spell them."""

    @property
    def one_vs_rest(self) -> list[Dichotomy]:
        """Each output's class is set against the rest, for ROC curves, calibration and predictive values."""
        outputs = zip(range(len(self.classes))[-self.width :], self.column_names("auroc"), strict=True)
        return [Dichotomy(self.classes[label], (label,), auroc_name) for label, auroc_name in outputs]

    @property
    def cuts(self) -> list[Dichotomy]:
        """Each grade and those above it are set against those below. Classes without an order have no cuts."""
        return []

    @property
    def decision_dichotomies(self) -> list[Dichotomy]:
        """A clinician would act on these, so each has a decision curve."""
        return self.cuts or self.one_vs_rest

    # From logits to decisions

    @property
    @abstractmethod
    def width(self) -> int:
        """A model has this many outputs, which stand for as many of the last classes."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Applies the link function."""

    @abstractmethod
    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        """Inverts `probabilities`."""

    @abstractmethod
    def of_each_class(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns (..., classes) probabilities, even where the width is smaller."""

    def centred(self, logits: np.ndarray) -> np.ndarray:
        """Returns the logits without any part that the link ignores."""
        return logits

    def squeeze(self, values: np.ndarray) -> np.ndarray:
        """Returns (..., width) values in the shape that users expect, which for one output has no last axis."""
        return values[..., 0] if self.width == 1 else values

    @abstractmethod
    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns the (...,) labels that these probabilities predict."""

    def decisions_of_logits(self, logits: np.ndarray) -> np.ndarray:
        return self.decisions(self.probabilities(logits))

    @property
    def threshold_columns(self) -> list[str]:
        """A fold may choose these thresholds, to decide by in place of `decisions`. Some targets have none."""
        return []

    def choose_thresholds(
        self, criterion: ThresholdCriterion, probabilities: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Returns a value for each of `threshold_columns`, from out-of-fold probabilities."""
        raise NotImplementedError

    def decisions_at(self, probabilities: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Returns how many of its (..., thresholds) each row's expected grade reaches.

        Of two classes, the expected grade is the probability of the second.
        """
        return (self.expected_grades(probabilities)[..., None] >= thresholds).sum(axis=-1)

    def expected_grades(self, probabilities: np.ndarray) -> np.ndarray:
        return self.of_each_class(probabilities) @ self.grades

    # Fitting

    @abstractmethod
    def loss(self, logits: "Tensor", encoded: "Tensor", weights: "Tensor") -> "Tensor":
        """Returns the mean training loss of a batch under (batch, 1) weights. It imports torch when it is called."""

    @abstractmethod
    def cross_entropy(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns each row's cross-entropy."""

    def validation_scores(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        """Returns what a fit's history records of its validation rows after each epoch."""
        return {
            "validation_loss": float(np.mean(weights * self.cross_entropy(logits, labels))),
            "validation_macro_f1": self.macro_f1(labels, self.decisions_of_logits(logits)),
            "validation_auroc": self.auroc(labels, self.ranking_scores(logits)),
        }

    def fit_linear(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float) -> "Linear":
        """Fits a linear model under an L2 penalty of 1 / c, once for each row of the (replicates, rows) weights."""
        from cvrunner.targets.linear import fit_logistic_regression  # which imports this module

        return fit_logistic_regression(self, features, labels, weights, c)

    def calibrate(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, affine: bool) -> "Calibrator":
        """Calibrates (replicates, rows, width) logits, each replicate under its row of the weights."""
        from cvrunner.targets.calibration import fit_calibrator  # which imports this module

        return fit_calibrator(self, logits, labels, weights, affine)

    def recalibration_terms(self, logits: np.ndarray) -> list[np.ndarray]:
        """Returns the parts of (..., width) logits that each need a slope of their own. They add up to the logits."""
        return [logits]

    # Scoring

    @abstractmethod
    def ranking_scores(self, logits: np.ndarray) -> np.ndarray:
        """Returns scores that rank the rows as their probabilities do."""

    def auroc(self, labels: np.ndarray, scores: np.ndarray) -> float:
        """Returns the mean AUROC of the `one_vs_rest` classes that are present, or 0.5 if the labels are all alike."""
        if len(np.unique(labels)) < 2:
            return 0.5
        outputs = zip(self.encode(labels).T, scores.T, strict=True)
        return float(np.mean([auroc(truth, score) for truth, score in outputs if truth.any()]))

    @abstractmethod
    def auroc_placements(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Returns each row's term for DeLong's test. The classes' means of them add up to twice the AUROC."""

    @abstractmethod
    def predicted_and_observed(self, probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns what the calibration error compares: one probability a row, and whether its event came true."""

    def macro_f1(self, labels: np.ndarray, decisions: np.ndarray) -> float:
        return float(macro_f1_of(confusion_matrix(labels, decisions, len(self.classes))))

    @property
    @abstractmethod
    def metrics(self) -> list[Metric]:
        """These are the rows of metrics.csv, in order."""

    @property
    def overall_metrics(self) -> list[Metric]:
        """These are the metrics that are not about one class, in the order in which a report prints them."""
        return [metric for metric in self.metrics if not metric.is_per_class]

    def metric(self, name: str) -> Metric:
        """Returns the metric of this name, or raises KeyError."""
        return {metric.name: metric for metric in self.metrics}[name]

    def primary_metric(self, asked: str | None) -> str:
        """Returns the name of the metric that the verdicts rest on, given the config's `primary_metric`."""
        from cvrunner.targets import TARGETS  # which imports this module

        allowed = self.paired_metrics
        if asked is None or asked in allowed:
            return asked or allowed[0]
        if any(metric.name == asked for metric in self.metrics):
            fault = "is reported, but verdicts cannot rest on it."
        elif kinds := [each.kind for each in TARGETS if asked in each.paired_metrics]:
            fault = f"is a metric of --outcome {' or '.join(kinds)}, and this outcome is {self.kind}."
        else:
            fault = f"is no metric of this outcome. {did_you_mean(asked, allowed)}"
        raise InputError(f"`primary_metric: {asked}` {fault} Choose from {', '.join(allowed)}.")

    def proper_score(self, primary_metric: str) -> str:
        """Returns the name of the metric that stands for the quality of the probabilities."""
        return next(name for name in (primary_metric, *self.paired_metrics) if self.metric(name).is_proper)

    # Words for the report. `names` are the classes as they are printed, and `noun` is patient or unit.

    @abstractmethod
    def describe_task(self, names: Sequence[str], column: str | None) -> str:
        """Returns the title of a study, given the printed name of its label column if it has one."""

    def describe_classes(self, names: Sequence[str]) -> list[str]:
        """Returns the sentences that follow a list of the classes."""
        return []

    @abstractmethod
    def describe_decision(self, names: Sequence[str], noun: str) -> str:
        """Returns the sentence that says how `decisions` decides."""

    # Tables

    @abstractmethod
    def column_names(self, name: str) -> list[str]:
        """Returns a column for each output, as in `probability`, or `probability_mild` and `probability_severe`."""

    def columns(self, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
        """Returns (rows, width) logits or probabilities as the columns of a table."""
        return dict(zip(self.column_names(name), values.T, strict=True))

    def values(self, table: pd.DataFrame, name: str) -> np.ndarray:
        """Inverts `columns`."""
        return table[self.column_names(name)].to_numpy()

    def published(self, patients: pd.DataFrame) -> pd.DataFrame:
        """Returns a table of labels, probabilities, any thresholds and decisions as patients.csv has it."""
        return patients

    # Explaining

    def class_to_explain(self, probabilities: np.ndarray) -> int:
        """Returns the class of one row's highest output, whose evidence is drawn where the user names no class."""
        return self.one_vs_rest[probabilities.argmax()].labels[0]

    @abstractmethod
    def evidence_for(self, label: int, logits: np.ndarray) -> np.ndarray:
        """Returns how far (..., width) logits favour this class over the others."""
