"""A list of images before any check, and what completes it: the ids in its paths, and a table of patients."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from cvrunner.cohort.blanks import mask_missing
from cvrunner.cohort.cohort import Exclusion, count_exclusions
from cvrunner.cohort.covariates import with_nulls
from cvrunner.cohort.headers import missing_columns_error
from cvrunner.cohort.ids import similar_ids_warning
from cvrunner.cohort.labels import normalise_label
from cvrunner.cohort.options import COLUMN_ROLES, IMAGE_ROLES, ReadOptions
from cvrunner.cohort.sheets import HeaderNotFound, TextTable, read_sheet
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import bullets, counted, truncated_list


@dataclass(frozen=True)
class Listing:
    """The rows of a table or folder, as text.

    `table` has the keys of `ReadOptions` as columns, and is indexed by row number or, for a folder, by path.
    """

    table: pd.DataFrame
    root: Path
    name: str  # in messages
    notes: list[str] = field(default_factory=list)
    left_out: list[Exclusion] = field(default_factory=list)
    files_checked: bool = False  # its files exist, each once, and their order stands
    synthetic: bool = False
    patient_columns: pd.DataFrame | None = None
    joined: dict[str, str] = field(default_factory=dict)  # the keys that came from another file, and its name
    noun: str = "image"  # for a row, in messages
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)  # with the index of `table`, or with more rows
    header: Sequence[str] = ()  # all the columns that its tables have
    spelt_header: Sequence[str] = ()  # the same, in their own letter case
    is_table_alone: bool = False  # whether its `image` column only numbers each patient's rows

    def without(self, reasons: pd.Series) -> Self:
        """Returns the listing without each row whose reason is not empty."""
        counts, notes = count_exclusions(self.table["patient"], reasons, self.noun)
        if (reasons != "").all():
            raise InputError(f"Nothing is left of {self.name}. {' '.join(notes)}")
        kept = self.table[reasons == ""]
        return replace(self, table=kept, notes=[*self.notes, *notes], left_out=[*self.left_out, *counts])

    def with_ids_from_paths(self, pattern: str) -> Self:
        """Returns the listing with the ids that a regular expression finds in each path.

        The patient is the group named `patient`, else the first group without a name, else the whole match.
        """
        search = re.compile(pattern)
        paths = self.table["image"].str.replace("\\", "/")
        matches = [search.search(path) for path in paths]
        unnamed = [number for number in range(1, search.groups + 1) if number not in search.groupindex.values()]
        groups = {"patient": next(iter(unnamed), 0)} | dict(search.groupindex)
        if unknown := set(groups) - set(COLUMN_ROLES[1:]):
            raise InputError(
                f"--patient-pattern: a group is named {truncated_list(unknown)}, not {', '.join(COLUMN_ROLES[1:])}."
            )
        found = {role: [(match and match[group]) or "" for match in matches] for role, group in groups.items()}
        if failed := [path for path, patient in zip(paths, found["patient"], strict=True) if path and not patient]:
            raise InputError(
                f"--patient-pattern finds no id in {counted(len(failed), 'path')}: {truncated_list(failed, 5)}."
            )
        return replace(self, table=self.table.assign(**found))


def name_rows(rows: Sequence[object]) -> str:
    """Names some of a listing's rows for a message, by their numbers or their paths."""
    if isinstance(rows[0], str):
        return truncated_list(rows)
    return f"{'row' if len(rows) == 1 else 'rows'} {truncated_list(rows)}"


def read_patient_table(options: ReadOptions, listed: Collection[str]) -> TextTable:
    """Returns every column of --patients, with the id as `patient`.

    The table must give each required key, and each named column, that is not `listed` with the images.
    """
    assert options.patients
    path, wanted = options.patients.path, options.wanted
    ids = [options.patients.id_column] if options.patients.id_column else [wanted["patient"], "patient"]
    lacking = {key: wanted[key] for key in options.needed if key not in (*listed, *IMAGE_ROLES)}
    lacking |= {name: name for name in options.covariates if name not in listed and name not in options.may_lack}

    def choose(header: list[str]) -> list[str]:
        found = [name for name in ids if name in header][:1]
        fits = found and set(lacking.values()) <= set(header)
        named = [name for name in wanted.values() if name in header]
        return [*found, *named, *options.covariates_among(header)] if fits else []

    try:
        sheet = read_sheet(path, choose, options.patients.file_options, others=True)
    except HeaderNotFound as error:
        message = str(missing_columns_error(path, {"patient": ids[0]} | lacking, error))
        raise InputError(message.replace("--patient-column", "--patients-id-column")) from None
    id_column = sheet.cells.columns[0]
    cells = sheet.cells.rename(columns={"patient": "patient column"} | {id_column: "patient"})
    cells = cells.loc[:, [name for name in cells if not name.startswith(" (") or (cells[name] != "").any()]]
    if cells["patient"].duplicated().any():
        cells = cells.drop_duplicates()
    require_one_row_per_patient(cells, str(path))
    return replace(sheet, cells=cells)


