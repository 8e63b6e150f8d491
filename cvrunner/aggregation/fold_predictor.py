"""One outer fold: fit on its out-of-fold logits, then score its held-out patients."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cvrunner.aggregation.arm_set import columns_key
from cvrunner.aggregation.column_model import ColumnModel
from cvrunner.aggregation.fold_logits import FoldLogits, Logits
from cvrunner.aggregation.image_predictions import Fitting, ImagePredictions, Labelled, Parameters, PatientIndex
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.aggregation.thresholds import choose_threshold
from cvrunner.core.model_ids import PAIR, SELECTED, ModelId
from cvrunner.targets.calibration import (
    apply_logistic,
    fit_affine,
    fit_logistic,
    fit_magnification_weights,
    fit_temperature,
)
from cvrunner.targets.interface import Target


@dataclass(frozen=True)
class FoldPredictor:
    """Everything that a fold fits."""

    target: Target
    temperatures: dict[str, float]
    magnification_weights: dict[str, np.ndarray]
    primary: str
    secondary: str  # the primary again, where there is one arm
    parameters: dict[ModelId, Parameters]
    intercepts: dict[str, np.ndarray] = field(default_factory=dict)  # under affine calibration
    column_models: dict[str, list[ColumnModel]] = field(default_factory=dict)  # of each member
    stacks: dict[ModelId, np.ndarray] = field(default_factory=dict)  # join a method's score to that of the columns
    thresholds: dict[ModelId, float] = field(default_factory=dict)

    def calibrated(self, arm: str, logits: Logits) -> np.ndarray:
        return logits[arm] / self.temperatures[arm] + self.intercepts.get(arm, 0)

    def evidence(self, backbone: str, index: PatientIndex, logits: Logits) -> ImagePredictions:
        name = {PAIR: self.primary, SELECTED[0]: self.primary, SELECTED[1]: self.secondary}.get(backbone, backbone)
        own, secondary = (self.calibrated(each, logits) for each in (name, self.secondary))
        weights, intercept = self.magnification_weights[name], self.intercepts.get(name, 0)
        return ImagePredictions(index, own, self.temperatures[name], weights, secondary, self.target, intercept)

    def score(self, rules: Sequence[Aggregator], index: PatientIndex, logits: Logits) -> dict[ModelId, np.ndarray]:
        """One member's (patients, width) probabilities."""
        evidence = {name: self.evidence(name, index, logits) for name in {name for name, _ in self.parameters}}
        apply = {rule.name: rule.apply for rule in rules}
        scores = {
            (backbone, method): apply[method](evidence[backbone], fitted).clip(0, 1)
            for (backbone, method), fitted in self.parameters.items()
        }
        for series, theta in self.stacks.items():
            both = self.beside_columns(series[0], scores[series], index, logits)
            scores[series] = apply_logistic(both, theta, self.target)
        return scores

    def beside_columns(self, arm: str, p: np.ndarray, index: PatientIndex, logits: Logits) -> np.ndarray:
        """Each patient's logits from the images, whose probabilities are `p`, and from the columns."""
        return np.hstack([self.target.logits(p), index.mean(logits[columns_key(arm)])])

    def attention(self, rules: Sequence[Aggregator], primary: ImagePredictions) -> dict[str, np.ndarray]:
        """For each attention rule, each image's share of its patient's score."""
        attends = {rule.name: rule.attends for rule in rules if rule.attends}
        return {
            method: attends[method](primary, fitted)
            for (_, method), fitted in self.parameters.items()
            if method in attends
        }


def fit_aggregators(fold: FoldLogits) -> FoldPredictor:
    pooled = fold.out_of_fold()
    (index, logits), labels = fold.part(fold.validated, pooled), fold.labels[fold.validated]
    fitted = _calibrated_and_ranked(fold, index, logits, labels)
    fitted = replace(fitted, parameters=_fit_rules(fold, fitted, pooled), column_models=fold.column_models)
    if combined := [series for series in fitted.parameters if fold.arm_set.combines(series[0])]:
        scores = fitted.score(fold.rules, index, logits)
        both = {series: fitted.beside_columns(series[0], scores[series], index, logits) for series in combined}
        fitted = replace(fitted, stacks={series: fit_logistic(both[series], labels, fold.target) for series in both})
    if criterion := fold.operating_point:
        scores = fitted.score(fold.rules, index, logits)
        fitted = replace(
            fitted, thresholds={key: choose_threshold(criterion, p[:, 0], labels) for key, p in scores.items()}
        )
    return fitted


