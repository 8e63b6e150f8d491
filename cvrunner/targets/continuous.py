"""A measurement, such as a size, an age or a score. Logits and probabilities are both in the label's own unit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import plain_number, truncated_list
from cvrunner.targets.batched_linear import BatchedSolver, Derivatives, Likelihood
from cvrunner.targets.calibration import SLOPE_RIDGE, TEMPERATURE_BOUNDS, Calibrator
from cvrunner.targets.continuous_metrics import (
    NOMINAL_COVERAGE,
    UNBOUNDED,
    AbsoluteError,
    Bias,
    Coverage,
    MeanSquaredError,
    RootMeanSquaredError,
    RSquared,
    Slope,
)
from cvrunner.targets.interface import Target, ThresholdCriterion, Vocabulary
from cvrunner.targets.linear import Linear
from cvrunner.targets.metrics import Metric

if TYPE_CHECKING:
    from torch import Tensor

# Splits are stratified by up to so many quantiles of the label, each of at least so many units.
MAX_STRATA, MIN_STRATUM = 4, 20
# Outside these, single precision or the tests' allowance for rounding would blur the predictions.
DEVIATION_LIMITS, MAX_MEAN_OVER_DEVIATION = (1e-4, 1e9), 1e4
OUTLIER_RANGES = 10  # interquartile ranges from the median


class SquaredError(Likelihood):
    def __init__(self, labels: np.ndarray) -> None:
        self._labels = labels

    def derivatives(self, logits: np.ndarray, weights: np.ndarray) -> Derivatives:
        return Derivatives(
            weights * (logits - self._labels.astype(logits.dtype)),
            lambda: weights[None],
            lambda change: np.sum(weights * change[0] ** 2, axis=1, keepdims=True),
        )

    def reach(self, change: np.ndarray) -> np.ndarray:
        return np.zeros_like(change[0, :, :1])


@dataclass(frozen=True)
class Continuous(Target):
    """A fold's thresholds are the quantiles of its residuals, which give each prediction its interval."""

    classes: tuple[str, ...] = ()

    kind = "continuous"
    label_keys = ("label_column",)
    bounds = UNBOUNDED
    threshold_criterion = ("prediction_interval", NOMINAL_COVERAGE)
    interval_columns = ("predicted_low", "predicted_high")

    paired_metrics = ("mse", "rmse", "mae", "r2")
    discrimination_metric = "r2"
    headline_metrics = ("mae", "rmse", "bias", "calibration_slope", "coverage")
    agreement_metric = "mae"
    subgroup_metrics = ("r2", "mae", "mse", "bias", "coverage")
    image_metrics = ("mae", "rmse", "r2")
    calibration_metrics = ("mse",)

    words = Vocabulary(
        outcome="a measurement",
        prediction="prediction",
        predictions="predictions",
        logit="output",
        regression="linear regression",
        no_skill="the mean label",
        strata="quantiles of the label",
        too_little="only one value",
        too_small="too few groups",
        validation_score="squared error",
        selection_score="squared error",
        search_loss="squared error of the uncalibrated mean prediction",
        distrust="Do not take them at face value.",
    )
    loss_name = "the squared error of the label, standardised on the training patients"
    metric_notes = (
        "R² is one minus the squared error over that of predicting the mean label of the other folds, or of the test "
        "set where there are no folds.",
        "Bias is predicted minus observed, and the calibration slope is that of observed on predicted.",
        "The 95 % confidence intervals are t intervals, over groups or any folds, whichever is wider, and on "
        "the log scale for the errors and for 1 − R². That of the coverage is Wilson's.",
        "Agreement was shown by a Bland-Altman plot.",
    )

    # Labels

    def check_labels(self, labels: np.ndarray) -> list[str]:
        if len(values := np.unique(labels)) < 3:
            found = truncated_list(map(plain_number, values))
            raise InputError(f"A continuous label needs more values than {found}. Two values are two classes.")
        deviation, (least, most) = labels.std(), DEVIATION_LIMITS
        if not least <= deviation <= most or abs(labels.mean()) > MAX_MEAN_OVER_DEVIATION * deviation:
            raise InputError(
                f"The labels have a mean of {labels.mean():g} and a standard deviation of {deviation:g}. The latter "
                f"must be from {least:g} to {most:g}, and at least {1 / MAX_MEAN_OVER_DEVIATION:g} of the mean. Give "
                "them in another unit, or subtract a constant."
            )
        low, median, high = np.quantile(labels, [0.25, 0.5, 0.75])
        if high > low and len(far := values[np.abs(values - median) > OUTLIER_RANGES * (high - low)]):
            return [
                f"Some labels lie far from the others, whose median is {plain_number(median)}, and will dominate the "
                f"squared error. They are {truncated_list(map(plain_number, far), 5)}. Leave out any that is a code "
                "with --exclude, or consider the logarithm of the label."
            ]
        return []

    def counts(self, labels: Any) -> str:
        return "median {}, from {} to {}".format(*map(plain_number, np.quantile(labels, [0.5, 0, 1])))

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(labels, float)[:, None]

    def strata(self, labels: np.ndarray) -> np.ndarray:
        count = np.clip(len(labels) // MIN_STRATUM, 1, MAX_STRATA)
        return np.searchsorted(np.unique(np.quantile(labels, np.arange(1, count) / count)), labels)

    # From logits to predictions

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    @property
    def threshold_columns(self) -> list[str]:
        return ["residual_low", "residual_high"]

    def choose_thresholds(
        self, criterion: ThresholdCriterion, probabilities: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Weibull's quantiles have the stated coverage on average, where the usual ones fall short in a small fold."""
        tail = (1 - criterion[1]) / 2
        return np.quantile(labels - probabilities[:, 0], [tail, 1 - tail], method="weibull")

    def with_decisions(self, table: pd.DataFrame, models: list[pd.Series]) -> pd.DataFrame:
        ends = zip(self.interval_columns, self.threshold_columns, strict=True)
        intervals = {end: table["predicted"] + table[residual] for end, residual in ends if residual in table}
        return table.drop(columns=self.threshold_columns, errors="ignore").assign(**intervals)

    # Fitting

    def label_scale(self, labels: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        centre = float(np.average(labels, weights=weights))
        return centre, float(np.sqrt(np.average((labels - centre) ** 2, weights=weights))) or 1.0

    def training_targets(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        centre, scale = self.label_scale(labels, weights)
        return (self.encode(labels) - centre) / scale

    def loss(self, logits: "Tensor", encoded: "Tensor", weights: "Tensor") -> "Tensor":
        from torch.nn.functional import mse_loss

        return (weights * mse_loss(logits, encoded, reduction="none")).mean()

    def total_loss(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns the squared error over the labels' variance, so that its size does not depend on their unit."""
        return np.sum(weights * (logits[..., 0] - labels) ** 2, axis=1) / (labels.var() or 1)

    def search_loss(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        """Returns the loss of normal errors with their best variance, which rises with the squared error."""
        return float(np.log(2 * np.pi * np.e * MeanSquaredError(self).estimate(labels, probabilities)) / 2)

    def fit_linear(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float) -> Linear:
        centre, scale = self.label_scale(labels, weights.sum(axis=0))
        slopes, intercepts = BatchedSolver(features).solve(SquaredError((labels - centre) / scale), weights, c)
        return Linear(scale * slopes, centre + scale * intercepts.astype(float))

    def calibrate(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, affine: bool) -> Calibrator:
        """A slope alone would depend on where the label's scale has its zero, so the calibration is always affine."""
        slopes = _least_squares(logits, labels, weights, 1e-9)
        slopes = slopes.clip(1 / TEMPERATURE_BOUNDS[1], 1 / TEMPERATURE_BOUNDS[0])
        return Calibrator(1 / slopes[:, 0], _intercepts(logits, labels, weights, slopes))

    def fit_recalibration(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        slopes = _least_squares(logits[..., 0], labels, weights, SLOPE_RIDGE)
        return np.hstack([_intercepts(logits[..., 0], labels, weights, slopes), slopes])

    @property
    def metrics(self) -> list[Metric]:
        kinds = AbsoluteError, RootMeanSquaredError, MeanSquaredError, RSquared, Bias, Slope, Coverage
        return [kind(self) for kind in kinds]

    # Words and tables

    def describe_task(self, names: Sequence[str], column: str | None) -> str:
        return f"Predicting {column or 'a measurement'}"

    def measured(self, labels: Any) -> dict[str, np.ndarray]:
        return {"label": np.asarray(labels)}

    def describe_label(self, label: Any) -> str:
        return plain_number(label)

    def describe_calibration(self, logits: str, row: str, noun: str, affine: bool) -> str:
        return f"Each arm's {logits} were scaled and shifted by least squares, with each {noun} weighted equally."

    def describe_decision(self, names: Sequence[str], noun: str) -> str:
        return (
            f"Each {noun}'s 90 % prediction interval, unless it came with imported predictions, runs from the 5th "
            f"to the 95th percentile of the out-of-fold residuals of its fold's training {noun}s."
        )

    def column_names(self, name: str) -> list[str]:
        return ["predicted" if name == "probability" else name]

    def explained(self, probabilities: np.ndarray, of_class: str | None) -> tuple[int, str, str]:
        if of_class:
            raise InputError("--class is for classes. For a measurement, the map shows what raises the prediction.")
        return 1, "a higher value", plain_number(probabilities[0])


def _least_squares(predictors: np.ndarray, labels: np.ndarray, weights: np.ndarray, ridge: float) -> np.ndarray:
    """Returns the slopes of (replicates, rows, predictors), shrunk towards their plain mean.

    The ridge counts in patients: it is multiplied by the variance of the labels.
    """
    count, shares = predictors.shape[-1], weights / weights.sum(axis=1, keepdims=True)
    x, y = predictors - shares[:, None] @ predictors, labels - (shares @ labels)[:, None]
    variances = np.sum(shares * y**2, axis=1)[:, None, None]
    penalty, weighted = ridge * np.where(variances > 0, variances, 1), (x * weights[..., None]).mT
    return np.linalg.solve(weighted @ x + penalty * np.eye(count), weighted @ y[..., None] + penalty / count)[..., 0]


def _intercepts(predictors: np.ndarray, labels: np.ndarray, weights: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    return np.average(labels - np.einsum("rik,rk->ri", predictors, slopes), axis=1, weights=weights, keepdims=True)