def join_patient_table(listing: Listing, sheet: TextTable, options: ReadOptions) -> Listing:
    """Returns the listing with the patients' columns, and with notes on the patients who are in only one table."""
    assert options.patients
    name, rows, table = options.patients.path.name, sheet.cells.set_index("patient"), listing.table
    is_matched = table["patient"].isin(rows.index)
    if not is_matched.any():
        raise InputError(
            f"No patient of {listing.name} is in {name}. The first has "
            f"{truncated_list(table['patient'].unique(), 3)}, and the "
            f"second {truncated_list(rows.index, 3)}. See --patient-column and --patient-pattern."
        )
    columns = {key: column for key, column in options.wanted.items() if column in rows and key not in IMAGE_ROLES}

    def of_rows(column: str) -> pd.Series:
        return table["patient"].map(rows[column]).fillna("").astype("str")

    given = {key: of_rows(column) for key, column in columns.items()}
    cells = {
        key: _merge_column(table[key], values, table, name) if key in table else values for key, values in given.items()
    }

    notes = [*listing.notes, *sheet.notes]
    unlisted = table.loc[~is_matched & (table["patient"] != ""), "patient"].unique()
    if len(imageless := rows.index.difference(table["patient"])):
        lacking = f"whom {listing.name} lacks" if listing.is_table_alone else "without an image"
        notes.append(f"{name} has {counted(len(imageless), 'patient')} {lacking}: {truncated_list(imageless)}.")
    if alike := similar_ids_warning([*unlisted, *imageless]):
        notes.append(alike)
    others = sheet.cells.drop(columns=["patient", *map(options.wanted.get, options.labelling.roles)], errors="ignore")
    covariates = listing.covariates.copy()
    for column in covariates.columns.intersection(others.columns):
        covariates[column] = _merge_column(covariates[column], of_rows(column), table, name)
    listing = replace(
        listing,
        table=table.assign(**cells),
        notes=notes,
        patient_columns=pd.concat([sheet.cells["patient"], with_nulls(others)], axis=1),
        covariates=covariates,
        header=[*listing.header, *others.columns],
        spelt_header=[*listing.spelt_header, *sheet.spelt_header],
        joined={key: name for key in given if key not in table},
    )
    if set(options.labelling.roles) & set(listing.joined) and not options.labelling.keeps_unlabelled:
        return listing.without(table["patient"].isin(unlisted).map({True: f"{name} lacks the patient", False: ""}))
    if len(unlisted):
        notes.append(
            f"{name} lacks {counted(len(unlisted), 'patient')}, whose images stay: {truncated_list(unlisted)}."
        )
    return listing


def require_one_row_per_patient(cells: pd.DataFrame, path: str) -> None:
    ids = cells["patient"]
    problems = [f"{name_rows(ids.index[ids == ''].tolist())}: the patient is blank"] if (ids == "").any() else []
    for patient, rows in list(cells[ids.duplicated(keep=False) & (ids != "")].groupby("patient"))[:20]:
        problems.append(
            f"patient {patient} has {name_rows(rows.index.tolist())}, which differ in "
            f"{truncated_list(rows.columns[rows.nunique() > 1])}"
        )
    if problems:
        raise InputError(bullets(f"{path} must have one row a patient:", problems))


def _merge_column(listed: pd.Series, given: pd.Series, table: pd.DataFrame, name: str) -> pd.Series:
    """Merges a column that both tables have. Either may fill the other's blanks, but they must not disagree."""
    first, second = mask_missing(listed), mask_missing(given)
    differ = (first != "") & (second != "") & (first.map(normalise_label) != second.map(normalise_label))
    if differ.any():
        who = truncated_list(table.loc[differ, "patient"].unique())
        raise InputError(f"The images and {name} disagree on the `{listed.name}` of these patients: {who}.")
    return listed.mask((first == "") & (given != ""), given)
