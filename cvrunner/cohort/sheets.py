"""Reads a table as people save it: CSV, TSV, Excel or Parquet. Every cell stays text."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd
import pyarrow.parquet
from charset_normalizer import from_bytes

from cvrunner.errors import InputError, some

MAX_BYTES = 250_000_000
MAX_ROWS = 2_000_000
HEADER_WITHIN = 50  # rows
SEPARATORS = ",;\t|"
EVIDENT_CLASSES = [("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"), ("benign", "malignant")]

Rows = Iterable[Sequence[str]]


def read_sheet(path: Path, required: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
    """The named columns that exist, stripped, without empty rows, and indexed by their row number in the file."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than a table may be ({MAX_BYTES // 10**6} MB).")
        closest: list[str] = []
        for reading in _readings(path):
            rows = enumerate(reading, 1)
            for _, cells in islice(rows, HEADER_WITHIN):
                header = [cell.strip().lower() for cell in cells]
                if set(required) <= set(header):
                    return _body(path, header, rows, [name for name in (*required, *optional) if name in header])
                closest = max(closest, header, key=lambda names: (len(set(required) & set(names)), len(names)))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, csv.Error, BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    missing = [name for name in required if name not in closest]
    found = some(name[:30] for name in closest if name) or "nothing"
    raise InputError(
        f"{path} needs a header row with {', '.join(required)}. It lacks {', '.join(missing)}; found: {found}."
    )


def _readings(path: Path) -> Iterator[Rows]:
    """Each way to read the file as rows: its sheets, or its text under each separator."""
    if path.suffix.lower() == ".parquet":
        _require_few(path, pyarrow.parquet.read_metadata(path).num_rows)
        table = pd.read_parquet(path)
        yield [list(table.columns), *table.astype("str").fillna("").to_numpy().tolist()]
    elif path.suffix.lower() in (".xlsx", ".xlsm"):
        sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, nrows=MAX_ROWS + HEADER_WITHIN)
        yield from (sheet.fillna("").to_numpy().tolist() for sheet in sheets.values())
    else:
        text = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
        if text is None:
            raise InputError(f"{path} is not text. Save it as CSV in UTF-8, as .xlsx or as Parquet.")
        for separator in SEPARATORS:
            yield csv.reader(io.StringIO(str(text), newline=""), delimiter=separator, skipinitialspace=True)


def _require_few(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")


def _body(path: Path, header: list[str], rows: Iterator[tuple[int, Sequence[str]]], wanted: list[str]) -> pd.DataFrame:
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


def read_labels(cells: pd.Series, positive: str | None) -> tuple[pd.Series, tuple[str, str]]:
    """Labels as 0 or 1, and the names of the two classes."""
    words = whole_numbers(cells.str.lower())
    found = sorted(words.unique())
    if len(found) > 2:
        rows = (f"'{word}' (row {words.index[words == word][0]})" for word in found[:10])
        raise InputError(f"`label` must have two values, but has {len(found):,}: {', '.join(rows)}.")
    classes = next((pair for pair in EVIDENT_CLASSES if set(found) <= set(pair)), None)
    if positive is not None:
        wanted, known = whole_numbers(pd.Series([positive.strip().lower()]))[0], classes or found
        if wanted not in known:
            raise InputError(f"--positive is '{positive}', but the labels are {' and '.join(known)}.")
        classes = next((word for word in known if word != wanted), "other"), wanted
    if classes is None:
        raise InputError(f"The labels are {' and '.join(found)}. Say which the probabilities are of, with --positive.")
    named = classes if classes[1] not in ("1", "true", "yes") else ("negative", "positive")
    return (words == classes[1]).astype(int), named
