"""Tables that know their header: DataFrames and Parquet files. Rows count from 0, as their positions do."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cvrunner.cohort.sheets.grid import Grid, require_bytes, require_size


class FrameGrid(Grid):
    """A DataFrame as text. Its rows are numbered from 0, by their position."""

    def __init__(self, table: pd.DataFrame) -> None:
        require_size("The DataFrame", *table.shape)
        self._table = _with_its_index(table)

    @property
    def top(self) -> list[list[str]]:
        return [list(map(str, self._table.columns))]

    def body(self, header: int, positions: Sequence[int]) -> pd.DataFrame:
        return _as_text(self._table.iloc[:, list(positions)])


class ParquetGrid(Grid):
    """Reads only the columns that are asked for: another may hold embeddings or whole images."""

    def __init__(self, path: Path) -> None:
        self._path, self._facts, self._schema = path, pq.read_metadata(path), pq.read_schema(path)
        require_size(str(path), self._facts.num_rows, len(self._schema))
        self._names = list(map(str, _with_its_index(self._schema.empty_table().to_pandas()).columns))
        # pandas stores an index of consecutive numbers only as a note.
        indexes = (self._schema.pandas_metadata or {}).get("index_columns", [])
        self._names += [each["name"] for each in indexes if isinstance(each, dict) and each["name"] not in self._names]

    @property
    def top(self) -> list[list[str]]:
        return [[name for name in self._names if name]]

    def body(self, header: int, positions: Sequence[int]) -> pd.DataFrame:
        wanted = [self.top[0][position] for position in positions]
        stored = [name for name in wanted if name in self._schema.names]
        self._require_small(stored)
        table = _with_its_index(pd.read_parquet(self._path, columns=stored))
        return _as_text(table.rename(columns=str)[wanted])

    def _require_small(self, names: list[str]) -> None:
        what = f"What is read of {self._path}"
        groups = map(self._facts.row_group, range(self._facts.num_row_groups))
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        read = [chunk for chunk in chunks if {chunk.path_in_schema, chunk.path_in_schema.partition(".")[0]} & {*names}]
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
    cells = (
        table.set_axis(range(table.shape[1]), axis=1).astype("str").fillna("").apply(lambda column: column.str.strip())
    )
    return cells[(cells != "").any(axis=1)]
