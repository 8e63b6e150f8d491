"""The interface and limits of every table format, and the two that know their header: DataFrames and Parquet."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cvrunner.core.errors import InputError

MAX_BYTES = 250_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 25_000
MAX_HEADER_ROW = 50  # rows
CHUNK_ROWS = 20_000


class Grid(ABC):
    """A table as rows of text, with its header among the first."""

    title = ""  # of a workbook's sheet
    hidden = False
    warning = ""  # a sentence on what had to be assumed
    error = ""  # a sentence on the error that cut `head` short

    @property
    @abstractmethod
    def head(self) -> list[list[str]]:
        """Returns the first rows, at most MAX_HEADER_ROW of them."""

    @abstractmethod
    def body(self, header: int, positions: Sequence[int]) -> pd.DataFrame:
        """Returns these columns under that row of `head`, stripped, without empty rows and indexed by row number."""


def table_of_rows(path: str, rows: Iterable[tuple[int, list[str]]], width: int) -> pd.DataFrame:
    """Builds a table from (row number, cells) in chunks, because Python's strings take several times the memory."""
    rows, chunks = iter(rows), []
    while chunk := dict(islice(rows, CHUNK_ROWS)):
        chunks.append(pd.DataFrame(list(chunk.values()), list(chunk), dtype="str"))
        require_size(path, sum(map(len, chunks)), width)
    return pd.concat(chunks) if chunks else pd.DataFrame(columns=range(width), index=pd.Index([], int), dtype="str")


def flattened(table: pd.DataFrame) -> pd.Series:
    """Returns all cells as one column of text, row after row. One call on that is far faster than one a column."""
    return pd.Series(table.to_numpy(object).ravel(), dtype="str")


def changed_cells(table: pd.DataFrame, change: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
    """Applies a change to every cell of a table of text."""
    before = flattened(table)
    if (after := change(before)).equals(before):
        return table
    return pd.DataFrame(after.to_numpy(object).reshape(table.shape), table.index, table.columns, dtype="str")


def require_size(path: str, rows: int, columns: int) -> None:
    for count, most, what in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > most:
            raise InputError(f"{path} has more than {most:,} {what}, which is the limit.")


def require_bytes(what: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{what} is larger than a table may be ({MAX_BYTES // 10**6} MB).")


@contextmanager
def as_input_error(path: str) -> Iterator[None]:
    """Turns any failure to read the file into an InputError."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each format's library has its own types for a damaged file
        raise InputError(f"Cannot read {path}: {error}") from None


class FrameGrid(Grid):
    """A DataFrame as text. Its rows are numbered from 0, by their position."""

    def __init__(self, table: pd.DataFrame) -> None:
        require_size("The DataFrame", *table.shape)
        self._table = _with_its_index(table)

    @property
    def head(self) -> list[list[str]]:
        return [list(map(str, self._table.columns))]

    def body(self, header: int, positions: Sequence[int]) -> pd.DataFrame:
        return _as_text(self._table.iloc[:, list(positions)])


class ParquetGrid(Grid):
    """Reads only the columns that are asked for: another may hold embeddings or whole images."""

    def __init__(self, path: Path) -> None:
        self._path, self._metadata, self._schema = path, pq.read_metadata(path), pq.read_schema(path)
        require_size(str(path), self._metadata.num_rows, len(self._schema))
        self._names = list(map(str, _with_its_index(self._schema.empty_table().to_pandas()).columns))
        # pandas stores an index of consecutive numbers only as a note.
        indexes = (self._schema.pandas_metadata or {}).get("index_columns", [])
        self._names += [each["name"] for each in indexes if isinstance(each, dict) and each["name"] not in self._names]

    @property
    def head(self) -> list[list[str]]:
        return [[name for name in self._names if name]]

    def body(self, header: int, positions: Sequence[int]) -> pd.DataFrame:
        (names,), in_file = self.head, set(self._schema.names)
        wanted = [names[position] for position in positions]
        stored = [name for name in wanted if name in in_file]
        self._require_small(stored)
        table = _with_its_index(pd.read_parquet(self._path, columns=stored))
        return _as_text(table.rename(columns=str)[wanted])

    def _require_small(self, names: list[str]) -> None:
        what = f"What is read of {self._path}"
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        wanted = set(names)
        read = [chunk for chunk in chunks if {chunk.path_in_schema, chunk.path_in_schema.partition(".")[0]} & wanted]
        require_bytes(what, sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in read))
        # A long value that many rows share is stored once.
        size = 0
        for column in pq.read_table(self._path, columns=names, read_dictionary=names).columns:
            for chunk in column.chunks:
                if pa.types.is_dictionary(chunk.type) and not pa.types.is_primitive(chunk.type.value_type):
                    size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
        require_bytes(what, size)


def _with_its_index(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index(drop=not any(table.index.names) or table.index.name in table.columns)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    cells = table.set_axis(range(table.shape[1]), axis=1).astype("str")
    cells = changed_cells(cells, lambda every: every.fillna("").str.strip())
    return cells[(cells.to_numpy(object) != "").any(axis=1)]
