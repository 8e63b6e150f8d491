"""Reads a finished run back from its folder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.aggregation.column_model import ColumnModel
from cvrunner.cohort.cohort import data_fingerprint
from cvrunner.cohort.sheets import column_name
from cvrunner.config.operating_point import OperatingPoint
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import naturally_sorted, truncated_list
from cvrunner.core.units import unit_columns, units_of
from cvrunner.evaluation.predictions import patient_columns, with_decisions
from cvrunner.evaluation.refits import Refits
from cvrunner.plan.operating_points import distinct_points
from cvrunner.runs.additions import Additions, read_additions
from cvrunner.runs.folder import ERROR_NAME, RunFolder, example_name
from cvrunner.runs.legacy.upgrade import with_sites_not_called_unit
from cvrunner.runs.operating_points import further_thresholds
from cvrunner.runs.permutations import read_permutations
from cvrunner.runs.record import FoldRecord, RunRecord
from cvrunner.runs.refits import read_refits
from cvrunner.targets.interface import Target


@dataclass(frozen=True)
class StoredRun:
    """A stored run holds all that a report reads. The comment beside a table gives its columns."""

    record: RunRecord
    images: pd.DataFrame
    splits: pd.DataFrame
    probabilities: pd.DataFrame  # `patient_columns` and role
    image_predictions: pd.DataFrame  # repeat, fold, and the columns of a fold's images.parquet
    temperatures: pd.DataFrame  # repeat, fold, backbone, temperature, rank (primary, secondary or blank), any intercept
    magnification_weights: pd.DataFrame  # repeat, fold, backbone, magnification, weight
    fits: dict[str, dict[str, Any]]  # the fit.json of each fit that still has one
    examples: dict[tuple[int, str], bytes]  # JPEGs, by class and magnification
    trials: pd.DataFrame  # repeat, fold, backbone, trial, the searched settings, epochs, nll, state, winner, error
    # Each unit has a row, with its ids and, as text or null, each column of --patients, of an arm and of a subgroup.
    columns: pd.DataFrame | None = None
    # It has repeat, fold, backbone, method and the target's `threshold_columns`, if the folds chose any.
    thresholds: pd.DataFrame = field(default_factory=pd.DataFrame)
    # This has the held-out probabilities at each point of a learning curve, with share and training_groups.
    curve: pd.DataFrame = field(default_factory=pd.DataFrame)
    errors: dict[int, bytes] = field(default_factory=dict)  # JPEGs, by their row of `images`; the worst first
    refits: Refits | None = None
    column_models: dict[str, list[ColumnModel]] = field(default_factory=dict)  # of every member, by arm
    permutations: dict[str, np.ndarray] = field(default_factory=dict)  # each tested arm's scores, the true one first
    additions: Additions = field(default_factory=Additions)
    added_columns: pd.DataFrame | None = None  # in the form of `columns`
    # It has point, which is a position in `further_points`, and repeat, fold, backbone, method and threshold.
    further_thresholds: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def declared_further_points(self) -> list[OperatingPoint]:
        """These are the config's operating points, but for the one that decides."""
        config = self.record.config
        return distinct_points(config.operating_point, self.record.target)[bool(config.deciding_point) :]

    @property
    def further_points(self) -> list[OperatingPoint]:
        return [*self.declared_further_points, *self.additions.operating_points]

    @property
    def column_names(self) -> list[str]:
        """The run has these columns about its units: its own, any that were added, and any of sites or units."""
        tables = (table for table in (self.columns, self.added_columns) if table is not None)
        names = dict.fromkeys([*(name for table in tables for name in table), self.record.site_column, self._unit_name])
        return [name for name in names if name and name not in unit_columns(self.images)]

    @property
    def _unit_name(self) -> str | None:
        """The ids of the units are also a column about them where one column, such as the side, gave them."""
        names = [column_name(name) for name in self.record.config.unit]
        return names[0] if len(names) == 1 and names != ["image"] and "unit" in self.images else None

    def columns_named(self, names: list[str]) -> pd.DataFrame:
        """Returns each unit's ids, with these of the `column_names`."""
        ids = unit_columns(self.images)
        table = units_of(self.images)[ids]
        if self._unit_name in names:
            table[self._unit_name] = table["unit"]
        for source in (self.columns, self.added_columns, self.images):
            if source is not None and (found := [name for name in names if name in source and name not in table]):
                table = table.merge(source[[*ids, *found]].drop_duplicates(ids), "left", on=ids)
        return table

    @property
    def search_space(self) -> dict[str, tuple[str, list[float]]]:
        """These are the searched settings of all arms together, each with its distribution and its values."""
        return {name: values for arm in self.record.arms for name, values in self.search_space_of(arm).items()}

    def search_space_of(self, arm: str) -> dict[str, tuple[str, list[float]]]:
        search = self.record.settings_of(arm).search
        return search.space if search and arm in self.record.folds[0].searches else {}

    @property
    def magnifications(self) -> list[str]:
        return naturally_sorted(self.images["magnification"])

    @property
    def contrasted_magnifications(self) -> list[str]:
        """These are the magnifications to show apart. A single one is left out, as it would repeat the totals."""
        return self.magnifications if len(self.magnifications) > 1 else []

    def fits_of(self, arm: str) -> list[dict[str, Any]]:
        keys = dict.fromkeys(member.get(arm, "") for fold in self.record.folds for member in fold.fits)
        return [self.fits[key] for key in keys if key in self.fits]

    def patients(self, role: str) -> pd.DataFrame:
        """Returns the predictions for patients in this role, in the target's columns."""
        columns = patient_columns(self.record.target)
        return self.probabilities[self.probabilities["role"] == role].filter(columns).reset_index(drop=True)


