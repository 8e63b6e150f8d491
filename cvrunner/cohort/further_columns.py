"""Reads a table of further columns about the patients of a finished run."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pandas as pd

from cvrunner.cohort.covariates import with_nulls
from cvrunner.cohort.headers import missing_columns_error
from cvrunner.cohort.ids import similar_ids_warning
from cvrunner.cohort.listing import require_one_row_per_patient
from cvrunner.cohort.sheets import FileOptions, HeaderNotFound, TableSource, TextTable, read_sheet, sheet_name
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.units import unit_columns, unit_names, unit_noun


def read_further_columns(
    source: TableSource,
    id_columns: list[str],
    named: Collection[str],
    file_options: FileOptions,
    unit: Sequence[str] = (),
) -> TextTable:
    """Returns one row a patient, with the first of `id_columns` that the table has as `patient`.

    A table with several rows a patient, such as a cohort's list of images, gives only its `named` columns. If it has
    the columns that make a `unit`, it gives one row a unit.
    """

    def choose(header: list[str]) -> list[str]:
        found = [name for name in id_columns if name in header][:1]
        return [*found, *(name for name in named if name in header)] if found else []

    try:
        sheet = read_sheet(source, choose, file_options, others=True)
    except HeaderNotFound as error:
        message = str(missing_columns_error(source, {"patient": id_columns[0]}, error))
        raise InputError(message.replace("--patient-column", "--patients-id-column")) from None
    names = {"patient": "patient column", "unit": "unit column"} | {sheet.cells.columns[0]: "patient"}
    cells = sheet.cells.rename(columns=names)
    cells = cells.loc[:, [name for name in cells if not name.startswith(" (")]].drop_duplicates()
    if cells["patient"].duplicated().any() and unit and set(unit) <= set(sheet.cells):
        cells["unit"] = sheet.cells[list(unit)].agg(" / ".join, axis=1)
    if cells["patient"].duplicated().any() and (wanted := [name for name in named if name in cells]):
        cells = cells[list(dict.fromkeys([*unit_columns(cells), *wanted]))].drop_duplicates()
    require_one_row_per_patient(cells.assign(patient=unit_names(cells)), sheet_name(source))
    return replace(sheet, cells=cells)


def of_units(cells: pd.DataFrame, units: pd.DataFrame, name: str) -> tuple[pd.DataFrame, list[str]]:
    """Returns the table's values for each of these units, and notes on the patients whom it lacks."""
    patients = units["patient"].drop_duplicates()
    lacking, others = patients[~patients.isin(cells["patient"])], cells["patient"][~cells["patient"].isin(patients)]
    alike = similar_ids_warning([*lacking, *others])
    if len(lacking) == len(patients):
        raise InputError(
            f"No patient of the run is in {name}. The run has {truncated_list(patients, 3)}, and the table "
            f"{truncated_list(others, 3)}. See --patients-id-column."
        )
    if alike:  # as missing values, these patients would pass for a subgroup
        raise InputError(f"{name} and the run do not spell their patients alike. {alike}")
    ids = unit_columns(cells)
    rows = units[ids].merge(cells, "left", on=ids, indicator=" found").set_axis(units.index)
    note = f"{name} lacks {counted(int((rows[' found'] != 'both').sum()), unit_noun(units))} of the run"
    notes = [] if (rows.pop(" found") == "both").all() else [f"{note}, whose values count as missing."]
    return with_nulls(rows.drop(columns=ids).fillna("")), notes
