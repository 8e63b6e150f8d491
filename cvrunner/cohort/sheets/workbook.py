"""Reads the sheets of an Excel workbook."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pandas as pd

from cvrunner.cohort.sheets.grid import MAX_HEADER_ROW, Grid, table_of_rows
from cvrunner.core.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_UNPACKED_BYTES = 100_000_000
# A sheet is held as a full rectangle, at 32 bytes a cell. Columns A to Z always stay within this.
MAX_CELLS = 30_000_000
FILLED_CELL_PAST_Z = re.compile(rb' r="([A-Z]{2,})\d+"[^/>]*>')
FILLED_CELL = re.compile(rb'[A-Z](\d+)"[^/>]*>')


def sheet_grids(path: Path) -> list["SheetGrid"]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum  # few studies need it

    _require_small(path)
    book = CalamineWorkbook.from_path(path)
    return [
        SheetGrid(path, book, sheet.name, sheet.visible != SheetVisibleEnum.Visible)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    ]


class SheetGrid(Grid):
    def __init__(self, path: Path, book: Any, title: str, hidden: bool) -> None:
        self._path, self._book, self.title, self.hidden = path, book, title, hidden

    @cached_property
    def head(self) -> list[list[str]]:
        return [list(map(_text, cells)) for cells in islice(self._rows(), MAX_HEADER_ROW)]

    def body(self, header: int, positions: Sequence[int]) -> pd.DataFrame:
        rows = (
            (number, [_text(cells[position]) for position in positions])
            for number, cells in islice(enumerate(self._rows(), 1), header + 1, None)
            if cells.count("") < len(cells) and any(map(_text, cells))
        )
        return table_of_rows(str(self._path), rows, len(positions))

    def _rows(self) -> Iterator[list[Any]]:
        """Loads the sheet anew each time, so that only one sheet is in memory."""
        sheet = self._book.get_sheet_by_name(self.title)
        return sheet.iter_rows() if sheet.height else iter(())


def _text(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _require_small(path: Path) -> None:
    with ZipFile(path) as archive:
        parts = [part for part in archive.infolist() if re.search(r"worksheets/[^/]+$|sharedStrings", part.filename)]
        if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"The sheets of {path} unpack to more than {MAX_UNPACKED_BYTES // 10**6} MB, which is the limit. "
                "Save the one that you need as CSV."
            )
        for sheet in map(archive.read, parts):
            if not (far := set(FILLED_CELL_PAST_Z.findall(sheet))):
                continue
            column = max(far, key=lambda letters: (len(letters), letters))
            columns = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(column)))
            last = sheet.rfind(b"<row ", 0, max(sheet.rfind(b"</v>"), sheet.rfind(b"</is>")))
            row = FILLED_CELL.search(sheet, max(last, 0))
            if row and columns * int(row[1]) > MAX_CELLS:
                raise InputError(
                    f"A sheet of {path} reaches to cell {column.decode()}{int(row[1])}, and the limit is "
                    f"{MAX_CELLS:,} cells. Delete the stray cells out there, or save the table as CSV."
                )
