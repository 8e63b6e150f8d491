"""A fold fitted again, for the jackknives.

`held_out_again` gives what aggregators.py would on each of many replicates, in far less time. It lays them side by
side as one large cohort, which the rules score as any other. The tests hold the two files to the same probabilities.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cvrunner.aggregation.arm_set import columns_key
from cvrunner.aggregation.batched_calibration import fit_logistics, fit_temperatures, fit_weights_of_magnifications
from cvrunner.aggregation.fold_logits import FoldLogits, Logits, column_logits
from cvrunner.aggregation.fold_predictor import fit_aggregators, merit
from cvrunner.aggregation.image_predictions import ImagePredictions, PatientIndex
from cvrunner.core.model_ids import PAIR, SELECTED, ModelId
from cvrunner.targets.calibration import apply_logistic, fit_affine


def series_of(fold: FoldLogits, arms: Collection[str]) -> list[ModelId]:
    """Those that rest on the images of no other arm."""
    arm_set, uses = fold.arm_set, {rule.name: rule.traits.uses for rule in fold.rules}
    known = {*arms, *arm_set.without_images}
    return [
        (name, method)
        for name, method in arm_set.series(fold.rules)
        if known.issuperset([name] if name in arm_set.arms and uses[method] == "each" else arm_set.candidates)
    ]


def validated_again(fold: FoldLogits, series: Sequence[ModelId]) -> np.ndarray:
    """(series, validated patients, width), from their out-of-fold logits."""
    scores = fit_aggregators(fold).score(fold.rules, *fold.part(fold.validated, fold.out_of_fold()))
    return np.array([scores[each] for each in series])


@dataclass(frozen=True)
class Stacked:
    """The same patients in each replicate. `bags` has them all; `logits` are (replicates, images of one, width)."""

    index: PatientIndex
    logits: Logits

    def flat(self, key: str) -> np.ndarray:
        return self.logits[key].reshape(len(self.index.patient), -1)


@dataclass(frozen=True)
class Calibrations:
    """Arrays of (arms, replicates, ...), and each replicate's positions of its primary and its secondary."""

    fold: FoldLogits
    temperatures: np.ndarray
    intercepts: np.ndarray
    magnification_weights: np.ndarray
    primary: np.ndarray
    secondary: np.ndarray

    def evidence(self, names: Collection[str], part: Stacked) -> dict[str, ImagePredictions]:
        arms, replicates = list(self.fold.arm_set.arms), np.arange(len(self.primary))
        logits = np.array([part.logits[arm] for arm in arms]) / self.temperatures[..., None, None]
        logits += self.intercepts[:, :, None]
        images, patients, width = logits.shape[2], part.index.patients // len(replicates), logits.shape[3]
        secondary = logits[self.secondary, replicates].reshape(-1, width)
        chosen = {arm: position for position, arm in enumerate(arms)}
        positions = chosen | {PAIR: self.primary, SELECTED[0]: self.primary, SELECTED[1]: self.secondary}

        def of(own: tuple) -> ImagePredictions:
            return ImagePredictions(
                part.index,
                logits[own].reshape(-1, width),
                self.temperatures[own].repeat(images)[:, None],
                self.magnification_weights[own].repeat(patients, axis=0),
                secondary,
                self.fold.target,
                self.intercepts[own].repeat(images, axis=0),
            )

        return {name: of((positions[name], replicates)) for name in names}


def held_out_again(
    fold: FoldLogits, refitted: Sequence[Logits], kept: np.ndarray, series: Sequence[ModelId]
) -> np.ndarray:
    """(replicates, series, held-out patients, width), each fitted on its row of the (replicates, patients) mask `kept`.

    `refitted` has, for each member, the (replicates, images outside its training set, width) logits of some arms.
    """
    validated, held_out = _parts(fold, _member_logits(fold, refitted, kept), len(kept))
    target, labels, kept = fold.target, fold.labels[fold.validated], kept[:, fold.validated]
    calibrations, rules = _calibrate(fold, validated, labels, kept), {rule.name: rule for rule in fold.rules}
    fitted_on = {name for name, method in series if rules[method].refit or fold.arm_set.combines(name)}
    seen, new = calibrations.evidence(fitted_on, validated), calibrations.evidence({n for n, _ in series}, held_out)

    def beside_columns(arm: str, p: np.ndarray, part: Stacked) -> np.ndarray:
        return np.hstack([target.logits(p), part.index.mean(part.flat(columns_key(arm)))])

    scores = []
    for name, method in series:
        rule = rules[method]
        fitted = rule.refit(seen[name], labels, kept) if rule.refit else {}
        p = rule.apply(new[name], fitted).clip(0, 1)
        if fold.arm_set.combines(name):
            both = beside_columns(name, rule.apply(seen[name], fitted).clip(0, 1), validated)
            p = apply_logistic(beside_columns(name, p, held_out), fit_logistics(both, labels, kept, target), target)
        scores.append(p.reshape(len(kept), len(fold.roles), -1, target.width).mean(axis=1))
    return np.stack(scores, axis=1)


