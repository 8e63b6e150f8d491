"""The fits and folds of a run, each named by its content."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.aggregation import AGGREGATION_VERSION
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.cohort.cohort import bag_hash_column, bag_size_column, data_fingerprint
from cvrunner.config.config import Config
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.model_ids import Design
from cvrunner.core.natural_order import natural_value, naturally_sorted
from cvrunner.core.units import units_of
from cvrunner.models.backbone import Backbone
from cvrunner.models.fit import Examples
from cvrunner.plan.arms import Arm
from cvrunner.plan.study import Study
from cvrunner.splits.members import fold_roles
from cvrunner.splits.shares import with_share


@dataclass(frozen=True)
class PlannedFit:
    key: str
    title: str
    arm: Arm
    train: np.ndarray  # masks over units
    stop: np.ndarray
    scored: np.ndarray
    keep_weights: bool
    search: str | None = None  # the key of the search whose winner it trains with

    @property
    def seed(self) -> int:
        return int(self.key[:8], 16)


@dataclass(frozen=True)
class PlannedSearch:
    key: str
    trial: PlannedFit  # what each trial trains on, and is scored on


@dataclass(frozen=True)
class PlannedFold:
    name: str
    repeat: int
    fold: int
    roles: np.ndarray  # (members, units)
    fits: list[dict[str, str]]  # for each member, each arm's name to the key of its fit
    searches: dict[str, str]  # the same for the arms that search
    training_groups: int
    share: float = 1  # of the fold's training groups
    site: str | None = None  # that it holds out, under `leave_one_out`

    @property
    def title(self) -> str:
        return f"aggregators of repeat {self.repeat} fold {self.fold}{_at(self.share)}"

    @property
    def fit_keys(self) -> frozenset[str]:
        return frozenset(key for member in self.fits for key in member.values())


@dataclass(frozen=True)
class Contents:
    """A cohort in the order of its content, so that renaming or moving files changes no result."""

    rows: np.ndarray
    units: pd.Series  # the fingerprint of each


def _hash_column(arm: Arm) -> str:
    return bag_hash_column(arm.name) if arm.has_bags else "pixel_hash"


def _at(share: float) -> str:
    return "" if share == 1 else f" at a share of {share:g}"


def curve_shares(config: Config) -> list[float]:
    """Apart from the whole, which the study's own folds give."""
    return sorted(set(config.learning_curve) - {1})


def member_patients(roles: np.ndarray, arm: Arm) -> tuple[np.ndarray, np.ndarray]:
    """Who a member trains and stops on. Without early stopping, two folds can share a member."""
    return roles == "train", (roles == "validation") & arm.stops_early


def count_fits(splits: pd.DataFrame, arms: Sequence[Arm]) -> int:
    """Needs neither pixels nor weights."""
    members = [member for roles in fold_roles(splits).values() for member in roles]

    def of(arm: Arm) -> int:
        distinct = {np.concatenate(member_patients(member, arm)).tobytes() for member in members}
        return len(members if arm.search else distinct)

    return sum(map(of, arms))


def as_split(config: Config, design: Design, splits: pd.DataFrame) -> Config:
    """With the numbers of folds that there really are, which a user's own file or sites decide."""
    counts = splits[["repeat", "fold", "inner"]].nunique().tolist()
    found = dict(zip(("repeats", "folds", "inner_folds"), counts, strict=True))
    return config.model_copy(update=found) if design == "cv" and (config.splits or config.leave_one_out) else config


