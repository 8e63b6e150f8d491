"""Chooses the reader for what `--data` names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cvrunner.cohort.breakhis import is_breakhis, read_breakhis
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.folders import LABELLED, Layout, list_files, table_of_layout
from cvrunner.cohort.listing import COLUMN_ROLES, Reading, cohort_of
from cvrunner.cohort.sheets import MissingColumns, read_sheet, sheet_name
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, some
from cvrunner.sources import SOURCES


def read_cohort(data: Path | pd.DataFrame, reading: Reading, layouts: Sequence[Layout] = tuple(LABELLED)) -> Cohort:
    roles = {name: role for role, name in reading.columns.items()}
    reading = replace(reading, group_by=roles.get(reading.group_by, reading.group_by))
    if isinstance(data, pd.DataFrame) or data.is_file():
        cohort = _read_table(data, reading)
    elif data.is_dir():
        cohort = _read_folder(data, reading, layouts)
    else:
        raise InputError(f"--data: there is no folder or table {data}.")
    return cohort.grouped_by(reading.group_by)


def _read_folder(root: Path, reading: Reading, layouts: Sequence[Layout]) -> Cohort:
    images, others = list_files(root)
    if not images:
        seen = f" It holds {counted(len(others), 'other file')}: {some(others, 3)}." if others else ""
        raise InputError(f"No {', or '.join(source.name for source in SOURCES)} images under {root}.{seen}")
    if any(map(is_breakhis, images)):
        cohort = read_breakhis(root)
        labels, outcome = reading.labels(cohort.images["label"].map(dict(enumerate(cohort.outcome.classes))))
        return replace(cohort.having(label=labels), outcome=outcome)
    cohort = cohort_of(table_of_layout(root, images, layouts), root, str(root), reading)
    notes = [f"Left out {counted(len(others), 'file')} of other types: {some(others, 5)}."] if others else []
    return replace(cohort, notes=notes)


def _read_table(source: Path | pd.DataFrame, reading: Reading) -> Cohort:
    columns = {role: reading.columns.get(role, role) for role in COLUMN_ROLES}
    needed = {"image", "patient", "label", *reading.columns} - {*reading.may_lack}
    if reading.group_by not in COLUMN_ROLES:
        columns[reading.group_by] = reading.group_by
        needed.add(reading.group_by)
    required = [name for role, name in columns.items() if role in needed]
    try:
        sheet = read_sheet(source, required, list(columns.values()))
    except MissingColumns as error:
        raise InputError(f"{error} Flags such as --patient-column name other columns.") from None
    table = pd.DataFrame({role: sheet[name] for role, name in columns.items() if name in sheet})
    unused = [role for role in table if role not in needed and (table[role] == "").all()]
    root = reading.image_root or (source.parent if isinstance(source, Path) else Path())
    return cohort_of(table.drop(columns=unused), root, sheet_name(source), reading)
