"""A model that can score new patients: the members of a run's folds together, or an exported model."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.config.operating_point import OperatingPoint
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import ModelId
from cvrunner.core.store import Store
from cvrunner.evaluation.predictions import model_ids_in
from cvrunner.models.fit import FittedModel
from cvrunner.runs.benchmark import BenchmarkFolder
from cvrunner.runs.development import Summarised
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.legacy.upgrade import has_sites_as_groups
from cvrunner.runs.record import RunRecord
from cvrunner.runs.stored import read_run


@dataclass(frozen=True)
class FittedFold:
    repeat: int
    predictor: FoldPredictor
    fits: list[dict[str, str]]  # for each member, each arm's name to the key of its fit


class LockedPoint(Summarised):
    """This is an operating point beyond the one that decides, with each model's threshold."""

    point: OperatingPoint
    thresholds: list[tuple[ModelId, float]]


def locked_points(points: Sequence[OperatingPoint], thresholds: pd.DataFrame) -> list[LockedPoint]:
    """Returns the points at the mean of the folds' thresholds, from a table that `further_thresholds` gave."""
    means = thresholds.groupby(["point", "backbone", "method"])["threshold"].mean()
    return [
        LockedPoint(point=point, thresholds=list(means[position].items()))
        for position, point in enumerate(points)
        if position in means.index
    ]


class TrainedModel(ABC):
    path: Path
    record: RunRecord
    models: list[ModelId]
    magnifications: list[str]
    further_points: list[LockedPoint]
    is_exported: bool  # if so, it is one final fold, and the folders in its settings are only names

    @abstractmethod
    def folds(self, models: Sequence[ModelId]) -> list[FittedFold]:
        """Returns the folds that score new patients, with only what these models need."""

    @abstractmethod
    def fitted(self, key: str, settings: Any, precision: str) -> FittedModel:
        """Returns one member of one arm."""

    @abstractmethod
    def backbones(self, scratch: Store) -> Path:
        """Returns the folder in which `provide_backbone` leaves weights."""

    @abstractmethod
    def provide_backbone(self, digest: str, scratch: Store) -> None:
        """Makes sure that a frozen backbone's weights are there."""

    def seen_ids(self, folds: Sequence[FittedFold], images: pd.DataFrame) -> dict[str, pd.Series]:
        """Returns which of these new rows trained or calibrated the folds, by each kind of id that can show it."""
        return {}

    @abstractmethod
    def seen_contents(self, folds: Sequence[FittedFold], column: str, hashes: Sequence[str]) -> list[bool]:
        """Returns which of these hashes, of a column of a run's images, are those of a row that took part."""

    @property
    def patient_ids(self) -> list[str]:
        return []

    @property
    def unchecked(self) -> str:
        """This sentence says which of its patients it would not recognise, if there are any."""
        return ""


class RunEnsemble(TrainedModel):
    """It averages the members of every repeat that kept its weights."""

    is_exported = False

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, RunFolder(path)
        self.run = read_run(self.folder)
        self.record, self.magnifications = self.run.record, self.run.magnifications
        self.models = model_ids_in(self.run.probabilities)
        self.further_points = locked_points(self.run.further_points, self.run.further_thresholds)

    def folds(self, models: Sequence[ModelId]) -> list[FittedFold]:
        record, arms, kept = self.record, arms_used(self.record, models), cache(self.folder.has_weights)
        fits = {fold.name: [only(member, arms) for member in fold.fits] for fold in record.folds}
        lacking = {
            fold.repeat for fold in record.folds for member in fits[fold.name] if not all(map(kept, member.values()))
        }
        if not (usable := [fold for fold in record.folds if fold.repeat not in lacking]):
            raise self._without_weights()
        predictors = (self.folder.predictor(fold.name, list(models), record.target) for fold in usable)
        return [
            FittedFold(fold.repeat, for_arms(predictor, arms), fits[fold.name])
            for fold, predictor in zip(usable, predictors, strict=True)
        ]

    def fitted(self, key: str, settings: Any, precision: str) -> FittedModel:
        return self.folder.fitted(key, settings, precision, self.record.target)

    def backbones(self, scratch: Store) -> Path:
        return self.folder.backbones.path()

    def provide_backbone(self, digest: str, scratch: Store) -> None:
        if not self.folder.has_backbone(digest):
            raise self._without_weights()

    def _without_weights(self) -> InputError:
        advice = "Repeat its command with `keep_weights: first_repeat`, or use `cvrunner export`."
        return InputError(f"{self.path} lacks the weights to predict with. {advice}")

    def seen_ids(self, folds: Sequence[FittedFold], images: pd.DataFrame) -> dict[str, pd.Series]:
        trained = self._trained(folds)
        groups = {part for group in trained["group"] for part in (group, *group.split("+"))}  # some were joined
        return {"id": images["patient"].isin(trained["patient"]), "their group": images["group"].isin(groups)}

    def seen_contents(self, folds: Sequence[FittedFold], column: str, hashes: Sequence[str]) -> list[bool]:
        return pd.Index(hashes).isin(self._trained(folds)[column]).tolist()

    def _trained(self, folds: Sequence[FittedFold]) -> pd.DataFrame:
        """Returns the rows that took part. A joint network also learnt from those that only other targets label."""
        is_joint = any(self.folder.outputs(key) for member in folds[0].fits for key in member.values())
        rows = []
        for images, splits in self._rows_of_targets if is_joint else [(self.run.images, self.run.splits)]:
            took_part = splits["repeat"].isin([fold.repeat for fold in folds]) & (splits["role"] != "test")
            rows.append(images[images["patient"].isin(splits.loc[took_part, "patient"])])
        return pd.concat(rows)

    @cached_property
    def _rows_of_targets(self) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
        """These are the images and splits of each planned target, since one whose other fits failed took part too."""
        benchmark = BenchmarkFolder(self.folder.shared.path)
        record = benchmark.require_benchmark()
        stored = ((each.images(), each.splits()) for each in map(benchmark.target, [*record.targets, *record.refused]))
        others = [(images, splits) for images, splits in stored if images is not None and splits is not None]
        return [(self.run.images, self.run.splits), *others]

    @property
    def patient_ids(self) -> list[str]:
        return self.run.images["patient"].tolist()

    @property
    def unchecked(self) -> str:
        lost = "This run did not keep its groups, so relatives of its patients cannot be recognised."
        return lost if has_sites_as_groups(self.record) else ""


def arms_used(record: RunRecord, models: Collection[ModelId]) -> list[str]:
    """Returns the arms that these models read, in the run's order."""
    arm_set, used = record.arm_set, set()
    for arm, method in models:
        is_alone = arm in record.arms and record.rules[method].uses == "each"
        used.update([arm] if is_alone else arm_set.candidates[: None if arm_set.selects else 2])
    return [arm for arm in record.arms if arm in used]


def for_arms(predictor: FoldPredictor, arms: Sequence[str]) -> FoldPredictor:
    """Returns a predictor that needs the logits of no other arm. The first stands in for a primary that it lacks."""
    (primary,), (secondary,) = predictor.primary, predictor.secondary
    primary = primary if primary in arms else arms[0]
    return replace(
        predictor,
        calibrators=only(predictor.calibrators, arms),
        magnification_weights=only(predictor.magnification_weights, arms),
        column_models=only(predictor.column_models, arms),
        primary=[primary],
        secondary=[secondary if secondary in arms else primary],
    )


def only(by_arm: dict[str, Any], arms: Collection[str]) -> dict[str, Any]:
    return {arm: value for arm, value in by_arm.items() if arm in arms}
