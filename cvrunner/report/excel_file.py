"""Renders tables.xlsx, with the tables as they are printed and the numbers behind them. Text is never a formula."""

import io
from collections.abc import Mapping
from datetime import datetime

import numpy as np
import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from cvrunner.report.tables.table import Table

MAX_ROWS = 50_000
WIDEST_COLUMN = 60  # characters


def excel_file(printed: Mapping[str, Table], data: Mapping[str, pd.DataFrame]) -> bytes:
    """Returns the workbook. Each table of `data` gets a sheet with the name of its CSV file."""
    with Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        # A fixed date gives the same tables the same bytes.
        book.set_properties({"author": "cvrunner", "created": datetime(2000, 1, 1)})
        bold, wrapped = book.add_format({"bold": True}), book.add_format({"text_wrap": True, "valign": "top"})
        index, entries = book.add_worksheet("contents"), []
        for name, table in printed.items():
            _write_printed(book.add_worksheet(name), table, bold, wrapped)
            entries.append((name, table.title))
        for name, rows in data.items():
            if len(rows) > MAX_ROWS:
                entries.append(("", f"{name}.csv has more than {MAX_ROWS:,} rows, and is left out"))
            elif len(rows):
                sheet = book.add_worksheet(f"{name.replace('/', ' ')}.csv")
                _write_data(sheet, rows, bold)
                ids = ", with the patients' ids" if "patient" in rows else ""
                entries.append((sheet.name, f"The rows of {name}.csv, unrounded{ids}"))
        index.set_column(0, 0, 32)
        for row, (name, title) in enumerate(entries):
            if name:
                index.write_url(row, 0, f"internal:'{name}'!A1", string=name)
            index.write_string(row, 1, title)
    return file.getvalue()


def _write_printed(sheet: Worksheet, table: Table, bold: Format, wrapped: Format) -> None:
    notes = table.notes
    lines = [(table.columns, bold)]
    for section, rows in table.sections:
        lines += [([section], bold)] if section else []
        for cells in rows:
            marks = (f" [{notes[cell.note]}]" if cell.note else "" for cell in cells)
            lines.append(([cell.with_interval + mark for cell, mark in zip(cells, marks, strict=True)], wrapped))
    for column in range(len(table.columns)):
        longest = max(len(texts[column]) for texts, _ in lines if len(texts) == len(table.columns))
        sheet.set_column(column, column, min(longest, WIDEST_COLUMN) + 2)
    below = [table.caption, *(f"[{mark}] {note}" for note, mark in notes.items())]
    for row, (texts, style) in enumerate([([table.title], bold), *lines, *(([line], None) for line in below)]):
        for column, text in enumerate(texts):
            _write_text(sheet, row, column, text, style)


def _write_data(sheet: Worksheet, rows: pd.DataFrame, bold: Format) -> None:
    sheet.freeze_panes(1, 0)
    for column, (name, values) in enumerate(rows.items()):
        sheet.set_column(column, column, max(len(str(name)) + 2, 12))
        _write_text(sheet, 0, column, str(name), bold)
        for row, value in values.reset_index(drop=True).dropna().items():
            if isinstance(value, bool | np.bool_):
                sheet.write_boolean(row + 1, column, bool(value))
            elif isinstance(value, str) or np.isinf(value):
                _write_text(sheet, row + 1, column, str(value))
            else:
                sheet.write_number(row + 1, column, value)


def _write_text(sheet: Worksheet, row: int, column: int, text: str, style: Format | None = None) -> None:
    # XlsxWriter takes text between these tags for its own XML. In two pieces, it is escaped.
    if text.startswith("<r>") and text.endswith("</r>"):
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(row, column, text, style)
