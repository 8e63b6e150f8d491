"""The fits and folds of a run, each named by its content."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.aggregation import AGGREGATION_VERSION
from cvrunner.aggregation.column_model import MANY_COLUMNS, USUAL_PENALTY
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.cohort.cohort import data_fingerprint
from cvrunner.config.config import Config
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.model_ids import Design
from cvrunner.core.phrases import naturally_sorted
from cvrunner.core.units import units_of
from cvrunner.models.fit import LabelledRows
from cvrunner.plan.arms import Arm
from cvrunner.plan.keys import FitSpec, FoldSpec, Keys
from cvrunner.plan.study import Study
from cvrunner.splits.members import fold_roles, subsample_training_groups
from cvrunner.targets.penalty import Penalty


@dataclass(frozen=True)
class PlannedFit:
    """A search is planned as one too: each of its trials trains on `train`, and is judged on `scored`."""

    key: str
    title: str
    arm: Arm
    seed: int
    train: np.ndarray  # masks over units
    validation: np.ndarray
    scored: np.ndarray
    keep_weights: bool = False
    search: str | None = None  # the key of the search whose winner it trains with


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


def _at(share: float) -> str:
    return "" if share == 1 else f" at a share of {share:g}"


def _columns_key(table: pd.DataFrame, penalty: Penalty) -> str:
    """The usual penalty stays out, so that it renames no stored fold."""
    text = table.to_json(double_precision=15)
    return text if penalty == USUAL_PENALTY and table.shape[1] <= MANY_COLUMNS else fingerprint(text, penalty)


def curve_shares(config: Config) -> list[float]:
    """Returns the shares of a learning curve, but for the whole, which the study's own folds give."""
    return sorted(set(config.learning_curve) - {1})


def member_patients(roles: np.ndarray, arm: Arm) -> tuple[np.ndarray, np.ndarray]:
    """Returns who a member trains and validates on. Without early stopping, two folds can share a member."""
    return roles == "train", (roles == "validation") & arm.stops_early


def count_fits(splits: pd.DataFrame, arms: Sequence[Arm]) -> int:
    """Counts the fits of these arms, which needs neither their inputs nor their weights."""
    members = [member for roles in fold_roles(splits).values() for member in roles]

    def of(arm: Arm) -> int:
        distinct = {np.concatenate(member_patients(member, arm)).tobytes() for member in members}
        return len(members if arm.search else distinct)

    return sum(map(of, arms))


def as_split(config: Config, design: Design, splits: pd.DataFrame) -> Config:
    """Returns the config with the numbers of folds that there really are, which a user's file or sites may decide."""
    counts = splits[["repeat", "fold", "inner"]].nunique().tolist()
    found = dict(zip(("repeats", "folds", "inner_folds"), counts, strict=True))
    return config.model_copy(update=found) if design == "cv" and (config.splits or config.leave_one_out) else config