def read_run(folder: RunFolder) -> StoredRun:
    """Returns a finished run, and refuses one that is unfinished or damaged."""
    record, images, splits = folder.require_record(), folder.images(), folder.splits()
    if images is None or splits is None or data_fingerprint(images) != record.data_fingerprint:
        raise InputError(f"{folder.path} has lost its images.parquet or splits.parquet. Repeat the run's command.")
    folder.fetch_results()
    record, images = with_sites_not_called_unit(record, images)
    folds = [(fold, folder.fold_facts(fold.name) or {}) for fold in record.folds]
    _require_complete(folder, [*folds, *((fold, folder.fold_facts(fold.name)) for fold in record.curve_folds)])
    magnifications, units = naturally_sorted(images["magnification"]), units_of(images)
    tables = {fold.name: folder.fold_tables(fold.name) for fold in record.folds}

    def stacked(rows: Callable[[FoldRecord, dict[str, Any]], Any]) -> pd.DataFrame:
        """Returns the rows of all folds as one table, which begins with each row's repeat and fold."""
        each = [pd.DataFrame(rows(fold, facts)).assign(repeat=fold.repeat, fold=fold.fold) for fold, facts in folds]
        table = pd.concat(each, ignore_index=True)
        return table[["repeat", "fold", *table.columns.drop(["repeat", "fold"])]]

    keys = dict.fromkeys(key for fold in record.folds for member in fold.fits for key in member.values())
    stored = StoredRun(
        record,
        images,
        splits,
        stacked(lambda fold, facts: _decided(tables[fold.name][0], facts, record.target)).merge(
            units, on=unit_columns(units), how="left"
        ),
        stacked(lambda fold, _: tables[fold.name][1]),
        stacked(lambda _, facts: _calibration(facts, record.target)),
        stacked(lambda _, facts: _magnification_weights(facts, magnifications)),
        {key: facts for key in keys if (facts := folder.fit_facts(key))},
        _example_thumbnails(folder, max(len(record.classes), 1), magnifications),
        stacked(
            lambda fold, _: [
                {"backbone": arm} | row for arm, key in fold.searches.items() for row in _trials(folder.search(key))
            ]
        ),
        folder.patient_columns(),
        stacked(lambda _, facts: _thresholds(facts, record.target)),
        _learning_curve(folder, record, units),
        _error_thumbnails(folder),
        read_refits(folder, record),
        {
            arm: [ColumnModel.load(member) for _, facts in folds for member in facts["columns"][arm]]
            for arm in record.arm_set.with_columns
        },
        read_permutations(folder, record),
        *read_additions(folder, record),
    )
    return replace(stored, further_thresholds=further_thresholds(folder, record, images, stored.further_points))


