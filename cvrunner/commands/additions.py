"""Checks what `cvrunner report` is asked to add to finished runs, and stores it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from cvrunner.cohort.further_columns import of_units, read_further_columns
from cvrunner.cohort.sheets import FileOptions, TextTable, column_name
from cvrunner.config.config import MAX_DESCRIBED, Config
from cvrunner.config.loading import checked_config
from cvrunner.config.operating_point import MAX_POINTS
from cvrunner.config.read_options import read_options_of
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean, quoted, truncated_list
from cvrunner.core.units import unit_columns, units_of
from cvrunner.report.clinical_results import FEW_COLUMNS
from cvrunner.runs.additions import ADDITION_FILES, Additions, save_additions, undeclared
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import RunRecord
from cvrunner.runs.stored import StoredRun, read_run

KEYS = ("subgroup", "patients", "patients_id_column", "sheet", "encoding", "primary_metric", "operating_point")


@dataclass(frozen=True)
class Request:
    """It holds what is to be added, under the config keys that would have declared it."""

    settings: Config
    table: pd.DataFrame | None = None  # from Python, in place of the file `patients`
    reset: bool = False  # whether earlier additions are dropped

    @classmethod
    def of(cls, reset: bool = False, **settings: Any) -> Self:
        if unknown := set(settings) - set(KEYS):
            raise InputError(f"report does not take {truncated_list(sorted(unknown))}; it takes {', '.join(KEYS)}.")
        given = {key: value for key, value in settings.items() if value is not None}
        table = given.pop("patients") if isinstance(given.get("patients"), pd.DataFrame) else None
        request = cls(checked_config(given), table, reset)
        if request.source is None and (idle := [key for key in KEYS[2:5] if key in given]):
            raise InputError(f"--{idle[0].replace('_', '-')} describes the table of --patients, and none was given.")
        return request

    def __bool__(self) -> bool:
        return self.reset or self.table is not None or bool(self.settings.model_fields_set)

    @property
    def source(self) -> Path | pd.DataFrame | None:
        return self.settings.patients if self.table is None else self.table

    @property
    def subgroups(self) -> list[str]:
        return list(dict.fromkeys(map(column_name, self.settings.subgroup)))

    def read_table(self, config: Config) -> TextTable | None:
        """Reads any table of patients. Unless its ids are named, they go by a name that the run's `config` knows."""
        if self.source is None:
            return None
        named = self.settings.patients_id_column
        ids = [named] if named else filter(None, [config.patient_column, config.patients_id_column, "patient"])
        options = FileOptions(self.settings.sheet, self.settings.encoding)
        reading = read_options_of(config)
        unit = [reading.wanted[key] for key in reading.unit_keys]
        return read_further_columns(self.source, list(map(column_name, ids)), self.subgroups, options, unit)


NOTHING = Request.of()


def add_to_runs(folders: Sequence[RunFolder], request: Request) -> None:
    """Stores nothing unless all is valid. Of a benchmark's targets, each takes the metric and points that suit it."""
    if not request:
        return
    records = [folder.require_record() for folder in folders]
    _require_a_suited_target(records, request.settings)
    for folder in folders:
        folder.store.require_free(ADDITION_FILES)
    of_each_unit = {tuple(record.config.unit): record.config for record in records}
    tables = {unit: request.read_table(config) for unit, config in of_each_unit.items()}
    runs = (_read(folder, request) for folder in folders)
    checked = [_RunAdditions(run, request, tables[tuple(run.record.config.unit)]).merged() for run in runs]
    for folder, (additions, columns) in zip(folders, checked, strict=True):
        save_additions(folder, additions, columns)


def _read(folder: RunFolder, request: Request) -> StoredRun:
    stored = read_run(folder)
    return replace(stored, additions=Additions(), added_columns=None) if request.reset else stored


