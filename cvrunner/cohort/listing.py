"""A list of images as it was read, before any check."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from cvrunner.cohort.cohort import Exclusion, count_exclusions
from cvrunner.cohort.options import COLUMN_ROLES
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, truncated_list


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

    def without(self, reasons: pd.Series) -> Self:
        """Returns the listing without each row whose reason is not empty."""
        counts, notes = count_exclusions(self.table["patient"], reasons)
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
