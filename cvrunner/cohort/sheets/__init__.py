"""Reads a table as people save it: as text, an Excel workbook or Parquet. Every cell stays text."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from cvrunner.cohort.sheets.delimited import text_grids
from cvrunner.cohort.sheets.grid import FrameGrid, Grid, ParquetGrid, as_input_error, changed_cells, flattened
from cvrunner.cohort.sheets.workbook import WORKBOOK_SUFFIXES, sheet_grids
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean, truncated_list

TableSource: TypeAlias = Path | pd.DataFrame
# Given a row's cells as column names: the names to read, or nothing if that row is no header.
ColumnChooser = Callable[[list[str]], Sequence[str]]


@dataclass(frozen=True)
class FileOptions:
    """The sheet and the encoding to read, which a file cannot always say itself."""

    sheet: str | None = None
    encoding: str | None = None
    sheet_setting: str = "--sheet"  # in messages


@dataclass(frozen=True)
class TextTable:
    cells: pd.DataFrame  # stripped, without empty rows, and indexed by their row number in the file
    notes: list[str]
    header: Sequence[str] = ()  # all of the file's columns
    spelt_header: Sequence[str] = ()  # the same, in their own letter case


class HeaderNotFound(InputError):
    """No row has the required columns. `rows` are the candidates, as they are spelt."""

    def __init__(self, message: str, rows: Sequence[list[str]] = (), advice: str = "") -> None:
        super().__init__(message)
        self.rows, self.advice = rows, advice

    def closest(self, resembles: Callable[[str], bool]) -> list[str]:
        """Returns the row with most names that resemble the wanted ones. A tie goes to the widest, then the first."""
        return max(self.rows, key=lambda row: (sum(resembles(column_name(cell)) for cell in row), len(row)), default=[])


def sheet_name(source: TableSource) -> str:
    return str(source) if isinstance(source, Path) else "The DataFrame"


def is_workbook(source: TableSource | None) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in WORKBOOK_SUFFIXES


def column_name(text: str) -> str:
    """Returns a header in one spelling, whatever its case and spacing."""
    return " ".join(unicodedata.normalize("NFC", text).lower().split())


def whole_numbers(cells: pd.Series) -> pd.Series:
    """Returns `1.0` and `1,00` as `1`, and other text as it is."""
    return cells.str.replace(r"^(-?\d+)[.,]0*$", r"\1", regex=True)


def read_sheet(
    source: TableSource, choose: ColumnChooser, file_options: FileOptions, others: bool = False
) -> TextTable:
    """Reads the columns that `choose` names, under the first row that it accepts. `others` adds the rest."""
    path = sheet_name(source)
    with as_input_error(path):
        grid, row, header = _find_header(source, choose, file_options)
        names = list(dict.fromkeys(choose(header)))
        counts, places = Counter(header), {name: position for position, name in enumerate(header)}
        if twice := [name for name in names if counts[name] > 1]:
            raise InputError(f"{path} has two columns called {truncated_list(twice)}.")
        positions, chosen = {name: places[name] for name in names}, set(names)
        for position, name in enumerate(header if others else ()):
            if name not in chosen:
                positions[name if name and name not in positions else f"{name} (column {position + 1})"] = position
        cells = grid.body(row, list(positions.values())).set_axis(list(positions), axis=1)
    if cells.empty:
        raise InputError(f"{path} has a header but no rows.")
    return replace(_normalise_cells(cells, grid), header=header, spelt_header=grid.head[row])


def read_list(source: Path, file_options: FileOptions) -> TextTable | None:
    """Reads a file of one column and no header. Returns None if it has more columns."""
    with as_input_error(str(source)):
        grids = _selected_grids(_grids(source, file_options), source, file_options)
        if not grids or any(len(row) > 1 for grid in grids for row in grid.head):
            return None
        return _normalise_cells(grids[0].body(-1, [0]), grids[0])


def _normalise_cells(cells: pd.DataFrame, grid: Grid) -> TextTable:
    # One spelling for accents, and no apostrophe of the kind that keeps a spreadsheet from running a cell.
    cells = changed_cells(
        cells, lambda every: every.str.normalize("NFC").str.replace(r"^'([=+\-@])", r"\1", regex=True)
    )
    is_uncertain = grid.warning and not flattened(cells).str.isascii().all()
    return TextTable(cells, [grid.warning] if is_uncertain else [])


def _grids(source: TableSource, file_options: FileOptions) -> Sequence[Grid]:
    """Returns each way to read the file as rows: its sheets, or its text under each separator."""
    if isinstance(source, pd.DataFrame):
        return [FrameGrid(source)]
    buckets.fetch(source)
    if source.suffix.lower() == ".parquet":
        return [ParquetGrid(source)]
    return sheet_grids(source) if is_workbook(source) else text_grids(source, file_options.encoding)


def _selected_grids(grids: Sequence[Grid], source: TableSource, file_options: FileOptions) -> list[Grid]:
    """Returns the sheet that was asked for, or else the visible ones. A hidden sheet is read only by its name."""
    if not (file_options.sheet and is_workbook(source)):
        return [grid for grid in grids if not grid.hidden]
    if named := [grid for grid in grids if column_name(grid.title) == column_name(file_options.sheet)]:
        return named
    advice = did_you_mean(file_options.sheet, [grid.title for grid in grids])
    raise InputError(f"{file_options.sheet_setting}: {source} has no sheet '{file_options.sheet}'. {advice}")


def _find_header(source: TableSource, choose: ColumnChooser, file_options: FileOptions) -> tuple[Grid, int, list[str]]:
    path, grids = sheet_name(source), _grids(source, file_options)
    shown, fitting = _selected_grids(grids, source, file_options), []
    for grid in shown:
        headers = ([column_name(cell) for cell in cells] for cells in grid.head)
        if first := next(((grid, row, header) for row, header in enumerate(headers) if choose(header)), None):
            fitting.append(first)
    if len(fitting) > 1 and is_workbook(source):
        titles = truncated_list(f"'{grid.title}'" for grid, _, _ in fitting)
        raise InputError(
            f"{path} has several sheets with these columns: {titles}. Choose by {file_options.sheet_setting}."
        )
    if fitting:
        # A wrong separator leaves a row in one piece.
        return max(fitting, key=lambda found: len(found[2]))
    if error := next((grid.error for grid in shown if grid.error), None):
        raise InputError(error)
    advice = "".join({f" {grid.warning}" for grid in shown if grid.warning})
    if hidden := [f"'{grid.title}'" for grid in grids if grid.hidden and grid not in shown]:
        advice += f" Its hidden sheets are read only by {file_options.sheet_setting}: {truncated_list(hidden)}."
    raise HeaderNotFound(f"{path} has no header row.", [row for grid in shown for row in grid.head], advice)
