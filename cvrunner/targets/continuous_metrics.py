"""The metrics of a measurement. docs/continuous.md gives each formula."""

import numpy as np

from cvrunner.targets.metrics import USABLE_SLOPES, InfluenceMetric, MeanMetric, log_interval

NOMINAL_COVERAGE = 0.9
UNBOUNDED = (-np.inf, np.inf)
# Predictions that span less than this share of the labels' range differ only by rounding.
MIN_RANGE = 1e-9


class MeanSquaredError(MeanMetric):
    name, title, long_title = "mse", "MSE", "mean squared error"
    meaning = "The mean of the squared errors, in the square of the label's unit. Lower is better."
    lower_is_better = is_proper = True
    bounds = (0, np.inf)

    def terms(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities[..., 0] - labels) ** 2

    def interval(self, estimate: float, half_width: float) -> tuple[float, float]:
        return log_interval(estimate, half_width)


class RootMeanSquaredError(InfluenceMetric):
    name, title = "rmse", "RMSE"
    meaning = "The root of the mean squared error, in the label's unit. Large errors count more. Lower is better."
    lower_is_better = True
    bounds = (0, np.inf)

    def pseudo_values(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        squares = (probabilities[:, 0] - labels) ** 2
        root = np.sqrt(squares.mean())
        return (root + squares / root) / 2 if root else squares

    def interval(self, estimate: float, half_width: float) -> tuple[float, float]:
        return log_interval(estimate, half_width)

    def no_skill(self, labels: np.ndarray) -> float:
        return float(labels.std())


class AbsoluteError(MeanMetric):
    name, title, long_title = "mae", "MAE", "mean absolute error"
    meaning = "How far a prediction is off on average, in the label's unit. Lower is better."
    definition = "MAE, RMSE and MSE are the mean absolute, root mean squared and mean squared errors."
    lower_is_better = True
    bounds = (0, np.inf)

    def terms(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return np.abs(probabilities[..., 0] - labels)

    def interval(self, estimate: float, half_width: float) -> tuple[float, float]:
        return log_interval(estimate, half_width)

    def no_skill(self, labels: np.ndarray) -> float:
        return float(np.abs(labels - labels.mean()).mean())


class RSquared(InfluenceMetric):
    """Its reference gives each patient the mean label of the other folds, or of all where there is one fold."""

    name, title = "r2", "R²"
    meaning = "The share by which the squared error is lower than that of predicting the mean. 1 is perfect."
    definition = "R² sets the squared error against that of the other folds' mean label."
    bounds = (-np.inf, 1)
    digits = 2
    little_skill = 0.05

    def pseudo_values(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        centred = labels - labels.mean()
        others = len(labels) - np.bincount(folds)[folds]
        reference = (centred + np.bincount(folds, centred)[folds] / np.maximum(others, 1)) ** 2
        squares = (probabilities[:, 0] - labels) ** 2
        ratio = squares.mean() / reference.mean()
        return 1 - ratio - (squares - ratio * reference) / reference.mean()

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        return "" if np.ptp(labels) else "every patient has the same label"

    def interval(self, estimate: float, half_width: float) -> tuple[float, float]:
        low, high = log_interval(1 - estimate, half_width)
        return 1 - high, 1 - low

    def least_error(self, groups: int) -> float:
        """A model without skill hardly differs from the reference, yet one slope fitted to noise varies this much."""
        return 2**0.5 / groups

    def no_skill(self, labels: np.ndarray) -> float:
        return 0.0


class Bias(MeanMetric):
    name, title, long_title = "bias", "Bias", "bias"
    meaning = "The mean of predicted minus observed. Above 0, the predictions are too high."
    definition = "Bias is predicted minus observed, and is ideally 0."
    bounds = UNBOUNDED

    def terms(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[..., 0] - labels

    def acceptable(self, labels: np.ndarray) -> tuple[float, float, float]:
        return 0, -labels.std() / 10, labels.std() / 10


class Slope(InfluenceMetric):
    name, title, long_title = "calibration_slope", "Slope", "calibration slope"
    meaning = "Ideally 1. Below 1 the predictions are too extreme, and above it too alike."
    definition = "The slope is that of observed on predicted, and is ideally 1."
    bounds = UNBOUNDED
    digits = 2

    def pseudo_values(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        x, y = probabilities[:, 0] - probabilities.mean(), labels - labels.mean()
        slope = x @ y / (x @ x)
        return slope + x * (y - slope * x) / x.var()

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        is_constant = np.ptp(probabilities, axis=1).min() <= MIN_RANGE * np.ptp(labels)
        return "every patient has the same prediction" if is_constant else ""

    def acceptable(self, labels: np.ndarray) -> tuple[float, float, float]:
        return 1, *USABLE_SLOPES


class Coverage(MeanMetric):
    name, title, long_title = "coverage", "Coverage", "coverage"
    meaning = "The share of {noun}s whose label lies in their prediction interval, which in a run aims at 90 %."
    definition = "Coverage is the share of labels that lie in their prediction interval."
    scores_intervals = is_percentage = True

    def terms(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        low, high = np.moveaxis(probabilities, -1, 0)
        return ((low <= labels) & (labels <= high)).astype(float)

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        return "the predictions came without intervals" if np.isnan(probabilities).any() else ""

    def acceptable(self, labels: np.ndarray) -> tuple[float, float, float]:
        return NOMINAL_COVERAGE, 0.85, 1
