"""The metrics of a time to an event. docs/survival.md gives each formula."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from cvrunner.targets.concordance import pair_sums, stratum_concordances
from cvrunner.targets.cox import FollowUp, Hazards, fit_cox
from cvrunner.targets.metrics import USABLE_SLOPES, InfluenceMetric, MeanMetric, Metric, log_interval, overlap_factor

if TYPE_CHECKING:
    from cvrunner.targets.survival import Survival

# Risks that differ by less than this many decimals are tied, and so are scores that span less than this range.
TIED_DECIMALS, MIN_SCORE_RANGE = 12, 1e-6


class AtHorizon(Metric):
    """Such a metric needs patients on both sides of the horizon."""

    target: "Survival"

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        follow_up = self.target.until_horizon(labels)
        if not self.target.reach_horizon(follow_up).any():
            return "no patient was followed to the horizon"
        return "" if follow_up.events.any() else "no patient had the event by the horizon"


class Concordance(InfluenceMetric):
    """Such a metric is a weighted share of pairs, within each fold that has any, averaged over those folds."""

    target: "Survival"
    digits = 2
    little_skill = 0.05
    ranks = is_within_folds = True

    @abstractmethod
    def pairs(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the places and weights that `targets/concordance.py` explains, and a mask of who takes part."""

    def estimates(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        places, weights, kept = self.pairs(labels)
        count, folds = len(probabilities), self._strata(folds)
        if not kept.any():
            return np.full(count, np.nan)
        strata = (np.arange(count)[:, None] * (folds[kept].max() + 1) + folds[kept]).ravel()
        scores = probabilities[:, kept, 0].round(TIED_DECIMALS).ravel()
        shares = stratum_concordances(np.tile(places[kept], count), np.tile(weights[kept], count), scores, strata)
        shares = shares.reshape(count, -1)
        return np.full(count, np.nan) if np.isnan(shares).all() else np.nanmean(shares, axis=1)

    def pseudo_values(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        places, weights, kept = self.pairs(labels)
        folds, sums = self._strata(folds), np.zeros((2, len(labels)))
        if kept.any():
            scores = probabilities[kept, 0].round(TIED_DECIMALS)
            sums[:, kept] = pair_sums(places[kept], weights[kept], scores, folds[kept])
        (concordant, pairs), sizes = sums, np.bincount(folds)
        totals = np.bincount(folds, pairs)
        if not (has_pairs := totals > 0).any():
            return np.full(len(labels), np.nan)
        totals[~has_pairs] = np.inf
        shares = np.bincount(folds, concordant) / totals
        mean = shares[has_pairs].mean()
        influence = 2 * (concordant - shares[folds] * pairs) / totals[folds]
        return mean + len(labels) * (influence + (has_pairs * (shares - mean) / sizes)[folds]) / has_pairs.sum()

    def _strata(self, folds: np.ndarray) -> np.ndarray:
        return np.unique(folds * self.is_within_folds, return_inverse=True)[1]

    def interval(self, estimate: float, half_width: float) -> tuple[float, float]:
        """Returns Wilson's interval for as many pairs as would give this standard error."""
        if half_width < 1e-9 or not 0 < estimate < 1:
            return np.nan, np.nan
        k = half_width**2 / (estimate * (1 - estimate))
        half = np.sqrt(half_width**2 + k**2 / 4)
        return (estimate + k / 2 - half) / (1 + k), (estimate + k / 2 + half) / (1 + k)

    def variance_factor(self, estimate: float, folds: float) -> float:
        return overlap_factor(folds, estimate)

    def no_skill(self, labels: np.ndarray) -> float | None:
        return 0.5


class HarrellsC(Concordance):
    name, title = "c_index", "C-index"
    meaning = "How often, of two {noun}s, the one who had the event first was given the higher risk (Harrell's C)."
    definition = "The C-indices are means of the folds' own. Harrell's counts all follow-up."

    def pairs(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        follow_up = FollowUp.of(labels)
        return follow_up.places, follow_up.events.astype(float), np.ones(len(labels), bool)

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        return "" if self.target.is_informative(labels) else "no patient had the event before another's last contact"


class UnosC(AtHorizon, Concordance):
    name, title = "uno_c", "Uno's C"
    definition = "Uno's C counts the events up to the horizon, and is weighted for censoring."

    def pairs(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        follow_up = self.target.until_horizon(labels)
        return follow_up.places, follow_up.events / follow_up.uncensored**2, np.ones(len(labels), bool)


class AurocAtHorizon(AtHorizon, Concordance):
    name, title = "auroc", "AUROC"
    meaning = "How often {noun}s with the event by the horizon were given a higher risk than those without it."
    definition = "AUROC sets the events by the horizon against those followed to it, and is weighted for censoring."
    little_skill = 0.1
    is_within_folds = False

    def pairs(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        follow_up = self.target.until_horizon(labels)
        controls = self.target.reach_horizon(follow_up)
        return controls.astype(int), follow_up.events / follow_up.uncensored, follow_up.events | controls


class FoldAurocAtHorizon(AurocAtHorizon):
    name, title, long_title = "auroc_per_fold", "AUROC per fold", "AUROC per fold"
    definition = "AUROC per fold is the mean of the folds' own. The other AUROC pools the folds, which lowers it."
    is_within_folds = True

    def no_skill(self, labels: np.ndarray) -> None:
        return None  # the row of `auroc` serves both


class WeightedBrier(AtHorizon, MeanMetric):
    name, title, long_title = "brier", "Brier", "Brier score"
    meaning = "The mean squared error of the risks at the horizon, weighted for censoring. Lower is better."
    lower_is_better = is_proper = True

    def terms(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        events, weights = self.target.status_at_horizon(labels)
        return weights * (probabilities[..., 0] - events) ** 2

    def interval(self, estimate: float, half_width: float) -> tuple[float, float]:
        return log_interval(estimate, half_width, most=1)


class ObservedOverExpected(AtHorizon, InfluenceMetric):
    name, title, long_title = "observed_over_expected", "Observed / expected", "observed over expected"
    meaning = "The Kaplan-Meier risk at the horizon over the mean predicted risk. Above 1, the risks are too low."
    definition = "Observed / expected and the slope are ideally 1."
    bounds = (0, np.inf)
    digits = 2

    def pseudo_values(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        observed, expected = self.target.until_horizon(labels).risk_pseudo_values(), probabilities[:, 0]
        ratio = observed.mean() / expected.mean()
        return ratio + (observed - ratio * expected) / expected.mean()

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        return super().why_undefined(labels, probabilities) or ("" if probabilities.any() else "every risk is 0")

    def interval(self, estimate: float, half_width: float) -> tuple[float, float]:
        return log_interval(estimate, half_width)

    def acceptable(self, labels: np.ndarray) -> tuple[float, float, float]:
        return 1, 0.8, 1.25


class CoxSlope(AtHorizon, InfluenceMetric):
    name, title, long_title = "calibration_slope", "Slope", "calibration slope"
    meaning = "Ideally 1. Below 1 the risks are too extreme, and above it too alike."
    bounds = (-np.inf, np.inf)
    digits = 2

    def pseudo_values(self, labels: np.ndarray, probabilities: np.ndarray, folds: np.ndarray) -> np.ndarray:
        follow_up, weights = self.target.until_horizon(labels), np.ones((1, len(labels)))
        scores = self.target.logits(probabilities).T
        scores -= scores.mean()
        slope = fit_cox(follow_up, scores[None], weights, 1e-9).item()
        hazards = Hazards(follow_up, slope * scores, weights)
        information = hazards.information(scores, scores).item()
        if information < MIN_SCORE_RANGE * scores.var():  # the risks order every event, so the slope is infinite
            return np.full(len(labels), np.nan)
        return slope + len(labels) * hazards.score_residuals(scores)[0] / information

    def why_undefined(self, labels: np.ndarray, probabilities: np.ndarray) -> str:
        is_constant = np.ptp(self.target.logits(probabilities), axis=1).min() < MIN_SCORE_RANGE
        return super().why_undefined(labels, probabilities) or ("every patient has one risk" if is_constant else "")

    def acceptable(self, labels: np.ndarray) -> tuple[float, float, float]:
        return 1, *USABLE_SLOPES
