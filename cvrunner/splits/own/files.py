"""Gathers the entries of one split file, of several, or of a folder of them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from cvrunner.cohort.sheets import FileOptions, HeaderNotFound, read_list, read_sheet
from cvrunner.cohort.sheets.grid import as_input_error, require_bytes
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import Design
from cvrunner.core.phrases import naturally_sorted, truncated_list
from cvrunner.splits.members import TEST
from cvrunner.splits.own.layouts import MAX_SPLIT_VALUES, ROLE_WORDS, SPLIT_COLUMNS, Layouts, entries_of, role_of
from cvrunner.splits.own.matching import IdColumns

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".json")
MAX_FILES = 1000


@dataclass(frozen=True)
class SplitFiles:
    paths: Sequence[Path]
    fold_column: str | None = None
    file_options: FileOptions = field(default_factory=FileOptions)

    @property
    def name(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"{self.paths[0].name or self.paths[0]}{more}"

    def entries(self, design: Design, names: IdColumns) -> tuple[pd.DataFrame, list[str]]:
        """Returns one row for each id in each split, and notes on how the files were read.

        The columns are repeat, fold and inner, each counted from 0, and id, column, where and role.
        """
        paths, tables, notes = self._files(), [], []
        for path in paths:
            table, file_notes = self._entries_of(path, design, names, alone=len(paths) == 1)
            if len(paths) > 1:
                if table.groupby(SPLIT_COLUMNS).ngroups > 1:
                    raise InputError(f"--splits: {path.name} holds several splits, so give it alone.")
                table = table.assign(fold=_split_named_by(path), where=f"{path.name} " + table["where"])
            tables.append(table)
            notes += file_notes
        entries = pd.concat(tables, ignore_index=True)
        if (entries["role"] == entries["role"].max()).all():  # each file lists only those whom it holds out
            entries["listed_once"] = True
        for level in SPLIT_COLUMNS:
            order = naturally_sorted(entries[level].unique())
            if len(order) > MAX_SPLIT_VALUES:
                raise InputError(
                    f"`{level}` in {self.name} has {len(order):,} values; the limit is {MAX_SPLIT_VALUES}."
                )
            entries[level] = pd.Index(order).get_indexer(entries[level])
        return entries, list(dict.fromkeys(notes))

    def _files(self) -> list[Path]:
        files = []
        buckets.fetch(*self.paths)
        for path in self.paths:
            if not path.exists():
                raise InputError(f"--splits: there is no file {path}.")
            files += _tables_in(path) if path.is_dir() else [path]
        if not 0 < len(files) <= MAX_FILES:
            raise InputError(f"--splits: {self.name} holds {len(files):,} tables; it takes 1 to {MAX_FILES:,}.")
        if len({_words(path) for path in files}) < len(files):
            raise InputError(f"--splits: each file needs a name of its own: {truncated_list(files)}.")
        return files

    def _entries_of(self, path: Path, design: Design, names: IdColumns, alone: bool) -> tuple[pd.DataFrame, list[str]]:
        if path.suffix.lower() == ".json":
            return _json_entries(path), []
        layouts = Layouts(str(path), design, names.columns, self.fold_column)
        try:
            sheet = read_sheet(path, layouts.choose, self.file_options)
        except HeaderNotFound as error:
            if alone or not (listed := read_list(path, self.file_options)):
                raise layouts.refusal(error) from None
            return _list_entries(path, listed.cells[0], layouts), listed.notes
        entries, notes = layouts.entries(sheet.cells)
        return entries, [*sheet.notes, *notes]


def _tables_in(folder: Path) -> list[Path]:
    """Returns a folder's tables, without the two further copies that CLAM writes of each split."""
    inside = sorted(folder.iterdir())
    copies = {f"{each.stem}_{kind}.csv" for each in inside if each.suffix == ".csv" for kind in ("bool", "descriptor")}
    tables = [each for each in inside if each.suffix.lower() in SUFFIXES and each.name[0] not in ".~"]
    return [each for each in tables if each.name not in copies]


def _words(path: Path) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+|\d+", f"{path.parent.name} {path.stem}".lower()))


def _split_named_by(path: Path) -> str:
    """Returns the file's name without its role, so that `fold1_train.csv` and `fold1_test.csv` are one split."""
    return " ".join(word for word in _words(path) if word not in ROLE_WORDS)


def _list_entries(path: Path, ids: pd.Series, layouts: Layouts) -> pd.DataFrame:
    """Reads a list of ids whose role is in the file's name. Without a role, they are a fold's held-out patients."""
    column = ids.iloc[0].lower() if layouts.id_column([ids.iloc[0].lower()]) else ""
    ids = ids[1:] if column else ids
    roles = {ROLE_WORDS[word] for word in _words(Path(path.name)) if word in ROLE_WORDS}
    if len(roles) > 1:
        raise InputError(f"--splits: the name {path.name} says more than one role.")
    return entries_of(ids, column, min(roles, default=TEST))


def _json_entries(path: Path) -> pd.DataFrame:
    """Reads nnU-Net's list of {train, val}, STAMP's {splits: [{train_patients, test_patients}]}, or one split."""
    with as_input_error(str(path)):
        require_bytes(str(path), path.stat().st_size)
        document = json.loads(path.read_bytes(), parse_int=str, parse_float=str)
    document = document.get("splits", [document]) if isinstance(document, dict) else document
    tables = []
    for fold, split in enumerate(document if isinstance(document, list) else ()):
        lists = {key: ids for key, ids in split.items() if isinstance(ids, list)} if isinstance(split, dict) else {}
        for key, ids in lists.items():
            if (role := role_of(key)) is None or not all(isinstance(each, str) for each in ids):
                raise InputError(f"{path}: `{key}` is not a list of ids under train, val or test.")
            column = "patient" if key.endswith("patients") else ""
            entries = entries_of(pd.Series(ids, dtype="str").str.strip(), column, role)
            tables.append(entries.assign(fold=str(fold), where=f"{key} of split {fold}"))
    if not tables:
        raise InputError(f'{path} must hold a list of splits such as {{"train": [...], "test": [...]}}.')
    return pd.concat(tables)