class Plan:
    def __init__(
        self,
        study: Study,
        images: pd.DataFrame,
        splits: pd.DataFrame,
        keys: Keys,
        precision: str,
        input_rows: np.ndarray | None = None,
        joint_keys: Sequence[str] = (),
    ) -> None:
        """`images` is the audited cohort's table, and the arms' inputs have been fetched and indexed.

        In a benchmark the inputs hold the rows of all targets, and `input_rows` says which of them are these images.
        A joint fit of each repeat depends on that repeat's `joint_keys` too.
        """
        self.input_rows, self._joint_keys = np.arange(len(images)) if input_rows is None else input_rows, joint_keys
        self.study, self.arms, self.target = study, study.arms, study.cohort.target
        self.config = as_split(study.config, study.design, splits)
        self.images, self.splits, self.keys, self.precision = images, splits, keys, precision
        self.units, self.magnifications = units_of(images), naturally_sorted(images["magnification"])
        self.patient_index = PatientIndex.of(images, self.magnifications)
        self.data = data_fingerprint(images)
        self._unit_fingerprints = {arm.name: self._fingerprint_units(arm) for arm in self.arms}
        self._row_order = {arm.name: self._order_rows(arm) for arm in self.arms}
        self._sizes: dict[str, tuple[int, int]] = {}

        self.fits: dict[str, PlannedFit] = {}
        self.searches: dict[str, PlannedFit] = {}
        roles = fold_roles(splits)
        self.folds = [self._add_fold(*place, own) for place, own in roles.items()]
        self.curve_folds = [
            self._add_fold(
                repeat,
                fold,
                subsample_training_groups(own, self.units, self.target, share, [self.config.seed, repeat]),
                share,
            )
            for share in curve_shares(self.config)
            for (repeat, fold), own in roles.items()
        ]

    @property
    def all_folds(self) -> list[PlannedFold]:
        """Each fold is here once, though in a small cohort two shares may keep the same groups."""
        return list({fold.name: fold for fold in [*self.curve_folds, *self.folds]}.values())

    def forget_splits(self) -> None:
        """Frees the table of splits once it is stored, since a benchmark holds hundreds of plans."""
        self.splits = self.splits[:0].copy()

    def hashes(self, arm: Arm) -> pd.Series:
        """Returns the hash of each row as the arm sees it. These alone name its fits, so no other arm renames them."""
        return arm.input.content_hashes(self.images, self.input_rows)

    def precision_of(self, arm: Arm) -> str:
        return arm.settings.precision_under(self.precision)

    def size_of(self, arm: Arm) -> tuple[int, int]:
        """Returns roughly the parameters of the arm's model, and the operations of one row's forward pass."""
        if arm.name not in self._sizes:
            self._sizes[arm.name] = arm.learner.size(arm.input.spec, self.target.width, arm.model_settings)
        return self._sizes[arm.name]

    def labelled_rows(self, arm: Arm, units: np.ndarray) -> LabelledRows:
        """Returns the rows of a mask of units, in the order in which the arm trains on them."""
        rows, unit = self._row_order[arm.name], self.patient_index.patient
        labels = self.images["label"].to_numpy()
        return LabelledRows.of(rows[units[unit[rows]]], unit, labels, self.target, self._patient_of_row)

    @cached_property
    def _patient_of_row(self) -> np.ndarray:
        return pd.factorize(self.units["patient"])[0][self.patient_index.patient]

    def rows(self, units: np.ndarray) -> np.ndarray:
        return np.flatnonzero(units[self.patient_index.patient])

    def row_count(self, units: np.ndarray) -> int:
        return len(self.rows(units))

    def _order_rows(self, arm: Arm) -> np.ndarray:
        """Orders the rows by their content, so that renaming or moving files changes no result."""
        table = self.images[["patient"]].assign(content=self.keys.sort_key(arm.input, self.images, self.input_rows))
        rows = table.sort_values(["patient", "content"]).index.to_numpy()
        # Where a unit's rows are merged, each of them shows all of it, and one is enough to train on.
        return rows[~pd.Index(self.patient_index.patient[rows]).duplicated()] if arm.input.merges_rows else rows

    def _fingerprint_units(self, arm: Arm) -> tuple[np.ndarray, np.ndarray]:
        """Returns the units in the order of their patients and fingerprints, and those fingerprints."""
        hashes: list[list[str]] = [[] for _ in self.units.index]
        for unit, row in zip(self.patient_index.patient.tolist(), self.hashes(arm).tolist(), strict=True):
            hashes[unit].append(row)
        each_unit = zip(self.units["patient"].tolist(), self.units["label"].tolist(), map(sorted, hashes), strict=True)
        units = self.units.assign(content=[fingerprint(*unit) for unit in each_unit]).sort_values(
            ["patient", "content"]
        )
        return units.index.to_numpy(), units["content"].to_numpy(object)

    def _add_fold(self, repeat: int, fold: int, roles: np.ndarray, share: float = 1) -> PlannedFold:
        place = f"repeat {repeat} fold {fold}{_at(share)}"
        searches = {arm.name: self._add_search(arm, roles[0], place) for arm in self.arms if arm.search}
        wanted = self.config.keep_weights
        keep = share == 1 and (wanted == "all" or (wanted == "first_repeat" and repeat == 0))
        fits = []
        for inner, member in enumerate(roles):
            place = f"repeat {repeat} member {fold}.{inner}{_at(share)}"
            fits.append(
                {arm.name: self._add_fit(arm, member, repeat, keep, place, searches.get(arm.name)) for arm in self.arms}
            )
        key = self.keys.fold(FoldSpec(roles=roles.tolist(), fits=fits, **self._shared_by_folds))
        groups = self.units["group"][(roles == "train").any(axis=0)].nunique()
        site = self.splits["site"].to_numpy()[(roles[0] == "test").argmax()] if self.config.leave_one_out else None
        return PlannedFold(f"r{repeat}-f{fold}-{key}", repeat, fold, roles, fits, searches, groups, share, site)

    @cached_property
    def _shared_by_folds(self) -> dict[str, Any]:
        study, config = self.study, self.config
        return {
            "version": AGGREGATION_VERSION,
            "data": self.data,
            "magnifications": self.magnifications,
            "units": self.units["unit"].tolist() if "unit" in self.units else [],
            "target": self.target.scored_as,
            "classes": self.target.classes,
            "arms": study.arm_set.arms,
            "columns": {name: _columns_key(table, study.penalties[name]) for name, table in study.columns.items()},
            "rules": [(rule.name, rule.traits.version) for rule in study.rules],
            "top_k": config.top_k if "top_k" in config.methods else None,
            "select": config.select,
            "calibration": config.calibration,
            "operating_point": study.threshold_criterion,
            "seed": config.seed,
        }

    def _key_and_seed(self, arm: Arm, train: np.ndarray, validation: np.ndarray, search: Any) -> tuple[str, int]:
        order, units = self._unit_fingerprints[arm.name]
        spec = FitSpec(
            input=arm.input.key(self.precision_of(arm)),
            learner=arm.learner.name,
            version=arm.learner.code or arm.learner.version,
            recipe=arm.recipe.for_key(arm.uses),
            model_settings=arm.model_settings.model_dump(mode="json", exclude_defaults=True),
            seed=self.config.seed,
            target=self.target.trained_as,
            logit_columns=self.target.column_names("logit"),
            train=units[train[order]].tolist(),
            validation=units[validation[order]].tolist(),
            search=search,
        )
        key = self.keys.fit(spec)
        return key, self.keys.seed(key, self.config.seed, self.units["patient"][train].tolist())

    def _add_search(self, arm: Arm, roles: np.ndarray, place: str) -> str:
        """Plans it on the fold's first member, which never meets the fold's held-out patients."""
        assert arm.search
        (train, validation), scored = member_patients(roles, arm), roles == "validation"
        # A searched strength scales the augmentation as it is set.
        settings = arm.search.model_dump(exclude_none=True), self.config.seed, arm.settings.augmentation(1.0)
        key, seed = self._key_and_seed(arm, train, scored, settings)
        title = f"search of {arm.name} {place}"
        self.searches.setdefault(key, PlannedFit(key, title, arm, seed, train, validation, scored))
        return key

    def _add_fit(self, arm: Arm, roles: np.ndarray, repeat: int, keep: bool, place: str, search: str | None) -> str:
        train, validation = member_patients(roles, arm)
        key, seed = self._key_and_seed(arm, train, validation, self._joint_keys[repeat] if arm.is_joint else search)
        # Only a fixed split's attention networks read in-sample logits.
        scored = ~train | (self.study.design == "fixed-split")
        title = f"{arm.name} {place}"
        self.fits.setdefault(key, PlannedFit(key, title, arm, seed, train, validation, scored, keep, search))
        return key
