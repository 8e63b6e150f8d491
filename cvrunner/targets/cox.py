"""Follow-up times, the Kaplan-Meier estimator and Cox's partial likelihood, with Breslow's handling of ties.

The libraries fit one sample a call. These take many weightings of the rows at once, and give each patient's influence.
The tests hold them to statsmodels and to scikit-survival.

A label is the time of follow-up, negated where it was censored, as XGBoost has it. Rows lie along the last axis.
"""

from functools import cached_property

import numpy as np

from cvrunner.targets.batched_linear import Derivatives, Likelihood

MAX_STEPS = 200
TOLERANCE = 1e-6
TINY = 1e-300


class FollowUp:
    """It holds the patients' times and events, and sums values over their risk sets."""

    def __init__(self, times: np.ndarray, events: np.ndarray) -> None:
        self.times, self.events, self._order = times, events, np.argsort(times)
        self._before, self._up_to = (np.searchsorted(times[self._order], times, side) for side in ("left", "right"))

    @classmethod
    def of(cls, labels: np.ndarray, horizon: float = np.inf) -> "FollowUp":
        """Reads labels, and censors everyone who is still at risk after the horizon."""
        return cls(np.abs(labels).clip(max=horizon), (labels >= 0) & (labels <= horizon))

    def at_risk(self, values: np.ndarray) -> np.ndarray:
        """Returns for each patient the sum over those who were followed at least as long."""
        return values[..., self._order[::-1]].cumsum(axis=-1)[..., len(self.times) - 1 - self._before]

    def so_far(self, values: np.ndarray) -> np.ndarray:
        """Returns for each patient the sum over those who were followed at most as long."""
        return values[..., self._order].cumsum(axis=-1)[..., self._up_to - 1]

    @cached_property
    def places(self) -> np.ndarray:
        """These put the patients in the order of their times. An event comes before a censoring at the same time."""
        return np.unique(2 * self._before + ~self.events, return_inverse=True)[1]

    @cached_property
    def _counts(self) -> tuple[np.ndarray, np.ndarray]:
        """These are, at each patient's time, the numbers at risk just before its events and just after."""
        events = np.append(0, self.events[self._order].cumsum())
        at_risk = len(self.times) - self._before
        return at_risk, at_risk - (events[self._up_to] - events[self._before])

    @cached_property
    def survival(self) -> np.ndarray:
        """This is the Kaplan-Meier estimate just after each patient's time."""
        before, after = self._counts
        return self._products(after / before, self._up_to)

    @cached_property
    def log_survival_variance(self) -> np.ndarray:
        """This is Greenwood's variance of the logarithm of `survival`."""
        before, after = self._counts
        return self.so_far(self.events / (before * np.maximum(after, 1)))

    @cached_property
    def uncensored(self) -> np.ndarray:
        """This is the reverse Kaplan-Meier estimate of being still followed, just before each patient's time."""
        return self._products((len(self.times) - self._up_to) / np.maximum(self._counts[1], 1), self._before)

    def _products(self, factors: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Multiplies one factor for each distinct time, up to these positions in the order of time."""
        is_first = self._before[self._order] == np.arange(len(self.times))
        return np.append(1, np.where(is_first, factors[self._order], 1).cumprod())[ends]

    def risk_pseudo_values(self) -> np.ndarray:
        """Returns the Kaplan-Meier risk at the end of follow-up, plus each patient's influence on it."""
        last = self.survival.min()
        influence = self.events / np.maximum(self._counts[1], 1) - self.log_survival_variance
        return 1 - last + len(self.times) * last * influence


class Hazards:
    """It holds what Cox's model expects of each row, given its log hazard ratio and its weight."""

    def __init__(self, follow_up: FollowUp, logits: np.ndarray, weights: np.ndarray) -> None:
        self._follow_up, self._highest = follow_up, logits.max(axis=-1, keepdims=True)
        self._logits = logits.astype(np.float64) - self._highest
        self._hazards, self.events = weights * np.exp(self._logits), weights * follow_up.events
        self._totals = np.maximum(follow_up.at_risk(self._hazards), TINY)
        self._steps = self.events / self._totals  # of Breslow's baseline hazard
        self.expected = self._hazards * follow_up.so_far(self._steps)

    @property
    def loss(self) -> np.ndarray:
        """This is the negative log partial likelihood."""
        return np.sum(self.events * (np.log(self._totals) - self._logits), axis=-1)

    def log_baseline(self, horizon: float) -> np.ndarray:
        """Returns the logarithm of the cumulative baseline hazard. Without an event by then, it counts half of one."""
        hazard = np.sum(self._steps * (self._follow_up.times <= horizon), axis=-1)
        return np.log(np.maximum(hazard, 0.5 / self._totals.max(axis=-1) * (hazard == 0))) - self._highest[..., 0]

    def means(self, values: np.ndarray) -> np.ndarray:
        """Returns the mean of the values over each row's risk set, weighted by the hazards."""
        return self._follow_up.at_risk(self._hazards * values) / self._totals

    def information(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns the second derivative of the loss along two changes of the logits."""
        return np.sum(self.expected * first * second - self.events * self.means(first) * self.means(second), axis=-1)

    def score_residuals(self, values: np.ndarray) -> np.ndarray:
        """Returns each row's part in the score for a coefficient of these values."""
        means = self.means(values)
        expected = self.expected * values - self._hazards * self._follow_up.so_far(self._steps * means)
        return self.events * (values - means) - expected


class PartialLikelihood(Likelihood):
    def __init__(self, follow_up: FollowUp) -> None:
        self._follow_up = follow_up

    def derivatives(self, logits: np.ndarray, weights: np.ndarray) -> Derivatives:
        hazards, precision = Hazards(self._follow_up, logits, weights), logits.dtype
        return Derivatives(
            (hazards.expected - hazards.events).astype(precision),
            lambda: hazards.expected.astype(precision),
            lambda change: hazards.information(change, change).T.astype(precision),
        )

    def reach(self, change: np.ndarray) -> np.ndarray:
        return np.ptp(change[0], axis=1, keepdims=True)


def fit_cox(follow_up: FollowUp, predictors: np.ndarray, weights: np.ndarray, ridge: float) -> np.ndarray:
    """Fits a few (predictors, replicates, rows) by Newton's method, shrunk towards their plain mean.

    It returns (replicates, predictors) slopes.
    """
    count = len(predictors)
    predictors, slopes = predictors - predictors.mean(axis=-1, keepdims=True), np.full((len(weights), count), 1 / count)
    for _ in range(MAX_STEPS):
        hazards = Hazards(follow_up, np.einsum("rk,kri->ri", slopes, predictors), weights)
        gradient = np.einsum("ri,kri->rk", hazards.expected - hazards.events, predictors) + ridge * (slopes - 1 / count)
        hessian = hazards.information(predictors, predictors[:, None]).T + ridge * np.eye(count)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        reach = np.ptp(np.einsum("rk,kri->ri", step, predictors), axis=1, keepdims=True) + 1e-12
        slopes -= step * np.log1p(reach) / reach  # so damped that the loss must fall
        if reach.max() < TOLERANCE:
            break
    return slopes