def _require_complete(folder: RunFolder, folds: list[tuple[FoldRecord, Any]]) -> None:
    unfinished = [fold for fold, facts in folds if not facts or not all(map(folder.search, fold.searches.values()))]
    if missing := dict.fromkeys(f"repeat {fold.repeat} fold {fold.fold}" for fold in unfinished):
        raise InputError(
            f"{folder.path} is not complete: {truncated_list(missing, 5)} unfinished or damaged. Repeat the "
            f"run's command."
        )


def _calibration(facts: dict[str, Any], target: Target) -> Iterator[dict[str, Any]]:
    ranks, intercepts = {facts["secondary"]: "secondary", facts["primary"]: "primary"}, facts.get("intercepts")
    for arm, temperature in facts["temperatures"].items():
        row = {"backbone": arm, "temperature": temperature, "rank": ranks.get(arm, "")}
        yield row | (
            target.columns("intercept", np.array(intercepts.get(arm, [0.0] * target.width))) if intercepts else {}
        )


def _thresholds(facts: dict[str, Any], target: Target) -> pd.DataFrame:
    rows = [(arm, method, *np.atleast_1d(values)) for arm, method, values in facts.get("thresholds", [])]
    return pd.DataFrame(rows, columns=["backbone", "method", *target.threshold_columns])


def _decided(patients: pd.DataFrame, facts: dict[str, Any], target: Target) -> pd.DataFrame:
    """Returns a fold's patients with the decisions of its own thresholds."""
    thresholds = _thresholds(facts, target)
    return with_decisions(patients.merge(thresholds, "left") if len(thresholds) else patients, target)


def _magnification_weights(facts: dict[str, Any], magnifications: list[str]) -> Iterator[dict[str, Any]]:
    for arm, weights in facts["magnification_weights"].items():
        for name, weight in zip(magnifications, weights, strict=True):
            yield {"backbone": arm, "magnification": name, "weight": weight}


def _learning_curve(folder: RunFolder, record: RunRecord, units: pd.DataFrame) -> pd.DataFrame:
    if not record.config.learning_curve:
        return pd.DataFrame()
    tables = [
        _decided(folder.fold_tables(fold.name)[0], folder.fold_facts(fold.name) or {}, record.target)
        .query("role == 'test'")
        .assign(**fold.model_dump(include={"repeat", "fold", "share", "training_groups"}))
        for fold in [*record.curve_folds, *record.folds]
    ]
    return pd.concat(tables, ignore_index=True).drop(columns="role").merge(units, on=unit_columns(units), how="left")


def _example_thumbnails(folder: RunFolder, classes: int, magnifications: list[str]) -> dict[tuple[int, str], bytes]:
    return {
        (label, name): picture
        for label in range(classes)
        for position, name in enumerate(magnifications)
        if (picture := folder.examples.read(example_name(label, position)))
    }


def _error_thumbnails(folder: RunFolder) -> dict[int, bytes]:
    found = filter(None, (ERROR_NAME.fullmatch(name) for name in folder.examples.names()))
    return {int(name[1]): picture for name in found if (picture := folder.examples.read(name[0]))}


def _trials(search: Any) -> Iterator[dict[str, Any]]:
    for number, trial in enumerate(search["trials"]):
        epochs, nll = trial["rungs"][-1] if trial["rungs"] else (0, float("nan"))
        outcome = {"state": trial["state"], "winner": number == search["winner"], "error": trial["error"]}
        yield {"trial": number, **trial["settings"], "epochs": epochs, "nll": nll, **outcome}
