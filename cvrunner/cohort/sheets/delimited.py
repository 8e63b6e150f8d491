"""Reads tables that are saved as text, under any of the usual separators."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes

from cvrunner.cohort.sheets.grid import MAX_HEADER_ROW, Grid, require_bytes, require_size, table_of_rows
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import truncated_list

SEPARATORS = ",;\t|"
USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
SET_ENCODING = "set `encoding`, for example to gbk or shift_jis"


def text_grids(path: Path, encoding: str | None) -> list["TextGrid"]:
    require_bytes(str(path), path.stat().st_size)
    encodings = [encoding] if encoding else USUAL_ENCODINGS
    # By their order and not by the library's taste, which can take valid UTF-8 for Windows-1252.
    valid = from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=float("inf"))
    decoded = min(valid, key=lambda match: match.encoding == "cp1252", default=None)
    if decoded is None and encoding:
        raise InputError(f"{path} is not text in {encoding}, as `encoding` says.")
    if decoded is None:
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8, as .xlsx or as Parquet, "
            f"or {SET_ENCODING}."
        )
    # Nearly any bytes are valid in Windows-1252.
    assumed = not encoding and decoded.encoding == "cp1252"
    warning = f"{path.name} was read as Windows-1252. If its letters look wrong, {SET_ENCODING}." if assumed else ""
    return [TextGrid(path, str(decoded), separator, warning) for separator in SEPARATORS]


class TextGrid(Grid):
    def __init__(self, path: Path, text: str, separator: str, warning: str) -> None:
        self._path, self._text, self._separator, self.warning = path, text, separator, warning
        self._continued: dict[int, list[str]] = {}  # the lines of each record that has several, by the first's number

    @cached_property
    def head(self) -> list[list[str]]:
        rows = []
        try:
            for cells in islice(self._records(), MAX_HEADER_ROW):
                rows.append(cells)
        except InputError as error:  # this may not be the file's separator
            self.error = str(error)
        return rows

    def body(self, header: int, positions: Sequence[int]) -> pd.DataFrame:
        width, spilled = len(self.head[header]) if header >= 0 else 1, []
        require_size(str(self._path), 0, width)

        def rows() -> Iterator[tuple[int, list[str]]]:
            for number, cells in islice(enumerate(self._records(), 1), header + 1, None):
                if "".join(cells[width:]).strip():
                    spilled.append(number)
                elif "".join(cells).strip():
                    yield number, _select_cells(cells, positions)

        table = table_of_rows(str(self._path), rows(), len(positions))
        self._require_no_row_inside_a_cell(table, positions)
        if spilled:
            raise InputError(
                f"{self._path}: rows {truncated_list(spilled)} have more cells than the header. "
                "Quote values that hold the separator."
            )
        return table

    def _records(self) -> Iterator[list[str]]:
        lines: list[str] = []  # of the record that is being read

        def remembered() -> Iterator[str]:
            for line in LINE.finditer(self._text):
                lines.append(line[0])
                yield line[0]

        first, self._continued = 1, {}
        try:
            for cells in csv.reader(remembered(), delimiter=self._separator, skipinitialspace=True):
                if len(lines) > 1:
                    # Python's reader would end an open quote at the next one, or at the end of the file.
                    trimmed = [re.sub(r'" +(?=[,;\t|]|[\r\n]|$)', '"', line) for line in lines]
                    next(csv.reader(trimmed, delimiter=self._separator, skipinitialspace=True, strict=True))
                    self._continued[first] = lines.copy()
                first += len(lines)
                lines.clear()
                yield cells
        except csv.Error as error:
            cause = self._open_quote(first) if len(lines) > 1 else f"Cannot read line {first} of {self._path}: {error}."
            raise InputError(cause) from None

    def _require_no_row_inside_a_cell(self, table: pd.DataFrame, positions: Sequence[int]) -> None:
        """Refuses two stray quotes, which make one valid cell of the rows between them.

        Unlike the lines of a free-text cell, those rows look like the table's others.
        """
        shapes = [set(map(_cell_pattern, table[column].unique())) - {""} for column in table] if self._continued else []

        def looks_like_a_row(line: str) -> bool:
            cells = line.split(self._separator)
            alike = sum(
                _cell_pattern(cell) in known
                for cell, known in zip(_select_cells(cells, positions), shapes, strict=True)
            )
            return len(cells) > max(1, *positions) and 2 * alike > sum(map(bool, shapes))

        for number, lines in self._continued.items():
            if sum(map(looks_like_a_row, lines)) > 1:
                raise InputError(self._open_quote(number))

    def _open_quote(self, line: int) -> str:
        return (
            f"{self._path}: line {line} opens a quote that it does not close, so the rows after it would become part "
            'of one cell. Remove that ", or close it.'
        )


def _select_cells(cells: Sequence[str], positions: Sequence[int]) -> list[str]:
    return [cells[position].strip() if position < len(cells) else "" for position in positions]


def _cell_pattern(cell: str) -> str:
    """Returns `scans/p12.png` as `a/0.a`, in which a word with a digit is 0 and any other is a."""
    return re.sub(r"[^\W_]+", lambda word: "a" if word[0].isalpha() else "0", cell.strip('"'))
