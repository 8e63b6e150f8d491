"""Reads the user's own folds, or an earlier run's splits.csv, and refuses any that cut a patient, group or site."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cvrunner.cohort.sheets import MissingColumns, read_sheet, whole_numbers
from cvrunner.core.design import Design
from cvrunner.core.errors import InputError
from cvrunner.core.natural_order import naturally_sorted
from cvrunner.core.outcome import Outcome
from cvrunner.core.phrases import bullets, some
from cvrunner.splits.cross_validation import nested
from cvrunner.splits.members import ROLES, block_column, members_table

PLACES = ["repeat", "fold", "inner"]
ROLE_WORDS = {"train": 0, "training": 0, "validation": 1, "valid": 1, "val": 1, "test": 2, "testing": 2}
MOST_OF_EACH = 100


@dataclass(frozen=True)
class OwnSplits:
    path: Path
    patient_column: str
    design: Design
    inner_folds: int
    seed: int

    def check(self, patients: pd.DataFrame, outcome: Outcome) -> None:
        self._grid(patients)

    def split(self, patients: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
        grid, value = self._grid(patients)
        if value == "fold":
            return nested(patients, outcome, _outer_folds(self.path, grid.to_numpy()), self.inner_folds, self.seed)
        if self.design == "cv":
            _require_cross_validation(self.path, grid)
        elif len(grid) > 1:
            raise InputError(f"{self.path} holds {len(grid)} splits, and fixed-split runs one. Use cv.")
        return members_table(patients, outcome, list(zip(grid.index, grid.to_numpy(), strict=True)))

    def _grid(self, patients: pd.DataFrame) -> tuple[pd.DataFrame, str]:
        """One column a patient, and whether its cells hold a `role` or a `fold`."""
        table = _read(self.path, self.patient_column, "fold" if self.design == "cv" else "role")
        # A file with roles lists members. One without says only which fold holds each patient out.
        within, value = (PLACES, "role") if "role" in table else (["repeat"], "fold")
        table = table.drop_duplicates([*within, "patient", value]).join(patients.set_index("patient"), on="patient")
        if problems := list(_problems(table, within, value, patients)):
            raise InputError(bullets(f"The splits in {self.path} cannot be used:", problems))
        return table.pivot(index=within, columns="patient", values=value)[patients["patient"]], value


def _read(path: Path, patient_column: str, needed: str) -> pd.DataFrame:
    try:
        table = read_sheet(path, ["patient", needed], [*PLACES, "role"])
    except MissingColumns:
        table = read_sheet(path, [patient_column, needed], [*PLACES, "role"]).rename(
            columns={patient_column: "patient"}
        )
    if blank := [
        f"`{name}` in row {some(table.index[table[name] == ''])}" for name in table if (table[name] == "").any()
    ]:
        raise InputError(bullets(f"{path} has blank cells:", blank))
    for name in PLACES:
        cells = whole_numbers(table[name].str.lower()) if name in table else pd.Series("0", table.index)
        if cells.nunique() > MOST_OF_EACH:
            raise InputError(f"`{name}` in {path} has {cells.nunique():,} values; the limit is {MOST_OF_EACH}.")
        table[name] = pd.Index(naturally_sorted(cells)).get_indexer(cells)
    if "role" in table:
        roles = table["role"].str.lower().map(ROLE_WORDS)
        if roles.isna().any():
            raise InputError(f"{path}: `role` must be {', '.join(ROLES)}; see row {some(table.index[roles.isna()])}.")
        table["role"] = roles.astype(int)
    return table


def _problems(table: pd.DataFrame, within: list[str], value: str, patients: pd.DataFrame) -> Iterator[str]:
    if len(strangers := table.loc[table["group"].isna(), "patient"].unique()):
        yield f"these patients are not in the cohort: {some(strangers)}"
    listed = table.drop_duplicates([*within, "patient"])["patient"].value_counts().reindex(patients["patient"])
    if len(absent := listed.index[listed != table.groupby(within).ngroups]):
        yield f"these patients of the cohort are missing, everywhere or in places: {some(absent)}"
    for unit in ("patient", block_column(patients)):
        cut = table[table.groupby([*within, unit])[value].transform("nunique") > 1]
        cut = cut if unit == "patient" else cut[cut.groupby(unit)["patient"].transform("nunique") > 1]
        for name, rows in list(cut.groupby(unit))[:20]:
            yield f"{unit} {name} is cut: it has more than one {value} (rows {some(rows.index, 6)})"


def _outer_folds(path: Path, folds: np.ndarray) -> list[np.ndarray]:
    outer = [np.unique(repeat, return_inverse=True)[1] for repeat in folds]
    if len({each.max() for each in outer}) > 1 or outer[0].max() == 0:
        raise InputError(f"{path}: every repeat needs the same number of folds, and at least two.")
    return outer


def _require_cross_validation(path: Path, grid: pd.DataFrame) -> None:
    sizes = [len(grid.index.unique(name)) for name in PLACES]
    if np.prod(sizes) != len(grid) or min(sizes[1:]) < 2:
        raise InputError(
            f"{path}: with `role`, cv needs two or more folds in every repeat, and two or more `inner` in every fold, "
            "as in a run's splits.csv. Or list only `patient` and `fold`."
        )
    roles = grid.to_numpy().reshape(*sizes, -1)
    tested, validated = (roles == 2).all(axis=2), (roles == 1).sum(axis=2)
    wrong = (tested != (roles == 2).any(axis=2)) | (~tested & (validated != 1))
    if (faulty := wrong.any(axis=(0, 1)) | (tested.sum(axis=1) != 1).any(axis=0)).any():
        raise InputError(
            f"{path}: in each repeat a patient must be held out from every member of one fold, and validate one "
            f"member of each other fold. These are not: {some(grid.columns[faulty])}."
        )