def _member_logits(fold: FoldLogits, refitted: Sequence[Logits], kept: np.ndarray) -> list[Logits]:
    """As `refitted`, for every arm: the columns are fitted again, and the other arms stay as they are."""
    models = [fold.column_models_of(stays) for stays in kept] if fold.columns else []
    members = []
    for member, train in enumerate(fold.roles == "train"):
        rows = ~train[fold.index.patient]
        stored = {arm: logits[rows] for arm, logits in fold.logits[member].items() if arm not in refitted[member]}
        own = {arm: np.broadcast_to(logits, (len(kept), *logits.shape)) for arm, logits in stored.items()}
        if columns := [column_logits(each, member, fold.columns, fold.arm_set, fold.index) for each in models]:
            own |= {key: np.array([each[key][rows] for each in columns]) for key in columns[0]}
        members.append(own | refitted[member])
    return members


def _parts(fold: FoldLogits, members: Sequence[Logits], replicates: int) -> tuple[Stacked, Stacked]:
    """The validated patients with their out-of-fold logits, and the held-out ones once for each member."""
    roles = [own[fold.index.patient] for own in (fold.roles == "validation") + 2 * (fold.roles == "test")]
    outside = [~train[fold.index.patient] for train in fold.roles == "train"]

    def stacked(role: int, order: np.ndarray | slice) -> Logits:
        picks = [own[rows] == role for own, rows in zip(roles, outside, strict=True)]
        return {
            key: np.hstack([own[key][:, pick] for own, pick in zip(members, picks, strict=True)], dtype=float)[:, order]
            for key in members[0]
        }

    by_image = np.argsort(np.concatenate([np.flatnonzero(own == 1) for own in roles]))
    validated, held_out = (fold.part(mask, {})[0] for mask in (fold.validated, fold.held_out))
    return (
        Stacked(_copies(validated, replicates), stacked(1, by_image)),
        Stacked(_copies(held_out, replicates * len(members)), stacked(2, slice(None))),
    )


def _copies(index: PatientIndex, count: int) -> PatientIndex:
    patient = (index.patient + index.patients * np.arange(count)[:, None]).ravel()
    return replace(
        index, patient=patient, magnification=np.tile(index.magnification, count), patients=count * index.patients
    )


def _calibrate(fold: FoldLogits, part: Stacked, labels: np.ndarray, kept: np.ndarray) -> Calibrations:
    target, arms, arm_set = fold.target, list(fold.arm_set.arms), fold.arm_set
    patient = part.index.patient[: len(part.index.patient) // len(kept)]
    temperatures, intercepts = np.ones((len(arms), len(kept))), np.zeros((len(arms), len(kept), target.width))
    weights, merits = [], {}
    for position, arm in enumerate(arms):
        logits = part.logits[arm]
        if arm not in arm_set.without_images and fold.affine:
            for replicate, once in enumerate((kept / np.bincount(patient))[:, patient]):
                place = position, replicate
                temperatures[place], intercepts[place] = fit_affine(logits[replicate], labels[patient], once, target)
        elif arm not in arm_set.without_images:
            temperatures[position] = fit_temperatures(logits, labels[patient], kept[:, patient], target)
        calibrated = logits / temperatures[position, :, None, None] + intercepts[position, :, None]
        p = target.probabilities(calibrated).reshape(-1, target.width)
        means = part.index.mean_by_magnification(p).reshape(*kept.shape, -1, target.width)
        weights.append(fit_weights_of_magnifications(means, target.encode(labels), kept))
        if arm_set.selects:
            means = part.index.mean(p).reshape(*kept.shape, -1)
            merits[position] = [merit(own[rows], labels[rows], target) for own, rows in zip(means, kept, strict=True)]

    def ranked(replicate: int) -> list[int]:
        candidates = list(map(arms.index, arm_set.candidates))
        return sorted(candidates, key=lambda arm: merits[arm][replicate], reverse=True) if merits else candidates

    best = np.array([ranked(replicate)[:2] for replicate in range(len(kept))])
    return Calibrations(fold, temperatures, intercepts, np.array(weights), best[:, 0], best[:, -1])
