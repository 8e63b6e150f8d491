"""Reads a table as people save it: CSV, TSV, Excel or Parquet. Every cell stays text."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeAlias
from zipfile import BadZipFile

import pandas as pd
import pyarrow.parquet
from charset_normalizer import from_bytes

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import some

MAX_BYTES = 250_000_000
MAX_ROWS = 2_000_000
HEADER_WITHIN = 50  # rows
SEPARATORS = ",;\t|"

Rows = Iterable[Sequence[str]]
Sheet: TypeAlias = Path | pd.DataFrame


class MissingColumns(InputError):
    pass


def sheet_name(source: Sheet) -> str:
    return str(source) if isinstance(source, Path) else "The DataFrame"


def column_name(text: str) -> str:
    """A header, whatever its case and spacing."""
    return " ".join(unicodedata.normalize("NFC", text).lower().split())


def read_sheet(source: Sheet, required: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
    """The named columns that exist, stripped, without empty rows, and indexed by their row number in the file."""
    path = sheet_name(source)
    try:
        if isinstance(source, Path) and source.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than a table may be ({MAX_BYTES // 10**6} MB).")
        closest: list[str] = []
        for reading in _readings(source):
            # A DataFrame's rows count from 0, as its positions do.
            rows = enumerate(reading, 1 if isinstance(source, Path) else -1)
            for _, cells in islice(rows, HEADER_WITHIN):
                header = [column_name(cell) for cell in cells]
                if set(required) <= set(header):
                    return _body(
                        path, header, rows, [name for name in dict.fromkeys([*required, *optional]) if name in header]
                    )
                closest = max(closest, header, key=lambda names: (len(set(required) & set(names)), len(names)))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, csv.Error, BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    missing = [name for name in required if name not in closest]
    found = some(name[:30] for name in closest if name) or "nothing"
    raise MissingColumns(
        f"{path} needs a header row with {', '.join(required)}. It lacks {', '.join(missing)}; found: {found}."
    )


def _readings(path: Sheet) -> Iterator[Rows]:
    """Each way to read the file as rows: its sheets, or its text under each separator."""
    if isinstance(path, pd.DataFrame):
        _require_few(sheet_name(path), len(path))
        table = path.reset_index(drop=not any(path.index.names) or path.index.name in path.columns)
        yield [list(map(str, table.columns)), *table.astype("str").fillna("").to_numpy().tolist()]
    elif path.suffix.lower() == ".parquet":
        _require_few(str(path), pyarrow.parquet.read_metadata(path).num_rows)
        yield from _readings(pd.read_parquet(path))
    elif path.suffix.lower() in (".xlsx", ".xlsm"):
        sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, nrows=MAX_ROWS + HEADER_WITHIN)
        yield from (sheet.fillna("").to_numpy().tolist() for sheet in sheets.values())
    else:
        text = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
        if text is None:
            raise InputError(f"{path} is not text. Save it as CSV in UTF-8, as .xlsx or as Parquet.")
        for separator in SEPARATORS:
            yield csv.reader(io.StringIO(str(text), newline=""), delimiter=separator, skipinitialspace=True)


def _require_few(path: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")


def _body(path: str, header: list[str], rows: Iterator[tuple[int, Sequence[str]]], wanted: list[str]) -> pd.DataFrame:
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise InputError(f"{path} has two columns called {some(twice)}.")
    positions, width = [header.index(name) for name in wanted], len(header)
    kept, spilled = {}, []
    for number, cells in rows:
        if "".join(cells[width:]).strip():
            spilled.append(number)
        elif "".join(cells).strip():
            kept[number] = [cells[position].strip() if position < len(cells) else "" for position in positions]
            _require_few(path, len(kept))
    if spilled:
        raise InputError(
            f"{path}: rows {some(spilled)} have more cells than the header. Quote values that hold the separator."
        )
    if not kept:
        raise InputError(f"{path} has a header but no rows.")
    table = pd.DataFrame(list(kept.values()), list(kept), wanted)
    # One spelling for accents, and no apostrophe of the kind that keeps a spreadsheet from running a cell.
    return table.apply(lambda column: column.str.normalize("NFC").str.replace(r"^'([=+\-@])", r"\1", regex=True))


def whole_numbers(cells: pd.Series) -> pd.Series:
    """`1.0` and `1,00` as `1`; other text as it is."""
    return cells.str.replace(r"^(\d+)[.,]0*$", r"\1", regex=True)
