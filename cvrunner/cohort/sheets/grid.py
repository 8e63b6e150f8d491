"""The interface and the limits of every table format, and the formats that know their header: DataFrames and Parquet."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import pandas as pd

from cvrunner.core.errors import InputError

MAX_BYTES = 250_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 20_000
HEADER_WITHIN = 50  # rows
ROWS_AT_ONCE = 20_000


class Grid(ABC):
    """A table as rows of text, with its header among the first."""

    title = ""  # of a workbook's sheet
    hidden = False
    doubt = ""  # a sentence on what had to be assumed
    fault = ""  # a sentence on what cut `top` short

    @property
    @abstractmethod
    def top(self) -> list[list[str]]:
        """Returns the first rows, at most HEADER_WITHIN of them."""

    @abstractmethod
    def body(self, header: int, positions: Sequence[int]) -> pd.DataFrame:
        """Returns these columns under that row of `top`, stripped, without empty rows and indexed by row number."""


def table_of_rows(path: str, rows: Iterable[tuple[int, list[str]]], width: int) -> pd.DataFrame:
    """Builds a table from (row number, cells) in chunks, because Python's strings take several times the memory."""
    rows, pieces = iter(rows), [pd.DataFrame(columns=range(width), index=pd.Index([], int), dtype="str")]
    while piece := dict(islice(rows, ROWS_AT_ONCE)):
        pieces.append(pd.DataFrame(list(piece.values()), list(piece), dtype="str"))
        require_size(path, sum(map(len, pieces)), width)
    return pd.concat(pieces)


def require_size(path: str, rows: int, columns: int) -> None:
    for count, most, what in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > most:
            raise InputError(f"{path} has more than {most:,} {what}, which is the limit.")


def require_bytes(what: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{what} is larger than a table may be ({MAX_BYTES // 10**6} MB).")


@contextmanager
def refusing(path: str) -> Iterator[None]:
    """Turns any failure to read the file into an InputError."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each format's library has its own types for a damaged file
        raise InputError(f"Cannot read {path}: {error}") from None
