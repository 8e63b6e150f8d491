"""Reads a table whose columns nobody has named, and finds those of the patients, the files and the sites."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from cvrunner.cohort.blanks import AMBIGUOUS_MISSING, mask_missing
from cvrunner.cohort.covariates import are_numbers
from cvrunner.cohort.headers import LIKELY_NAMES, header_words
from cvrunner.cohort.sheets import FileOptions, HeaderNotFound, column_name, read_sheet
from cvrunner.cohort.site_columns import is_site_column
from cvrunner.commands.init.lines import Entry
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted

FILE_SUFFIX = r"(?i)\.(png|jpe?g|tiff?|bmp|webp|dcm|nii|nii\.gz|svs|ndpi|mrxs|h5|pt|npy)$"
MASK_NAME = r".*\b(mask|seg|segmentation|roi)s?\b.*"
MIN_SITES_FOR_FOLDS = 10


def named_like(patterns: Iterable[str], names: Iterable[str]) -> list[str]:
    """Returns the names that fit a pattern, those of the first pattern first."""
    words = {name: header_words(name) for name in names}
    return list(dict.fromkeys(name for each in patterns for name in words if re.fullmatch(each, words[name])))


@dataclass(frozen=True)
class UnknownTable:
    """Its columns have the names that the file spells."""

    path: Path
    cells: pd.DataFrame

    @cached_property
    def patient(self) -> str | None:
        return next(iter(named_like(["patient", "patient.*id", *LIKELY_NAMES["patient"]], self.cells)), None)

    @cached_property
    def image(self) -> str | None:
        names = [name for name in self.cells if name != self.patient and not named_like([MASK_NAME], [name])]
        first_row = self.cells[names].iloc[0]
        with_suffixes = [name for name, cell in first_row.items() if re.search(FILE_SUFFIX, cell)]
        return next(iter(named_like(["image", *LIKELY_NAMES["image"]], names) or with_suffixes), None)

    @cached_property
    def others(self) -> list[str]:
        return [name for name in self.cells if name not in (self.patient, self.image)]

    def known(self, name: str) -> pd.Series:
        """Returns the cells of a column that are not blank."""
        return mask_missing(self.cells[name], AMBIGUOUS_MISSING).loc[lambda cells: cells != ""]

    def is_numeric(self, name: str) -> bool:
        return len(cells := self.known(name)) > 0 and bool(are_numbers(cells).all())

    def id_entries(self) -> list[Entry]:
        if self.patient:
            found = f"{counted(self.known(self.patient).nunique(), 'id')} in {counted(len(self.cells), 'row')}"
            patient = Entry.guess("patient_column", self.patient, f"{found}. One person must have one id")
        else:
            patient = Entry.to_do("patient_column", "COLUMN", "name or add the column of the patients' ids")
        return [patient, *([Entry.guess("image_column", self.image, "it names the files")] if self.image else [])]

    def site_entries(self) -> list[Entry]:
        """Offers to keep sites apart, which changes the question and so is left to the user."""
        for name in filter(is_site_column, self.others):
            if (count := self.known(name).nunique()) > 1:
                key = "group_by" if count >= MIN_SITES_FOR_FOLDS else "leave_one_out"
                return [Entry(key, name, f"to score on sites that training never saw; there are {count}", "", False)]
        return []


def read_table(path: Path, file_options: FileOptions) -> UnknownTable:
    """Reads every named column, under the row that looks most like a header."""
    spelt = _likeliest_header(path, file_options)
    header = list(map(column_name, spelt))
    counts = Counter(header)
    names = {name: " ".join(cell.split()) for name, cell in zip(header, spelt, strict=True) if counts[name] == 1}
    names.pop("", None)
    if len(names) < 2:
        raise InputError(f"{path} needs a header row that names at least two columns: the patient and the outcome.")
    cells = read_sheet(path, lambda row: list(names) if row == header else [], file_options).cells
    return UnknownTable(path, cells.rename(columns=names))


def _likeliest_header(path: Path, file_options: FileOptions) -> list[str]:
    patterns = [pattern for of_role in LIKELY_NAMES.values() for pattern in of_role]
    rows: list[list[str]] = []

    def refuse(row: list[str]) -> list[str]:
        rows.append(row)
        return []

    try:
        read_sheet(path, refuse, file_options)
    except HeaderNotFound as error:
        rows = list(error.rows)  # which keep their letter case
    except InputError:  # which may come from a wrong separator alone
        if max(map(len, rows), default=0) < 2:
            raise
    return max(rows, key=lambda row: (len(named_like(patterns, row)), sum(map(bool, row))), default=[])
