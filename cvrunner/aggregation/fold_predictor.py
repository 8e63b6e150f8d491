"""All that a fold fits after its members are trained, and how that turns their logits into patient probabilities.

Everything here has a leading axis of replicates. An ordinary fold is one replicate, and a jackknife is many.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
import safetensors.numpy

from cvrunner.aggregation.column_model import USUAL_PENALTY, ColumnModel, needs_calibration
from cvrunner.aggregation.fold_logits import ColumnModels, FoldLogits, Logits, columns_key
from cvrunner.aggregation.image_predictions import ImagePredictions, PatientIndex
from cvrunner.aggregation.rules.interface import Aggregator, FittingData, LabelledPredictions, Parameters
from cvrunner.aggregation.rules.pooling import brier_skill, brier_terms
from cvrunner.core.model_ids import PAIR, SELECTED, ModelId
from cvrunner.targets.calibration import Calibrator, recalibrated
from cvrunner.targets.interface import Target

Probabilities = dict[ModelId, np.ndarray]  # each (replicates, patients, width)


@dataclass(frozen=True)
class FoldPredictor:
    """A predictor holds only numbers. The rules are code, which no run folder stores, so `predict` is given them."""

    target: Target
    calibrators: dict[str, Calibrator]  # of each arm
    magnification_weights: dict[str, np.ndarray]  # of each arm: (replicates, magnifications)
    primary: Sequence[str]  # in each replicate
    secondary: Sequence[str]  # the primary again, where there is one arm
    column_models: ColumnModels = field(default_factory=dict)
    parameters: dict[ModelId, Parameters] = field(default_factory=dict)  # of each model's rule
    stacks: dict[ModelId, np.ndarray] = field(default_factory=dict)  # join a rule's score to that of the columns
    thresholds: dict[ModelId, np.ndarray] = field(default_factory=dict)  # (replicates, threshold columns)

    @classmethod
    def fit(cls, fold: FoldLogits, models: Sequence[ModelId] | None = None) -> Self:
        """Fits these models, or all the fold's, on its out-of-fold logits. No held-out patient takes part."""
        models = fold.arm_set.models(fold.rules) if models is None else models
        index, logits = fold.out_of_fold(fold.validated)
        labels, weights = fold.labels[fold.validated], fold.patient_weights[:, fold.validated]

        fitted = cls(fold.target, *_fit_arms(fold, index, logits, labels, weights), fold.column_models)
        fitted = replace(fitted, parameters=fitted._fit_rules(fold, models, index, logits))

        combined = [model for model in models if fold.arm_set.combines(model[0])]
        stacks = {
            model: fold.target.fit_recalibration(fitted._beside_columns(model, p, index, logits), labels, weights)
            for model, p in fitted._aggregate(fold.rules, combined, index, logits).items()
        }
        fitted = replace(fitted, stacks=stacks)

        if criterion := fold.operating_point:
            for model, replicates in fitted.predict(fold.rules, index, logits).items():
                samples = ((p[rows], labels[rows]) for p, rows in zip(replicates, weights > 0, strict=True))
                chosen = [fold.target.choose_thresholds(criterion, *sample) for sample in samples]
                fitted.thresholds[model] = np.array(chosen)
        return fitted

    def predict(self, rules: Sequence[Aggregator], index: PatientIndex, logits: Logits) -> Probabilities:
        """Returns each model's patient probabilities, from one member's logits."""
        probabilities = self._aggregate(rules, self.parameters, index, logits)
        for model, theta in self.stacks.items():
            both = self._beside_columns(model, probabilities[model], index, logits)
            probabilities[model] = recalibrated(self.target, both, theta)
        return probabilities

    def decide(self, model: ModelId, p: np.ndarray) -> np.ndarray:
        """Returns the (replicates, patients) labels that a model's probabilities predict."""
        if model not in self.thresholds:
            return self.target.classification.decisions(p)
        return self.target.decisions_at(p, self.thresholds[model][:, None])

    def predict_held_out(self, fold: FoldLogits) -> Probabilities:
        """Averages the members last, because averaged logits would be smoother than those that were fitted on."""
        members = [self.predict(fold.rules, *fold.of_member(each, fold.held_out)) for each in range(len(fold.roles))]
        return {model: np.mean([member[model] for member in members], axis=0) for model in self.parameters}

    def predict_validation(self, fold: FoldLogits) -> Probabilities:
        """Scores a fixed split's validation patients, each under magnification weights fitted without its group."""
        index, logits = fold.out_of_fold(fold.validated)
        encoded = self.target.encode(fold.labels[fold.validated])
        group = np.unique(fold.groups[fold.validated], return_inverse=True)[1]
        weights = {}
        for arm, images in self.image_predictions(self.calibrators, index, logits).items():
            terms = brier_terms(index.mean_by_magnification(images.p), encoded)
            of_groups = np.zeros_like(terms)
            np.add.at(of_groups, group, terms)
            weights[arm] = brier_skill(terms.sum(axis=0) - of_groups[group])
        return replace(self, magnification_weights=weights).predict(fold.rules, index, logits)

    def image_predictions(
        self, arms: Iterable[str], index: PatientIndex, logits: Logits
    ) -> dict[str, ImagePredictions]:
        """Returns what the rules see of these arms. `pair`, `primary` and `secondary` stand for the chosen ones."""
        replicates, width = len(self.primary), self.target.width
        chosen = {PAIR: self.primary, SELECTED[0]: self.primary, SELECTED[1]: self.secondary}
        tiled = index.tiled(replicates)
        raw = {arm: np.broadcast_to(logits[arm], (replicates, len(index.patient), width)) for arm in self.calibrators}
        calibrated = {arm: calibrator.apply(raw[arm]) for arm, calibrator in self.calibrators.items()}
        secondary = _pick(calibrated, self.secondary).reshape(-1, width)

        def of(arms: Sequence[str]) -> ImagePredictions:
            logit, uncalibrated = (_pick(each, arms).reshape(-1, width) for each in (calibrated, raw))
            weights = _pick(self.magnification_weights, arms)
            weights = weights.repeat(tiled.patients // len(weights), axis=0)
            return ImagePredictions(self.target, tiled, logit, uncalibrated, secondary, weights)

        return {arm: of(chosen.get(arm, [arm])) for arm in arms}

    def attention(self, rules: Sequence[Aggregator], primary: ImagePredictions) -> dict[str, np.ndarray]:
        """Returns each image's share of its patient's score, for each rule that has attention."""
        attention = {rule.name: rule.attention for rule in rules if rule.attention}
        return {
            method: attention[method](primary, parameters)
            for (_, method), parameters in self.parameters.items()
            if method in attention
        }

    def save(self) -> tuple[dict[str, Any], bytes]:
        """Returns the contents of fold.json and of aggregators.safetensors, for a predictor of one replicate."""
        (primary,), (secondary,) = self.primary, self.secondary
        calibrators = self.calibrators.items()
        facts = {
            "primary": primary,
            "secondary": secondary,
            "temperatures": {arm: each.temperatures.item() for arm, each in calibrators},
            "magnification_weights": {arm: rows[0].tolist() for arm, rows in self.magnification_weights.items()},
        }
        optional = {
            "intercepts": {
                arm: each.intercepts[0].tolist() for arm, each in calibrators if each.intercepts is not None
            },
            "columns": {arm: [each.save() for each in members] for arm, members in self.column_models.items()},
            "stacks": [[*model, theta[0].tolist()] for model, theta in self.stacks.items()],
            "thresholds": [[*model, row[0].squeeze().tolist()] for model, row in self.thresholds.items()],
        }
        arrays = {
            f"{arm}/{method}/{key}": array
            for (arm, method), parameters in self.parameters.items()
            for key, array in parameters.items()
        }
        return facts | {key: value for key, value in optional.items() if value}, safetensors.numpy.save(arrays)

    @classmethod
    def load(cls, facts: dict[str, Any], arrays: bytes, models: Sequence[ModelId], target: Target) -> Self:
        """Inverts `save`, for these models alone."""
        parameters: dict[ModelId, Parameters] = {model: {} for model in models}
        for key, array in safetensors.numpy.load(arrays).items():
            arm, method, name = key.rsplit("/", 2)
            parameters.get((arm, method), {})[name] = array

        def by_model(rows: list[list[Any]]) -> dict[ModelId, np.ndarray]:
            return {
                (arm, method): np.array(value, ndmin=2) for arm, method, value in rows if (arm, method) in parameters
            }

        intercepts = {arm: np.array([row]) for arm, row in facts.get("intercepts", {}).items()}
        return cls(
            target,
            {arm: Calibrator(np.array([value]), intercepts.get(arm)) for arm, value in facts["temperatures"].items()},
            {arm: np.array([row]) for arm, row in facts["magnification_weights"].items()},
            [facts["primary"]],
            [facts["secondary"]],
            {arm: list(map(ColumnModel.load, members)) for arm, members in facts.get("columns", {}).items()},
            parameters,
            by_model(facts.get("stacks", [])),
            by_model(facts.get("thresholds", [])),
        )

    def _fit_rules(
        self, fold: FoldLogits, models: Sequence[ModelId], index: PatientIndex, logits: Logits
    ) -> dict[ModelId, Parameters]:
        rules = {rule.name: rule for rule in fold.rules}
        out_of_fold = self.image_predictions({arm for arm, _ in models}, index, logits)

        def labelled(images: ImagePredictions, patients: np.ndarray) -> LabelledPredictions:
            return LabelledPredictions(images, fold.labels[patients], fold.patient_weights[:, patients])

        @cache
        def split(arm: str) -> list[LabelledPredictions]:
            # In cross-validation, a patient who is always in training has no out-of-fold logits.
            has_logits = fold.validated | (fold.design == "fixed-split")
            masks = (fold.roles[0] == "train") & has_logits, fold.roles[0] == "validation"
            return [labelled(self.image_predictions([arm], *fold.out_of_fold(mask))[arm], mask) for mask in masks]

        data = {
            arm: FittingData(labelled(images, fold.validated), partial(split, arm), fold.seed)
            for arm, images in out_of_fold.items()
        }
        return {(arm, method): rules[method].fit(data[arm]) for arm, method in models}

    def _aggregate(
        self, rules: Sequence[Aggregator], models: Collection[ModelId], index: PatientIndex, logits: Logits
    ) -> Probabilities:
        images = self.image_predictions({arm for arm, _ in models}, index, logits) if models else {}
        apply, shape = {rule.name: rule.apply for rule in rules}, (-1, index.patients, self.target.width)
        bounds = self.target.bounds
        return {
            (arm, method): apply[method](images[arm], self.parameters[arm, method]).clip(*bounds).reshape(shape)
            for arm, method in models
        }

    def _beside_columns(self, model: ModelId, p: np.ndarray, index: PatientIndex, logits: Logits) -> np.ndarray:
        """Returns (replicates, patients, 2, width) logits: those of the probabilities `p`, and the columns'."""
        of_columns = index.tiled(len(p)).mean(logits[columns_key(model[0])].reshape(-1, self.target.width))
        return np.stack([self.target.logits(p), of_columns.reshape(p.shape)], axis=2)


def _fit_arms(
    fold: FoldLogits, index: PatientIndex, logits: Logits, labels: np.ndarray, weights: np.ndarray
) -> tuple[dict[str, Calibrator], dict[str, np.ndarray], list[str], list[str]]:
    """Returns each arm's calibrator and magnification weights, and each replicate's primary and secondary arm."""
    target, arm_set, tiled = fold.target, fold.arm_set, index.tiled(len(weights))
    # A temperature counts each image once, and affine calibration counts each patient once.
    by_image, by_patient = weights[:, index.patient], (weights / index.sizes[:, 0])[:, index.patient]
    calibrators, magnification_weights, scores, image_labels = {}, {}, {}, labels[index.patient]
    for arm in arm_set.arms:
        if arm not in arm_set.without_images:
            image_weights = by_patient if fold.affine else by_image
            calibrators[arm] = target.calibrate(logits[arm], image_labels, image_weights, fold.affine)
        elif needs_calibration(fold.penalties.get(arm, USUAL_PENALTY), fold.columns[arm].shape[1], len(fold.labels)):
            calibrators[arm] = target.calibrate(logits[arm], image_labels, by_patient, affine=True)
        else:
            # A regression on columns is fitted at the cohort's own prevalence, which a temperature would only spoil.
            calibrators[arm] = Calibrator(np.ones(len(weights)))
        p = target.probabilities(calibrators[arm].apply(logits[arm])).reshape(-1, target.width)
        means = tiled.mean_by_magnification(p).reshape(*weights.shape, -1, target.width)
        terms = brier_terms(means, target.encode(labels))
        magnification_weights[arm] = brier_skill(np.einsum("rp,rpmt->rmt", weights, terms))
        if arm_set.selects:
            samples = zip(tiled.mean(p).reshape(*weights.shape, -1), weights > 0, strict=True)
            scores[arm] = [target.selection_score(labels[rows], mean[rows]) for mean, rows in samples]

    def best_two(replicate: int) -> list[str]:
        # The sort is stable, so arms that tie, or that have no scores, keep the order of the config.
        return sorted(arm_set.candidates, key=lambda arm: scores[arm][replicate] if scores else (), reverse=True)[:2]

    best = [best_two(replicate) for replicate in range(len(weights))]
    return calibrators, magnification_weights, [arms[0] for arms in best], [arms[-1] for arms in best]


def _pick(values: Mapping[str, np.ndarray], arms: Sequence[str]) -> np.ndarray:
    """Returns each replicate's values from the arm that is named for it. A single name serves all replicates."""
    if len(set(arms)) == 1:
        return values[arms[0]]
    return np.array([values[arm][replicate] for replicate, arm in enumerate(arms)])