class Plan:
    def __init__(
        self, study: Study, images: pd.DataFrame, splits: pd.DataFrame, backbones: dict[str, Backbone], precision: str
    ) -> None:
        """`images` is the audited cohort's, with pixel_hash. `backbones` has each arm's, by its name."""
        self.study, self.arms, self.target = study, study.arms, study.cohort.target
        self.config = as_split(study.config, study.design, splits)
        self.images, self.splits, self.backbones, self.precision = images, splits, backbones, precision
        self.units, self.magnifications = units_of(images), naturally_sorted(images["magnification"])
        self.patient_index = PatientIndex.of(images, self.magnifications)
        self.data = data_fingerprint(images)
        self._labels = images["label"].to_numpy()
        contents = {name: self._contents_by(name) for name in set(map(_hash_column, self.arms))}
        self._contents = {arm.name: contents[_hash_column(arm)] for arm in self.arms}

        self.fits: dict[str, PlannedFit] = {}
        self.searches: dict[str, PlannedSearch] = {}
        roles = fold_roles(splits)
        self.folds = [self._add_fold(*place, own) for place, own in roles.items()]
        self.curve_folds = [
            self._add_fold(repeat, fold, with_share(own, self.units, share, [self.config.seed, repeat]), share)
            for share in curve_shares(self.config)
            for (repeat, fold), own in roles.items()
        ]

    def _contents_by(self, hashes: str) -> Contents:
        by_content = self.images.sort_values(["patient", hashes])
        order = by_content.index.to_numpy()
        of_units = by_content[hashes].groupby(self.patient_index.patient[order]).agg(list)
        each_unit = zip(self.units["patient"], self.units["label"].tolist(), of_units, strict=True)
        units = self.units.assign(content=[fingerprint(*unit) for unit in each_unit])
        return Contents(order, units.sort_values(["patient", "content"])["content"])

    def hashes(self, arm: Arm) -> pd.Series:
        """Of each row, as the arm sees it. Its fits are named by these alone, so no other arm can rename them."""
        return self.images[_hash_column(arm)]

    def bag_sizes(self, arm: Arm) -> pd.Series:
        return self.images[bag_size_column(arm.name)]

    @property
    def all_folds(self) -> list[PlannedFold]:
        """Each once: in a small cohort, two shares may keep the same groups."""
        return list({fold.name: fold for fold in [*self.curve_folds, *self.folds]}.values())

    def precision_of(self, arm: Arm) -> str:
        return arm.settings.precision_under(self.precision)

    def _add_fold(self, repeat: int, fold: int, roles: np.ndarray, share: float = 1) -> PlannedFold:
        place = f"repeat {repeat} fold {fold}{_at(share)}"
        searches = {arm.name: self._add_search(arm, roles[0], place) for arm in self.arms if arm.search}
        wanted = self.config.keep_weights
        keep = share == 1 and (wanted == "all" or (wanted == "first_repeat" and repeat == 0))
        keys = [
            {
                arm.name: self._add_fit(
                    arm, member, keep, f"repeat {repeat} member {fold}.{inner}{_at(share)}", searches.get(arm.name)
                )
                for arm in self.arms
            }
            for inner, member in enumerate(roles)
        ]
        name = f"r{repeat}-f{fold}-{fingerprint(self._aggregation, self.data, roles.tolist(), keys)}"
        groups = self.units["group"][(roles == "train").any(axis=0)].nunique()
        site = self.splits["site"].to_numpy()[(roles[0] == "test").argmax()] if self.config.leave_one_out else None
        return PlannedFold(name, repeat, fold, roles, keys, searches, groups, share, site)

    @cached_property
    def _aggregation(self) -> list[object]:
        """All that decides a fold's result, apart from its patients and its fits."""
        # A version of 1 stays out, as in the names of stored folds.
        rules = [
            rule.name if rule.traits.version == 1 else (rule.name, rule.traits.version) for rule in self.study.rules
        ]
        settings = [AGGREGATION_VERSION, self.study.arm_set.arms, rules, self.config.select, self.config.seed]
        if len(set(map(natural_value, self.magnifications))) < len(self.magnifications):
            settings.append(self.magnifications)  # a stored fold may hold S1 and S01 in the other order
        if "unit" in self.units:
            settings.append(self.units["unit"].tolist())  # its table names them
        config = self.config
        if_any = {
            "columns": {name: table.to_json(double_precision=15) for name, table in self.study.columns.items()},
            "classes": self._classes(),
            "affine": config.calibration == "affine",
            "operating_point": config.operating_point and config.operating_point.criterion,
            "top_k": "top_k" in config.methods and config.top_k,
        }
        return settings + [each for each in if_any.items() if each[1]]

    def _classes(self) -> list[object]:
        """Several name the columns of what is stored. Two stay out, as in the keys of stored runs."""
        return [] if self.target.is_binary else [self.target.classes]

    def _key(self, arm: Arm, train: np.ndarray, judges: np.ndarray, *search: object) -> str:
        network = self.backbones[arm.name].key(self.precision_of(arm))
        units = self._contents[arm.name].units
        patients = (units[mask[units.index]].tolist() for mask in (train, judges))
        return fingerprint(
            network, arm.learner.identity(arm.recipe, self.config.seed), *patients, *search, *self._classes()
        )

    def _add_search(self, arm: Arm, roles: np.ndarray, place: str) -> str:
        """On the fold's first member, which never meets the fold's held-out patients."""
        assert arm.search
        (train, stop), judges = member_patients(roles, arm), roles == "validation"
        # A searched strength scales the augmentation as it is set.
        block = arm.search.model_dump(exclude_none=True), self.config.seed, arm.settings.augmentation(1.0)
        key = self._key(arm, train, judges, block)
        title = f"search of {arm.name} {place}"
        self.searches.setdefault(key, PlannedSearch(key, PlannedFit(key, title, arm, train, stop, judges, False)))
        return key

    def _add_fit(self, arm: Arm, roles: np.ndarray, keep: bool, place: str, search: str | None) -> str:
        train, stop = member_patients(roles, arm)
        key = self._key(arm, train, stop, *filter(None, [search]))
        # Only a fixed split's attention networks read in-sample logits.
        scored = ~train | (self.study.design == "fixed-split")
        title = f"{arm.name} {place}"
        self.fits.setdefault(key, PlannedFit(key, title, arm, train, stop, scored, keep, search))
        return key

    def examples(self, arm: Arm, patients: np.ndarray) -> Examples:
        rows = self._contents[arm.name].rows
        return Examples.of(rows[patients[self.patient_index.patient[rows]]], self.patient_index.patient, self._labels)

    def rows(self, patients: np.ndarray) -> np.ndarray:
        return np.flatnonzero(patients[self.patient_index.patient])

    def image_count(self, patients: np.ndarray) -> int:
        return len(self.rows(patients))
