"""What every kind of target offers to the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean
from cvrunner.targets.concordance import concordance
from cvrunner.targets.metrics import Dichotomy, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from cvrunner.targets.calibration import Calibrator
    from cvrunner.targets.classification import Classification
    from cvrunner.targets.linear import Linear

MAX_CLASSES = 32
# Nearer to 0 or 1, a probability's logit would be infinite or all rounding.
LEAST_PROBABILITY = 1e-9
# How a fold chooses its thresholds: a kind, such as sensitivity or cut_points, and the value that it aims for
ThresholdCriterion = tuple[str, float]


@dataclass(frozen=True)
class Vocabulary:
    """Messages and the report speak of a target in these words. The comments complete or quote a sentence."""

    outcome: str  # "The study predicts ... for 40 patients"
    prediction: str  # "one ... for each patient"
    predictions: str
    logit: str  # what a model puts out
    regression: str  # its linear model
    no_skill: str  # "No skill means giving every patient ..."
    strata: str  # "stratified by ..."
    too_little: str  # "This fold leaves ... to learn from"
    too_small: str  # a note on a subgroup
    validation_score: str  # "halving the rate on a plateau of validation image ..."
    selection_score: str  # "the best two by patient ..."
    search_loss: str  # "to minimise the patient ..."
    distrust: str = "Do not read them as risks."  # advice on probabilities that are off
    weighting: str = "weighted so that each {noun} counted equally"


@dataclass(frozen=True)
class Target(ABC):
    """A target knows how a model's outputs are trained, calibrated, scored and written out.

    A label is one number, which only its target can read. A model's outputs are called *logits*, and what the link
    makes of them *probabilities*, even where those are risks or measurements. Both have the shape (..., width).
    """

    classes: tuple[str, ...]  # by which tables count the patients; there may be none

    kind: ClassVar[str]  # the value of `outcome` in a config
    label_keys: ClassVar[tuple[str, ...]] = ()  # the config keys that say how its labels are read
    analysis_keys: ClassVar[tuple[str, ...]] = ()  # the config keys of analyses that only some targets have
    predicts_classes: ClassVar[bool] = False  # whether it is a `Classification`
    label_type: ClassVar[type] = float
    bounds: ClassVar[tuple[float, float]] = (0, 1)  # of a probability
    is_ordered: ClassVar[bool] = False  # whether the order in which its classes are listed has a meaning
    chooses_penalty: ClassVar[bool] = True  # whether `penalty: auto` is the default
    threshold_criterion: ClassVar[ThresholdCriterion | None] = None  # if its folds always choose thresholds
    usual_threshold: ClassVar[float] = np.nan  # the one that decides where a fold chose none
    interval_columns: ClassVar[tuple[str, ...]] = ()  # the two ends of a prediction interval, if it has one

    # These name some of its `metrics`.
    paired_metrics: ClassVar[tuple[str, ...]]  # Models are compared in these. By default, verdicts rest on the first.
    discrimination_metric: ClassVar[str]  # The report leads with this.
    headline_metrics: ClassVar[tuple[str, ...]]  # These follow it, before the proper score.
    agreement_metric: ClassVar[str]  # for where there is room for only one of those
    subgroup_metrics: ClassVar[tuple[str, ...]]  # also of sites and learning curves
    image_metrics: ClassVar[tuple[str, ...]]
    calibration_metrics: ClassVar[tuple[str, ...]] = ()  # These score the images before and after calibration.

    # Messages and the report use these words.
    words: ClassVar[Vocabulary]
    class_noun: ClassVar[str] = "class"
    required_classes: ClassVar[str] = ""  # the patients that every part of a split must hold
    concordance_name: ClassVar[tuple[str, str]] = ("c_index", "C-index")  # in files, and in sentences
    loss_name: ClassVar[str]
    ratio_name: ClassVar[str] = ""  # the column of exponentiated coefficients, where those have a meaning
    metric_notes: ClassVar[tuple[str, ...]] = ()  # sentences of the methods text on its metrics and their intervals

    @classmethod
    def make(cls, classes: Sequence[str], settings: Mapping[str, Any]) -> "Target":
        """Returns the target whose `classes` and `settings` a run stored."""
        return cls(tuple(classes), **settings)

    @property
    def settings(self) -> dict[str, Any]:
        """These are its fields other than `classes`."""
        return {key: value for key, value in asdict(self).items() if key != "classes"}

    @property
    def classification(self) -> "Classification":
        """Code that is declared to suit only classes reaches their methods through this."""
        raise TypeError(f"A {self.kind} outcome has no classes to predict.")

    # Labels

    def check_labels(self, labels: np.ndarray) -> list[str]:
        """Refuses the labels of a cohort's units if no honest study can rest on them, and otherwise returns notes."""
        return []

    def class_of(self, labels: np.ndarray) -> np.ndarray:
        """Returns the position of each label's class, which is 0 where there are no classes."""
        return np.zeros(len(labels), int)

    def class_counts(self, labels: Any) -> list[int]:
        return np.bincount(self.class_of(np.asarray(labels)), minlength=len(self.classes))[: len(self.classes)].tolist()

    @property
    def needed_classes(self) -> list[int]:
        """A score needs patients of two of these classes, or of the only one."""
        return []

    def count_by_class(self, labels: np.ndarray, groups: Any) -> pd.Series:
        """Returns how many distinct groups each of the `needed_classes` has."""
        counts = pd.Series(np.asarray(groups)).groupby(self.class_of(labels)).nunique()
        return counts.reindex(self.needed_classes, fill_value=0)

    def is_informative(self, labels: np.ndarray) -> bool:
        """Returns whether any of these patients can be ranked against another, as learning and scoring need."""
        return len(np.unique(labels)) > 1

    @property
    def summary(self) -> str:
        """This phrase follows the cohort's counts in the terminal."""
        return self.kind

    @abstractmethod
    def counts(self, labels: Any) -> str:
        """Sums labels up in a few words, as in `3 benign, 5 malignant`."""

    @property
    def trained_as(self) -> str:
        """Targets that agree in this and in their classes share their fits."""
        return self.kind

    @property
    def scored_as(self) -> str:
        """Targets that agree in this and in their classes share their folds and their refits."""
        return self.kind

    @abstractmethod
    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Returns (rows, width) values whose expectation is the probability that a perfect model would give."""

    @abstractmethod
    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Returns the stratum of each unit, by which splits are balanced."""

    def loss_strata(self, labels: np.ndarray) -> np.ndarray:
        """Returns the stratum of each unit, where every stratum weighs the same in a training loss."""
        return np.zeros(len(labels), int)

    def labels_for_rules(self, labels: np.ndarray) -> np.ndarray:
        """Returns a copy of the labels, in the form in which a user's rule gets them."""
        return labels.copy()

    @property
    def one_vs_rest(self) -> list[Dichotomy]:
        """Each output's class is set against the rest, for ROC curves, calibration and predictive values."""
        return []

    # From logits to predictions

    @property
    def width(self) -> int:
        """A model has this many outputs."""
        return 1

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Applies the link function."""

    @abstractmethod
    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        """Inverts `probabilities`."""

    def centred(self, logits: np.ndarray) -> np.ndarray:
        """Returns the logits without any part that the link ignores."""
        return logits

    def squeeze(self, values: np.ndarray) -> np.ndarray:
        """Returns (..., width) values in the shape that users expect, which for one output has no last axis."""
        return values[..., 0] if self.width == 1 else values

    def expected_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns the (...,) numbers that put predictions in order: risks, expected grades or measurements."""
        return probabilities[..., 0]

    def fault_of(self, probabilities: np.ndarray) -> str:
        """Returns what one patient's (width,) prediction should be, if it is not, as in `1 number from 0 to 1`."""
        is_valid = probabilities.shape == (1,) and self.bounds[0] <= probabilities[0] <= self.bounds[1]
        if is_valid and np.isfinite(probabilities[0]):
            return ""
        return "1 number from {:g} to {:g}".format(*self.bounds) if np.isfinite(self.bounds).all() else "1 number"

    @property
    def threshold_columns(self) -> list[str]:
        """A fold may choose these values from its out-of-fold predictions. Some targets have none."""
        return []

    def choose_thresholds(
        self, criterion: ThresholdCriterion, probabilities: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Returns a value for each of `threshold_columns`, from out-of-fold probabilities."""
        raise NotImplementedError

    def decisions_at(self, probabilities: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Returns how many of its (..., thresholds) each row's expected value reaches."""
        return (self.expected_values(probabilities)[..., None] >= thresholds).sum(axis=-1)

    @abstractmethod
    def with_decisions(self, table: pd.DataFrame, models: list[pd.Series]) -> pd.DataFrame:
        """Returns a table of probabilities with what follows from each row's thresholds. `models` tell rows apart."""

    # Fitting

    def label_scale(self, labels: np.ndarray, weights: np.ndarray) -> tuple[float, float] | None:
        """Returns the centre and the scale of a network's outputs, from its training rows, if labels have a unit."""
        return None

    def training_targets(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns what `loss` needs of each training row. It may depend on all of these rows, and on no other."""
        return self.encode(labels)

    @property
    def training_width(self) -> int:
        """`training_targets` has this many columns."""
        return self.width

    def heads(self, logits: "Tensor", encoded: "Tensor", weights: "Tensor") -> list[tuple]:
        """Returns the arguments of `loss`, and their target, for each head. A `JointTarget` has several."""
        return [(logits, encoded, weights, self)]

    @abstractmethod
    def loss(self, logits: "Tensor", encoded: "Tensor", weights: "Tensor") -> "Tensor":
        """Returns the mean training loss of a batch under (batch, 1) weights. It imports torch when it is called."""

    @abstractmethod
    def total_loss(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns what `fit_linear` minimises without its penalty, for each replicate's (rows, width) logits."""

    def validation_scores(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        """Returns what a fit's history records of its validation rows after each epoch."""
        loss = self.total_loss(logits[None].astype(float), labels, weights[None])[0] / len(labels)
        return {"validation_loss": float(loss), "validation_c_index": self.concordance(labels, logits)}

    @abstractmethod
    def search_loss(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        """Returns the mean negative log-likelihood of uncalibrated probabilities, by which a search ranks trials."""

    @abstractmethod
    def fit_linear(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float) -> "Linear":
        """Fits a linear model under an L2 penalty of 1 / c, once for each row of the (replicates, rows) weights."""

    def fit_linear_each(
        self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float
    ) -> list["Linear"]:
        """Fits a model for each row of the (models, rows) labels and weights, as targets of one kind have them."""
        return [self.fit_linear(features, own, each[None], c) for own, each in zip(labels, weights, strict=True)]

    def baseline(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns the (replicates, width) intercepts that a linear model's logits lack to give probabilities."""
        return np.zeros((len(weights), self.width))

    @abstractmethod
    def calibrate(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, affine: bool) -> "Calibrator":
        """Calibrates (replicates, rows, width) logits, each replicate under its row of the weights."""

    @abstractmethod
    def fit_recalibration(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Fits a regression on one or more predictors' logits, shrunk towards their plain mean.

        `logits` is (replicates, rows, predictors, width). Each row of the result holds a replicate's (width,)
        intercepts, followed by a slope for each predictor.
        """

    def recalibration_terms(self, logits: np.ndarray) -> list[np.ndarray]:
        """Returns the parts of (..., width) logits that each need a slope of their own. They add up to the logits."""
        return [logits]

    # Scoring

    def concordance(self, labels: np.ndarray, scores: np.ndarray) -> float:
        """Returns the share of pairs that (rows, width) scores put in the right order, or 0.5 if there are no pairs."""
        return concordance(np.unique(-labels, return_inverse=True)[1], np.ones(len(labels)), scores[:, 0])

    def selection_score(self, labels: np.ndarray, probabilities: np.ndarray) -> tuple[float, ...]:
        """Returns the values by which `select: validation` ranks arms, the highest first."""
        return (-self.metric(self.paired_metrics[0]).estimate(labels, probabilities),)

    def score_member(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Returns a member's row of members.csv, from its validation rows."""
        score = self.concordance(labels, logits)
        return {"c_index": score, "no_better_than_constant": self.is_informative(labels) and score <= 0.5}

    def score_images(self, probabilities: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> dict[str, float]:
        """Returns the columns of image_metrics.csv that stand before its `image_metrics`."""
        return {}

    def error_sizes(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Returns how far each row's prediction is off, in any unit."""
        return np.abs(self.encode(labels) - probabilities).sum(axis=1)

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

    def require_margin(self, margin: float | None, primary_metric: str | None) -> None:
        """Refuses a margin that can only have been meant in per cent."""
        metric = self.metric(self.primary_metric(primary_metric))
        if margin and margin >= 1 and np.isfinite(metric.max_difference):
            raise InputError(f"`margin: {margin:g}` is a difference in {metric.phrase}, so it must be less than 1.")

    def proper_score(self, primary_metric: str) -> str:
        """Returns the name of the metric that stands for the quality of the probabilities."""
        return next(name for name in (primary_metric, *self.paired_metrics) if self.metric(name).is_proper)

    # Words for the report. `names` are the classes as they are printed, and `noun` is what is scored, such as patient.

    @abstractmethod
    def describe_task(self, names: Sequence[str], column: str | None) -> str:
        """Returns the title of a study, given the printed name of its label column if it has one."""

    def describe_outcome(self, column: str | None) -> str:
        """Returns what the study predicts, given the printed name of its label column if it has one."""
        return column or self.words.outcome

    def describe_classes(self, names: Sequence[str]) -> list[str]:
        """Returns the sentences that follow the cohort's counts."""
        return []

    def describe_labels(self, labels: Any) -> list[str]:
        """Returns any further sentences of the methods text on the cohort's labels."""
        return []

    def measured(self, labels: Any) -> dict[str, np.ndarray]:
        """Returns the numbers in the labels that Table 1 sums up, by their names."""
        return {}

    @abstractmethod
    def describe_label(self, label: Any) -> str:
        """Returns one patient's label in a few words."""

    @abstractmethod
    def describe_calibration(self, logits: str, row: str, noun: str, affine: bool) -> str:
        """Returns the sentence that says what `calibrate` did to each arm's `logits`, where a `row` is an image."""

    @abstractmethod
    def describe_decision(self, names: Sequence[str], noun: str) -> str:
        """Returns the sentence that says what a patient gets beside its probability."""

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
        """Returns a table that `with_decisions` gave as patients.csv has it."""
        return patients

    def published_new(self, patients: pd.DataFrame) -> pd.DataFrame:
        """Returns such a table, which may lack labels, as `predict` writes it."""
        return self.published(patients)

    # Explaining

    @abstractmethod
    def explained(self, probabilities: np.ndarray, of_class: str | None) -> tuple[int, str, str]:
        """Returns for one row the label whose evidence is drawn, that label in words, and the prediction in words."""

    def evidence_for(self, label: int, logits: np.ndarray) -> np.ndarray:
        """Returns how far (..., width) logits favour this class over the others, or else raise the prediction."""
        return logits[..., 0]