def _require_a_suited_target(records: list[RunRecord], settings: Config) -> None:
    """Raises the first target's own objection to a metric or a point that suits none."""
    if (metric := settings.primary_metric) and not any(metric in each.target.paired_metrics for each in records):
        records[0].target.primary_metric(metric)
    for point in settings.operating_point:
        if not any(point.suits(each.target) for each in records):
            point.dichotomy(records[0].target)


@dataclass(frozen=True)
class _RunAdditions:
    """Joins a request to one run's earlier additions. What the run declared is in its report already, and stays so."""

    stored: StoredRun
    request: Request
    table: TextTable | None

    def merged(self) -> tuple[Additions, pd.DataFrame | None]:
        columns, notes = self._columns
        stored, earlier = replace(self.stored, added_columns=columns), self.stored.additions
        points = [point for point in self.request.settings.operating_point if point.suits(stored.record.target)]
        additions = Additions(
            subgroups=self._subgroups(stored.column_names),
            columns=[] if columns is None else list(columns.columns.drop(unit_columns(stored.images))),
            metric=self._metric(),
            operating_points=[*earlier.operating_points, *points],
            notes=list(dict.fromkeys([*earlier.notes, *notes])),
        )
        additions = undeclared(additions, stored.record)
        if len(additions.operating_points) > MAX_POINTS:
            raise InputError(f"That makes more than {MAX_POINTS} added points. --reset drops the earlier ones.")
        return additions, columns

    @cached_property
    def _label_columns(self) -> list[str]:
        options = read_options_of(self.stored.record.config)
        return [options.wanted[role] for role in options.labelling.roles]

    @cached_property
    def _columns(self) -> tuple[pd.DataFrame | None, list[str]]:
        """These are all added columns, with notes on the new ones. A new one replaces one that was added before."""
        stored, earlier, source = self.stored, self.stored.added_columns, self.request.source
        if not self.table:
            return earlier, []
        name = source.name if isinstance(source, Path) else "The table of patients"
        units = units_of(stored.images)[unit_columns(stored.images)]
        values, notes = of_units(self.table.cells, units, name)
        own = replace(stored, added_columns=None).column_names
        known = [column for column in values if column in own]
        differs = stored.columns_named(known)[known].ne(values[known]) & values[known].notna()
        unread = [f"{name} differs from the run in {quoted(differs.columns[differs.any()])}. The run's values stand."]
        unread *= bool(differs.any(axis=None))
        values = values.drop(columns=[*known, *self._label_columns], errors="ignore")
        if values.shape[1] > FEW_COLUMNS and self.request.subgroups:  # as Table 1 takes a wide table
            values = values.filter(self.request.subgroups)
        if values.shape[1] > MAX_DESCRIBED:
            raise InputError(f"{name} has more than {MAX_DESCRIBED} columns. Name those that you need by --subgroup.")
        if values.columns.empty:
            if not self.request.subgroups:
                raise InputError(f"{name} has no column that the run lacks.")
            return earlier, unread
        kept = units if earlier is None else earlier.drop(columns=values.columns, errors="ignore")
        return pd.concat([kept, values], axis=1), [*self.table.notes, *notes, *unread]

    def _subgroups(self, known: list[str]) -> list[str]:
        for name in self.request.subgroups:
            if name in self._label_columns:
                raise InputError(f"`{name}` is part of the label, so it cannot be a subgroup.")
            if name not in known:
                advice = "" if self.table else " Give a table that has it, with the patients' ids, as --patients."
                similar = f" {did_you_mean(name, known)}" if known else ""
                raise InputError(f"--subgroup: there is no column '{name}'.{similar}{advice}")
        return [*self.stored.additions.subgroups, *self.request.subgroups]

    def _metric(self) -> str | None:
        record, asked = self.stored.record, self.request.settings.primary_metric
        if not asked or asked not in record.target.paired_metrics:
            return self.stored.additions.metric
        return asked if len(record.folds) > 1 else asked.removesuffix("_per_fold")