def _calibrated_and_ranked(fold: FoldLogits, index: PatientIndex, logits: Logits, labels: np.ndarray) -> FoldPredictor:
    target, arm_set, of_images = fold.target, fold.arm_set, labels[index.patient]
    fitted = FoldPredictor(target, dict.fromkeys(arm_set.arms, 1.0), {}, "", "", {})
    # A regression on columns is fitted at the cohort's own prevalence, which a temperature would only spoil.
    for name in (name for name in arm_set.arms if name not in arm_set.without_images):
        if fold.affine:
            each_patient_once = 1 / index.sizes[index.patient, 0]
            fitted.temperatures[name], fitted.intercepts[name] = fit_affine(
                logits[name], of_images, each_patient_once, target
            )
        else:
            fitted.temperatures[name] = fit_temperature(logits[name], of_images, target)
    p, targets = (
        {name: target.probabilities(fitted.calibrated(name, logits)) for name in arm_set.arms},
        target.encode(labels),
    )
    weights = {name: fit_magnification_weights(index.mean_by_magnification(p[name]), targets) for name in p}

    ranked = arm_set.candidates
    if arm_set.selects:
        ranked = sorted(ranked, key=lambda name: merit(index.mean(p[name]), labels, target), reverse=True)
    return replace(fitted, magnification_weights=weights, primary=ranked[0], secondary=ranked[:2][-1])


def merit(p: np.ndarray, labels: np.ndarray, target: Target) -> tuple[float, float]:
    """By which a fold ranks its arms, from their patients' mean probabilities."""
    return target.macro_f1(labels, target.decisions(p)), target.auroc(labels, p)


def _fit_rules(fold: FoldLogits, fitted: FoldPredictor, pooled: Logits) -> dict[ModelId, Parameters]:
    # A patient who is always in training has no out-of-fold logits.
    has_logits = fold.validated | (fold.design == "fixed-split")
    masks = (fold.validated, (fold.roles[0] == "train") & has_logits, fold.roles[0] == "validation")
    parts = [(fold.part(mask, pooled), fold.labels[mask]) for mask in masks]
    fit, parameters = {rule.name: rule.fit for rule in fold.rules}, {}
    for backbone, method in fold.arm_set.series(fold.rules):
        out_of_fold, train, stop = (Labelled(fitted.evidence(backbone, *part), truth) for part, truth in parts)
        parameters[backbone, method] = fit[method](Fitting(out_of_fold, train, stop, fold.seed))
    return parameters


def score_held_out(fold: FoldLogits, aggregators: FoldPredictor) -> dict[ModelId, np.ndarray]:
    """Each member is calibrated and aggregated alone: averaged logits would not look like those fitted on."""
    members = [aggregators.score(fold.rules, *fold.part(fold.held_out, logits)) for logits in fold.member_logits]
    return {series: np.mean([scores[series] for scores in members], axis=0) for series in members[0]}


def score_validation(fold: FoldLogits, aggregators: FoldPredictor) -> dict[ModelId, np.ndarray]:
    """A fixed split's validation patients, each under magnification weights fitted without its group."""
    index, logits = fold.part(fold.validated, fold.member_logits[0])
    targets = fold.target.encode(fold.labels[fold.validated])
    groups, group = np.unique(fold.groups[fold.validated], return_inverse=True)
    weights = {}
    for name in aggregators.temperatures:
        means = index.mean_by_magnification(aggregators.evidence(name, index, logits).p)
        rest = [group != left_out for left_out in range(len(groups))]
        weights[name] = np.array([fit_magnification_weights(means[mask], targets[mask]) for mask in rest])[group]
    return replace(aggregators, magnification_weights=weights).score(fold.rules, index, logits)
