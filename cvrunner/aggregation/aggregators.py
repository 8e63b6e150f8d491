"""One outer fold: fit on its out-of-fold logits, then score its held-out patients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cvrunner.aggregation.calibration import fit_magnification_weights, fit_temperature
from cvrunner.aggregation.evidence import Bags, Evidence, Fitting, Labelled, Parameters
from cvrunner.aggregation.fold_logits import FoldLogits, Logits
from cvrunner.aggregation.rules.interface import Rule, series_of
from cvrunner.core.outcome import Outcome
from cvrunner.core.scores import macro_f1
from cvrunner.core.series import PAIR, SELECTED, Series


@dataclass(frozen=True)
class Aggregators:
    """Everything that a fold fits."""

    outcome: Outcome
    temperatures: dict[str, float]
    magnification_weights: dict[str, np.ndarray]
    primary: str
    secondary: str  # the primary again, where there is one arm
    parameters: dict[Series, Parameters]

    def evidence(self, backbone: str, bags: Bags, logits: Logits) -> Evidence:
        name = {PAIR: self.primary, SELECTED[0]: self.primary, SELECTED[1]: self.secondary}.get(backbone, backbone)
        own, secondary = (logits[each] / self.temperatures[each] for each in (name, self.secondary))
        return Evidence(bags, own, self.temperatures[name], self.magnification_weights[name], secondary, self.outcome)

    def score(self, rules: Sequence[Rule], bags: Bags, logits: Logits) -> dict[Series, np.ndarray]:
        """One member's (patients, width) probabilities."""
        evidence = {name: self.evidence(name, bags, logits) for name in {name for name, _ in self.parameters}}
        apply = {rule.name: rule.apply for rule in rules}
        return {
            (backbone, method): apply[method](evidence[backbone], fitted).clip(0, 1)
            for (backbone, method), fitted in self.parameters.items()
        }

    def attention(self, rules: Sequence[Rule], primary: Evidence) -> dict[str, np.ndarray]:
        """For each attention rule, each image's share of its patient's score."""
        attends = {rule.name: rule.attends for rule in rules if rule.attends}
        return {
            method: attends[method](primary, fitted)
            for (_, method), fitted in self.parameters.items()
            if method in attends
        }


def fit_aggregators(fold: FoldLogits) -> Aggregators:
    pooled, outcome = fold.out_of_fold(), fold.outcome
    bags, logits = fold.part(fold.validated, pooled)
    arms, labels = list(pooled), fold.labels[fold.validated]
    temperatures = {name: fit_temperature(logits[name], labels[bags.patient], outcome) for name in arms}
    p = {name: outcome.probabilities(logits[name] / temperatures[name]) for name in arms}
    targets = outcome.targets(labels)
    weights = {name: fit_magnification_weights(bags.mean_by_magnification(p[name]), targets) for name in arms}

    def merit(name: str) -> tuple[float, float]:
        means = bags.mean(p[name])
        return macro_f1(labels, outcome.decisions(means)), outcome.auroc(labels, means)

    ranked = sorted(arms, key=merit, reverse=True) if fold.select else arms
    aggregators = Aggregators(outcome, temperatures, weights, ranked[0], ranked[:2][-1], {})

    # A patient who is always in training has no out-of-fold logits.
    has_logits = fold.validated | (fold.design == "fixed-split")
    masks = (fold.validated, (fold.roles[0] == "train") & has_logits, fold.roles[0] == "validation")
    parts = [(fold.part(mask, pooled), fold.labels[mask]) for mask in masks]
    fit = {rule.name: rule.fit for rule in fold.rules}
    for backbone, method in series_of(arms, fold.rules, fold.select):
        out_of_fold, train, stop = (Labelled(aggregators.evidence(backbone, *part), truth) for part, truth in parts)
        aggregators.parameters[backbone, method] = fit[method](Fitting(out_of_fold, train, stop, fold.seed))
    return aggregators


def score_held_out(fold: FoldLogits, aggregators: Aggregators) -> dict[Series, np.ndarray]:
    """Each member is calibrated and aggregated alone: averaged logits would not look like those fitted on."""
    members = [aggregators.score(fold.rules, *fold.part(fold.held_out, logits)) for logits in fold.logits]
    return {series: np.mean([scores[series] for scores in members], axis=0) for series in members[0]}


def score_validation(fold: FoldLogits, aggregators: Aggregators) -> dict[Series, np.ndarray]:
    """A fixed split's validation patients, each under magnification weights fitted without its group."""
    bags, logits = fold.part(fold.validated, fold.logits[0])
    targets = fold.outcome.targets(fold.labels[fold.validated])
    groups, group = np.unique(fold.groups[fold.validated], return_inverse=True)
    weights = {}
    for name in logits:
        means = bags.mean_by_magnification(aggregators.evidence(name, bags, logits).p)
        rest = [group != left_out for left_out in range(len(groups))]
        weights[name] = np.array([fit_magnification_weights(means[mask], targets[mask]) for mask in rest])[group]
    return replace(aggregators, magnification_weights=weights).score(fold.rules, bags, logits)
