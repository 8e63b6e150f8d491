"""The fits and folds of a run, each named by its content."""

from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.aggregation import AGGREGATION_VERSION
from cvrunner.cohort.table import data_fingerprint, patients_of
from cvrunner.config import Config
from cvrunner.fingerprint import fingerprint
from cvrunner.splits import fold_roles
from cvrunner.training.recipe import TRAINING_VERSION, Backbone, Examples, Recipe


@dataclass(frozen=True)
class PlannedFit:
    key: str
    title: str
    backbone: str
    train: np.ndarray  # masks over patients
    stop: np.ndarray
    scored: np.ndarray
    keep_weights: bool
    search: str | None = None  # the key of the search whose winner it trains with


@dataclass(frozen=True)
class PlannedSearch:
    key: str
    trial: PlannedFit  # what each trial trains on, and is scored on


@dataclass(frozen=True)
class PlannedFold:
    name: str
    repeat: int
    fold: int
    roles: np.ndarray  # (members, patients)
    fits: list[dict[str, str]]  # for each member, backbone to the key of its fit
    searches: dict[str, str]  # backbone to key; empty without a search


def recipe_of(config: Config) -> Recipe:
    values: dict[str, Any] = {field.name: getattr(config, field.name) for field in fields(Recipe)}
    values |= config.augmentation(config.augmentation_strength)
    return Recipe(**values)


def _spelt_alike(recipe: Recipe) -> dict[str, object]:
    """15 and 15.0 must give one name."""
    values = asdict(recipe).items()
    return {key: int(value) if isinstance(value, float) and value.is_integer() else value for key, value in values}


def member_patients(roles: np.ndarray, config: Config) -> tuple[np.ndarray, np.ndarray]:
    """Who a member trains and stops on. Without early stopping, two folds can share a member."""
    return roles == "train", (roles == "validation") & config.stops_early


def fits_per_backbone(splits: pd.DataFrame, config: Config) -> int:
    members = [member for roles in fold_roles(splits).values() for member in roles]
    if config.search:
        return len(members)
    return len({np.concatenate(member_patients(member, config)).tobytes() for member in members})


class Plan:
    def __init__(
        self, config: Config, images: pd.DataFrame, splits: pd.DataFrame, backbones: dict[str, Backbone], precision: str
    ) -> None:
        self.config, self.images, self.backbones, self.precision = config, images, backbones, precision
        self.patients = patients_of(images)
        self.patient_of_image = pd.Index(self.patients["patient"]).get_indexer(images["patient"])
        self._labels = images["label"].to_numpy()
        # By content, so that renaming or moving files changes no result.
        by_content = images.sort_values(["patient", "pixel_hash"])
        self._content_order = by_content.index.to_numpy()
        pixels = by_content.groupby(["patient", "label"])["pixel_hash"].agg(list)
        self._contents = np.array([fingerprint(str(who), int(label), own) for (who, label), own in pixels.items()])

        self.fits: dict[str, PlannedFit] = {}
        self.searches: dict[str, PlannedSearch] = {}
        self.folds: list[PlannedFold] = []
        self.data = data_fingerprint(images)
        self._one_member = splits["inner"].nunique() == 1
        for (repeat, fold), roles in fold_roles(splits).items():
            searches = {name: self._add_search(name, roles[0], repeat, fold) for name in backbones if config.search}
            keys = [
                {name: self._add_fit(name, member, repeat, f"{fold}.{inner}", searches.get(name)) for name in backbones}
                for inner, member in enumerate(roles)
            ]
            settings = AGGREGATION_VERSION, list(backbones), config.methods, config.select, config.seed
            name = f"r{repeat}-f{fold}-{fingerprint(settings, self.data, roles.tolist(), keys)}"
            self.folds.append(PlannedFold(name, repeat, fold, roles, keys, searches))

    def _key(self, name: str, train: np.ndarray, judges: np.ndarray, *search: object) -> str:
        config = self.config
        recipe = config.probe_c if config.frozen else (_spelt_alike(recipe_of(config)), config.seed)
        patients = self._contents[train].tolist(), self._contents[judges].tolist()
        return fingerprint(self.network(name), recipe, *patients, *search)

    def _add_search(self, name: str, roles: np.ndarray, repeat: int, fold: int) -> str:
        """On the fold's first member, which never meets the fold's held-out patients."""
        config, judges = self.config, roles == "validation"
        assert config.search
        train, stop = member_patients(roles, config)
        # A searched strength scales the augmentation as it is set.
        block = config.search.model_dump(exclude_none=True), config.seed, config.augmentation(1.0)
        key = self._key(name, train, judges, block)
        title = f"search of {name} repeat {repeat} fold {fold}"
        self.searches.setdefault(key, PlannedSearch(key, PlannedFit(key, title, name, train, stop, judges, False)))
        return key

    def _add_fit(self, name: str, roles: np.ndarray, repeat: int, member: str, search: str | None) -> str:
        config = self.config
        train, stop = member_patients(roles, config)
        key = self._key(name, train, stop, *filter(None, [search]))
        keep = config.keep_weights == "all" or (config.keep_weights == "first_repeat" and repeat == 0)
        # Only a fixed split's attention networks read in-sample logits.
        scored = ~train | self._one_member
        title = f"{name} repeat {repeat} member {member}"
        self.fits.setdefault(key, PlannedFit(key, title, name, train, stop, scored, keep, search))
        return key

    def network(self, name: str) -> str:
        """A fingerprint of all that decides what a backbone computes before it is trained."""
        backbone = self.backbones[name]
        built = backbone.architecture.split(".")[0], backbone.arguments, backbone.digest
        return fingerprint(TRAINING_VERSION, self.precision, built, backbone.image_size, backbone.mean, backbone.std)

    def examples(self, patients: np.ndarray) -> Examples:
        rows = self._content_order[patients[self.patient_of_image[self._content_order]]]
        return Examples.of(rows, self.patient_of_image, self._labels)

    def rows(self, patients: np.ndarray) -> np.ndarray:
        return np.flatnonzero(patients[self.patient_of_image])

    def image_count(self, patients: np.ndarray) -> int:
        return len(self.rows(patients))
