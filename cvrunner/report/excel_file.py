"""Renders tables.xlsx, with the tables as they are printed and the numbers behind them. Text is never a formula."""

import io
from collections.abc import Collection, Mapping
from datetime import datetime

import numpy as np
import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from cvrunner.report.tables.table import Table
from cvrunner.report.wording import CODE

MAX_ROWS = 50_000
WIDEST_COLUMN = 50  # characters
# A spreadsheet that opens a CSV file spoils ids such as 007, so a table with such a column keeps a sheet.
ID_COLUMNS = {"patient", "case", "reader", "image"}
MAIN_DATA = ("metrics", "comparisons")


def excel_file(printed: Mapping[str, Collection[Table]], data: Mapping[str, pd.DataFrame]) -> bytes:
    """Returns the workbook. `printed` gives each sheet's tables, and `data` the rows of each CSV file."""
    with Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        # A fixed date gives the same tables the same bytes.
        book.set_properties({"author": "cvrunner", "created": datetime(2000, 1, 1)})
        bold, wrapped = book.add_format({"bold": True}), book.add_format({"text_wrap": True, "valign": "top"})
        index, entries = book.add_worksheet("contents"), []
        for name, tables in printed.items():
            if tables:
                starts = _write_printed(book.add_worksheet(name), tables, bold, wrapped)
                entries += [(name, start, table.title) for start, table in zip(starts, tables, strict=True)]
        for name, rows in data.items():
            if len(rows) > MAX_ROWS:
                entries.append(("", 0, f"{name}.csv has more than {MAX_ROWS:,} rows, and is left out"))
            elif len(rows) and (name in MAIN_DATA or ID_COLUMNS & set(rows)):
                sheet = book.add_worksheet(f"{name.replace('/', ' ')}.csv")
                _write_data(sheet, rows, bold)
                ids = ", with the patients' ids" if "patient" in rows else ""
                entries.append((sheet.name, 0, f"The rows of {name}.csv, unrounded{ids}"))
        entries.append(("", 0, "The other unrounded numbers are in the CSV files beside this one"))
        index.set_column(0, 0, 24)
        index.set_column(1, 1, 80)
        for row, (name, start, title) in enumerate(entries):
            if name:
                index.write_url(row, 0, f"internal:'{name}'!A{start + 1}", string=name)
            index.write_string(row, 1, title)
    return file.getvalue()


def _write_printed(sheet: Worksheet, tables: Collection[Table], bold: Format, wrapped: Format) -> list[int]:
    """Writes the tables one below another, and returns the row at which each begins."""
    lines: list[tuple[list[str], Format | None]] = []
    starts, widths = [], dict[int, int]()
    for table in tables:
        notes, body = table.notes, [(table.columns, bold)]
        for section, rows in table.sections:
            body += [([section], bold)] if section else []
            for cells in rows:
                marks = (f" [{notes[cell.note]}]" if cell.note else "" for cell in cells)
                body.append(([cell.with_interval + mark for cell, mark in zip(cells, marks, strict=True)], wrapped))
        for texts in (texts for texts, _ in body if len(texts) == len(table.columns)):
            widths |= {column: max(len(text), widths.get(column, 0)) for column, text in enumerate(texts)}
        below = [table.caption, *(f"[{mark}] {note}" for note, mark in notes.items()), ""]
        starts.append(len(lines))
        lines += [([table.title], bold), *body, *(([line], None) for line in below)]
    for column, longest in widths.items():
        sheet.set_column(column, column, min(longest, WIDEST_COLUMN) + 2)
    for row, (texts, style) in enumerate(lines):
        for column, text in enumerate(texts):
            _write_text(sheet, row, column, CODE.sub(r"\1", text), style)
    return starts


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
