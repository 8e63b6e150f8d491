"""Holds a table as text cells, for the page, the Word file, the workbook and LaTeX."""

from dataclasses import dataclass, field
from itertools import groupby
from string import ascii_lowercase

import numpy as np
import pandas as pd

from cvrunner.report.wording import estimate_and_interval


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    note: str = ""
    link: str = ""  # which only the page follows

    @property
    def with_interval(self) -> str:
        return f"{self.text} ({self.interval})" if self.interval else self.text


@dataclass
class Table:
    title: str
    caption: str
    columns: list[str]
    text_columns: int = 1  # the others hold numbers
    rows: list[tuple[str, list[Cell]]] = field(default_factory=list)

    def add(self, *cells: object, section: str = "") -> None:
        self.rows.append((section, [cell if isinstance(cell, Cell) else Cell(str(cell)) for cell in cells]))

    @property
    def sections(self) -> list[tuple[str, list[list[Cell]]]]:
        return [(name, [cells for _, cells in rows]) for name, rows in groupby(self.rows, lambda row: row[0])]

    @property
    def notes(self) -> dict[str, str]:
        """This maps each note to its mark, which is a letter because a digit would read as a power."""
        notes = dict.fromkeys(cell.note for _, cells in self.rows for cell in cells if cell.note)
        return {note: ascii_lowercase[n % 26] * (1 + n // 26) for n, note in enumerate(notes)}


def estimate(value: float, low: float = np.nan, high: float = np.nan, note: str = "", digits: int = 3) -> Cell:
    """Returns the cell of a number, with its interval if it has one."""
    return Cell(*estimate_and_interval(value, low, high, digits), note)


def estimates(rows: pd.DataFrame, metrics: list[str], digits: int = 3) -> list[Cell]:
    """Returns a cell for each metric, from rows of metric, estimate, low, high and note. It is empty without a row."""
    cells = {row.metric: estimate(row.estimate, row.low, row.high, row.note, digits) for row in rows.itertuples()}
    return [cells.get(metric, Cell("")) for metric in metrics]
