"""One outer fold: fit on its out-of-fold logits, then score its held-out patients."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from cvrunner.aggregation.calibration import fit_magnification_weights, fit_temperature
from cvrunner.aggregation.decisions import THRESHOLD, auroc, macro_f1
from cvrunner.aggregation.evidence import Bags, Evidence, Fitting, Labelled, Parameters
from cvrunner.aggregation.methods import METHODS, PAIR, SELECTED, series_of

Series = tuple[str, str]  # backbone, method
Logits = dict[str, np.ndarray]  # backbone to one logit an image


@dataclass(frozen=True)
class Fold:
    bags: Bags  # of the whole cohort
    labels: np.ndarray  # one a patient
    groups: np.ndarray
    roles: np.ndarray  # (members, patients): train, validation or test
    logits: list[Logits]  # one a member
    methods: list[str]
    select: bool
    seed: int

    def part(self, patients: np.ndarray, logits: Logits) -> tuple[Bags, Logits]:
        """The images of the patients in a mask."""
        images = patients[self.bags.patient]
        renumbered = (np.cumsum(patients) - 1)[self.bags.patient[images]]
        bags = Bags(renumbered, self.bags.magnification[images], int(patients.sum()), self.bags.magnifications)
        return bags, {name: values[images].astype(np.float64) for name, values in logits.items()}

    @property
    def held_out(self) -> np.ndarray:
        return self.roles[0] == "test"

    @property
    def validated(self) -> np.ndarray:
        return (self.roles == "validation").any(axis=0)


@dataclass(frozen=True)
class Aggregators:
    """Everything that a fold fits."""

    temperatures: dict[str, float]
    magnification_weights: dict[str, np.ndarray]
    primary: str
    secondary: str  # the primary again, where there is one backbone
    parameters: dict[Series, Parameters]

    def evidence(self, backbone: str, bags: Bags, logits: Logits) -> Evidence:
        name = {PAIR: self.primary, SELECTED[0]: self.primary, SELECTED[1]: self.secondary}.get(backbone, backbone)
        own, secondary = (logits[each] / self.temperatures[each] for each in (name, self.secondary))
        return Evidence(bags, own, self.temperatures[name], self.magnification_weights[name], secondary)

    def score(self, bags: Bags, logits: Logits) -> dict[Series, np.ndarray]:
        """One member's probability for each patient."""
        evidence = {name: self.evidence(name, bags, logits) for name in {name for name, _ in self.parameters}}
        return {
            (backbone, method): METHODS[method].score(evidence[backbone], fitted).clip(0, 1)
            for (backbone, method), fitted in self.parameters.items()
        }

    def attention(self, primary: Evidence) -> dict[str, np.ndarray]:
        """For each attention method, each image's share of its patient's score."""
        return {
            method: attends(primary, fitted)
            for (_, method), fitted in self.parameters.items()
            if (attends := METHODS[method].attends)
        }


def fit_aggregators(fold: Fold) -> Aggregators:
    # Each image's logit comes from the member that validated on it. In a fixed split, the training patients' logits
    # come from its only member, and are in-sample.
    member = (fold.roles == "validation").argmax(axis=0)[fold.bags.patient]
    backbones = list(fold.logits[0])
    images = np.arange(len(member))
    pooled = {name: np.stack([logits[name] for logits in fold.logits])[member, images] for name in backbones}

    bags, logits = fold.part(fold.validated, pooled)
    labels = fold.labels[fold.validated]
    temperatures = {name: fit_temperature(logits[name], labels[bags.patient]) for name in backbones}
    p = {name: expit(logits[name] / temperatures[name]) for name in backbones}
    weights = {name: fit_magnification_weights(bags.mean_by_magnification(p[name]), labels) for name in backbones}
    ranked = backbones
    if fold.select:
        means = {name: bags.mean(p[name]) for name in backbones}
        ranked = sorted(backbones, key=lambda b: (-macro_f1(labels, means[b] >= THRESHOLD), -auroc(labels, means[b])))
    aggregators = Aggregators(temperatures, weights, ranked[0], ranked[:2][-1], {})

    masks = (fold.validated, fold.roles[0] == "train", fold.roles[0] == "validation")
    parts = [(fold.part(mask, pooled), fold.labels[mask]) for mask in masks]
    for backbone, method in series_of(backbones, fold.methods, fold.select):
        out_of_fold, train, stop = (Labelled(aggregators.evidence(backbone, *part), truth) for part, truth in parts)
        aggregators.parameters[backbone, method] = METHODS[method].fit(Fitting(out_of_fold, train, stop, fold.seed))
    return aggregators


def score_held_out(fold: Fold, aggregators: Aggregators) -> dict[Series, np.ndarray]:
    """Each member is calibrated and aggregated alone: averaged logits would not look like those fitted on."""
    members = [aggregators.score(*fold.part(fold.held_out, logits)) for logits in fold.logits]
    return {series: np.mean([scores[series] for scores in members], axis=0) for series in members[0]}


def score_validation(fold: Fold, aggregators: Aggregators) -> dict[Series, np.ndarray]:
    """A fixed split's validation patients, each under magnification weights fitted without its group."""
    bags, logits = fold.part(fold.validated, fold.logits[0])
    labels = fold.labels[fold.validated]
    groups, group = np.unique(fold.groups[fold.validated], return_inverse=True)
    weights = {}
    for name in logits:
        means = bags.mean_by_magnification(aggregators.evidence(name, bags, logits).p)
        rest = [group != left_out for left_out in range(len(groups))]
        weights[name] = np.array([fit_magnification_weights(means[mask], labels[mask]) for mask in rest])[group]
    return replace(aggregators, magnification_weights=weights).score(bags, logits)
