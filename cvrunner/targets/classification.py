"""What the targets share whose labels are classes."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, did_you_mean, naturally_sorted
from cvrunner.targets.calibration import Calibrator, fit_calibrator, fit_recalibration
from cvrunner.targets.interface import Target, Vocabulary
from cvrunner.targets.linear import Linear, fit_logistic_regression
from cvrunner.targets.metrics import Dichotomy
from cvrunner.targets.scores import auroc, balanced_accuracy_of, confusion_matrix, macro_f1_of

SUM_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Classification(Target):
    """A label is the position of its class, and a model's outputs stand for as many of the last classes."""

    label_keys: ClassVar[tuple[str, ...]] = ("label_column", "classes")
    predicts_classes = True
    label_type = int
    chooses_penalty = False

    paired_metrics: ClassVar[tuple[str, ...]] = (
        *("brier", "nll", "accuracy", "auroc", "auroc_per_fold"),
        *("balanced_accuracy", "macro_f1"),
    )
    discrimination_metric = "auroc"
    headline_metrics: ClassVar[tuple[str, ...]] = ("accuracy", "balanced_accuracy")
    agreement_metric = "accuracy"
    subgroup_metrics: ClassVar[tuple[str, ...]] = ("auroc", "brier", "accuracy")
    image_metrics: ClassVar[tuple[str, ...]] = ("macro_f1", "auroc", "brier", "nll", "ece")
    calibration_metrics = ("brier", "nll", "ece")

    words = Vocabulary(
        outcome="the class",
        prediction="probability",
        predictions="probabilities",
        logit="logit",
        regression="logistic regression",
        no_skill="the prevalence of each class",
        strata="class",
        too_little="only one class",
        too_small="too few groups of a class",
        validation_score="macro-F1",
        selection_score="macro-F1, then AUROC,",
        search_loss="log loss of the uncalibrated mean probability",
        weighting="weighted so that each class, and each {noun} within a class, counted equally",
    )
    concordance_name = ("auroc", "AUROC")
    required_classes = "two classes"
    two_classes: ClassVar[str] = "two classes"  # as in "needs patients of two classes"
    decision_rule: ClassVar[str] = "the likeliest class"
    fitted_decision_rule: ClassVar[str] = "the fitted thresholds"  # where a fold chose some
    loss_name = "cross-entropy"
    reliability_notes: ClassVar[tuple[str, ...]] = ()  # sentences on what `predicted_and_observed` compares

    @classmethod
    def make(cls, classes: Sequence[str], settings: Mapping[str, Any]) -> "Classification":
        """Two classes always make a binary target, whose positive class is the second."""
        from cvrunner.targets.binary import Binary  # which imports this module

        return (Binary if len(classes) == 2 else cls)(tuple(classes))

    @property
    def classification(self) -> Self:
        return self

    # Labels

    @classmethod
    def order_classes(cls, words: Collection[str]) -> list[str]:
        """Returns the order of classes that are not all numbers, where the user gave none."""
        return naturally_sorted(words)

    def class_of(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(labels, int)

    @property
    def needed_classes(self) -> list[int]:
        return list(range(len(self.classes)))

    def counts(self, labels: Any) -> str:
        names = (name if name[:1].isalpha() else f"labelled {name}" for name in self.classes)
        return ", ".join(f"{count:,} {name}" for count, name in zip(self.class_counts(labels), names, strict=True))

    @property
    def grades(self) -> np.ndarray:
        """These are the places of the classes on their scale, if they have an order."""
        return np.arange(len(self.classes))

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return np.eye(len(self.classes))[:, -self.width :][np.asarray(labels, int)]

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def loss_strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    @abstractmethod
    def written_labels(self, labels: np.ndarray) -> np.ndarray:
        """Returns labels or decisions as the result tables spell them."""

    @property
    def one_vs_rest(self) -> list[Dichotomy]:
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

    # From probabilities to decisions

    @abstractmethod
    def of_each_class(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns (..., classes) probabilities, even where the width is smaller."""

    def probability_of(self, dichotomy: Dichotomy, probabilities: np.ndarray) -> np.ndarray:
        """Returns the (...,) probability of any of the dichotomy's classes."""
        return self.of_each_class(probabilities)[..., dichotomy.labels].sum(axis=-1).clip(0, 1)

    def expected_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns the expected grades. Of two classes, that is the probability of the second."""
        return self.of_each_class(probabilities) @ self.grades

    def fault_of(self, probabilities: np.ndarray) -> str:
        if len(probabilities) != self.width or not ((probabilities >= 0) & (probabilities <= 1)).all():
            return f"{counted(self.width, 'number')} from 0 to 1"
        is_off = abs(self.of_each_class(probabilities).sum() - 1) > SUM_TOLERANCE
        return f"{counted(self.width, 'number')} that sum to 1" if is_off else ""

    @abstractmethod
    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns the (...,) labels that these probabilities predict."""

    def decisions_of_logits(self, logits: np.ndarray) -> np.ndarray:
        return self.decisions(self.probabilities(logits))

    def with_decisions(self, table: pd.DataFrame, models: list[pd.Series]) -> pd.DataFrame:
        """Gives each row a `decision`, and any threshold that made it.

        A row keeps its own decision. Without one it follows its own thresholds, and without those the usual rule.
        """
        p, names = self.values(table, "probability"), self.threshold_columns
        thresholds = table.reindex(columns=names).to_numpy(float)
        has_thresholds, usual = np.isfinite(thresholds).all(axis=1) & bool(names), self.decisions(p)
        by_rule = pd.Series(np.where(has_thresholds, self.decisions_at(p, thresholds), usual), table.index)
        decisions = table.reindex(columns=["decision"])["decision"].fillna(by_rule).astype(int)
        # The usual threshold explains a model's decisions only if it gives every one of them.
        is_usual = (decisions == usual).groupby(models).transform("all").to_numpy()
        thresholds = np.where((~has_thresholds & is_usual)[:, None], self.usual_threshold, thresholds)
        known = {name: column for name, column in zip(names, thresholds.T, strict=True) if np.isfinite(column).any()}
        return table.drop(columns=[*names, "decision"], errors="ignore").assign(**known, decision=decisions)

    # Fitting

    @abstractmethod
    def cross_entropy(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns each row's cross-entropy."""

    def total_loss(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.sum(weights * [self.cross_entropy(replicate, labels) for replicate in logits], axis=1)

    def validation_scores(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        return {
            "validation_loss": float(np.mean(weights * self.cross_entropy(logits, labels))),
            "validation_macro_f1": self.macro_f1(labels, self.decisions_of_logits(logits)),
            "validation_auroc": self.concordance(labels, self.ranking_scores(logits)),
        }

    def search_loss(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        return self.metric("nll").estimate(labels, probabilities)

    def fit_linear(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float) -> Linear:
        return fit_logistic_regression(self, features, labels, weights, c)

    def calibrate(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, affine: bool) -> Calibrator:
        return fit_calibrator(self, logits, labels, weights, affine)

    def fit_recalibration(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return fit_recalibration(self, logits, labels, weights)

    # Scoring

    @abstractmethod
    def ranking_scores(self, logits: np.ndarray) -> np.ndarray:
        """Returns scores that rank the rows as their probabilities do."""

    def concordance(self, labels: np.ndarray, scores: np.ndarray) -> float:
        """Returns the mean AUROC of the `one_vs_rest` classes that are present, or 0.5 if the labels are all alike."""
        if not self.is_informative(labels):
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

    def selection_score(self, labels: np.ndarray, probabilities: np.ndarray) -> tuple[float, ...]:
        return self.macro_f1(labels, self.decisions(probabilities)), self.concordance(labels, probabilities)

    def score_member(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """If the validation rows are of one class, nothing can be said against the member."""
        matrix = confusion_matrix(labels, self.decisions_of_logits(logits), len(self.classes))
        balanced, present = float(balanced_accuracy_of(matrix)), len(np.unique(labels))
        area = self.concordance(labels, self.ranking_scores(logits))
        is_useless = present > 1 and (area <= 0.5 or balanced <= 1 / present)
        return {"auroc": area, "balanced_accuracy": balanced, "no_better_than_constant": is_useless}

    def score_images(self, probabilities: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> dict[str, float]:
        correct = pd.Series(self.decisions(probabilities) == labels, dtype=float)
        return {"accuracy": correct.mean(), "mean_patient_accuracy": correct.groupby(patients).mean().mean()}

    def error_sizes(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return -self.of_each_class(probabilities)[np.arange(len(labels)), labels]

    # Words and tables

    def describe_label(self, label: Any) -> str:
        return self.classes[label]

    def describe_calibration(self, logits: str, row: str, noun: str, affine: bool) -> str:
        scaled, criterion = "divided by one temperature", f"the cross-entropy of the {row}s"
        if affine:
            scaled += " and shifted by an intercept for each output"
            criterion += f", with each {noun} weighted equally and a weak L2 penalty on the intercepts"
        return f"Each arm's {logits} were {scaled}, chosen to minimise {criterion}."

    def published_new(self, patients: pd.DataFrame) -> pd.DataFrame:
        named = patients.columns.intersection(["label", "decision"])
        return patients.assign(**{name: self.written_labels(patients[name].to_numpy()) for name in named})

    def explained(self, probabilities: np.ndarray, of_class: str | None) -> tuple[int, str, str]:
        """Where the user names no class, it is that of the highest output."""
        if of_class and of_class not in self.classes:
            raise InputError(f"--class: there is no '{of_class}'. {did_you_mean(of_class, self.classes)}")
        label = self.classes.index(of_class) if of_class else self.one_vs_rest[probabilities.argmax()].labels[0]
        return label, self.classes[label], f"{self.of_each_class(probabilities)[label]:.2f}"
