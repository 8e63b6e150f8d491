"""The layouts in which a table says who is in which split, and the names that it gives its roles and columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cvrunner.cohort.blanks import mask_missing
from cvrunner.cohort.headers import FOLD_COLUMN, header_words
from cvrunner.cohort.sheets import HeaderNotFound, whole_numbers
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import Design
from cvrunner.core.phrases import quoted, truncated_list
from cvrunner.splits.members import ROLES, TEST, TRAIN, VALIDATION

ROLE_WORDS = {
    **dict.fromkeys(("train", "training", "trn", "trainval", "train val"), TRAIN),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev", "tune", "tuning"), VALIDATION),
    **dict.fromkeys(("test", "testing", "holdout", "hold out", "heldout", "held out"), TEST),
}
ROLE_COLUMNS = ("role", "split", "set", "subset", "partition", "phase", "dataset", "data split", "split set")
# `fold_0`, `Split 3`, `cv1`
WIDE_FOLD_COLUMN = re.compile(r"((k|cv|outer) ?)?(fold|split|cv|repeat) ?\d+")
ID_COLUMNS = re.compile(
    r"(patient|case|subject|participant|slide|image|img|file|sample|study|lesion) ?(id|name|path)?|id"
)
SPLIT_COLUMNS = ["repeat", "fold", "inner"]
MAX_SPLIT_VALUES = 100
ALWAYS_IN_TRAINING = "-1"  # as in scikit-learn's PredefinedSplit
BOOLEANS = {"true": True, "1": True, "yes": True, "x": True, "false": False, "0": False, "no": False, "": False}


def role_of(word: str) -> int | None:
    """Returns the role that a cell, a column or a key names, such as `val` or `train_patients`."""
    return ROLE_WORDS.get(re.sub(r" (patients|ids|slides|cases|images|set)$", "", header_words(word)))


def entries_of(ids: pd.Series, column: str, role: int | pd.Series, listed_once: bool = False) -> pd.DataFrame:
    """Returns the entries of one split. An id that is `listed_once` implicitly trains in the repeat's other splits."""
    columns = {"id": ids, "column": column, "where": "row " + ids.index.astype("str"), "role": role}
    return pd.DataFrame(dict.fromkeys(SPLIT_COLUMNS, "0") | columns | {"listed_once": listed_once}, ids.index)


@dataclass(frozen=True)
class Layouts:
    path: str
    design: Design
    cohort_columns: Sequence[str]  # what the cohort calls its patients, images and units
    fold_column: str | None

    def id_column(self, header: Sequence[str]) -> str | None:
        """Returns the column of ids, if there is one.

        An unnamed first column counts, because pandas saves an index so.
        """
        usual = [name for name in header if ID_COLUMNS.fullmatch(header_words(name))]
        unnamed = [""] if list(header[:1]) == [""] else []
        return next((name for name in (*self.cohort_columns, *usual, *unnamed) if name in header), None)

    def choose(self, header: list[str]) -> list[str]:
        by_role = [name for name in header if role_of(name) is not None]
        by_role = by_role if len(by_role) > 1 else []
        if (ids := self.id_column(header)) is None:
            return by_role
        if self.fold_column:
            values = [self.fold_column] if self.fold_column in header else []
        else:
            values = _long_columns(header) or _wide_columns(header) or by_role
        return [ids, *values, *(name for name in ("repeat", "inner") if name in header)] if values else []

    def refusal(self, error: HeaderNotFound) -> InputError:
        header = error.closest(lambda name: self.id_column([name]) is not None)
        found = truncated_list(filter(None, header), 20) or "nothing"
        needed = self.fold_column or ("fold" if self.design == "cv" else "role")
        return InputError(
            f"{self.path} needs a header row with patient and {needed}, or with train and test; found: {found}. "
            f"--patient-column and --fold-column name other columns.{error.advice}"
        )

    def entries(self, cells: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
        """Returns the entries of a table that has the columns of `choose`, and notes on how it was read."""
        header, ids = list(cells), self.id_column(list(cells))
        by_role = cells[[name for name in header if role_of(name) is not None and name != self.fold_column]]
        if not by_role.empty and (ids is None or not _are_booleans(by_role)):
            return _ids_under_roles(by_role), []
        assert ids is not None
        self._require_filled(cells[ids], ids or "the first column")
        if not by_role.empty:
            return self._boolean_roles(cells[ids], by_role), []
        values = [name for name in header[1:] if name not in ("repeat", "inner")]
        if _wide_columns(values) and not self.fold_column:
            return self._wide_table(cells[ids], cells[values]), []
        entries, notes = self._long_table(cells[ids], cells[values])
        for level in ("repeat", "inner"):
            if level in cells:
                entries[level] = self._require_filled(_normalise_cells(cells[level]), f"`{level}`")
        return entries, notes

    def _require_filled(self, cells: pd.Series, what: str, advice: str = "") -> pd.Series:
        if len(rows := cells.index[cells == ""]):
            raise InputError(f"{self.path}: {what} is blank in row {truncated_list(rows)}.{advice}")
        return cells

    def _long_table(self, ids: pd.Series, values: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
        """Reads a long table, in which one column gives each row's fold or its role, or two columns give both."""
        values = values.apply(_normalise_cells)
        roles = [name for name in values if name == "role" or _are_roles(values[name])]
        folds = [name for name in values if name not in roles]
        # `dataset` and its like may hold anything.
        folds = [name for name in folds if FOLD_COLUMN.fullmatch(header_words(name))] or ([] if roles else folds)
        role, fold = self._one_of(roles, "role"), self._one_of(folds, "fold")
        if role and fold and (values[fold].nunique() == 1 or (values.groupby(ids)[fold].nunique() > 1).any()):
            fold_names = self._require_filled(values[fold], f"`{fold}`")
            return self._roles(ids, values[role]).assign(fold=fold_names), []
        used = role if role and (self.design == "fixed-split" or not fold) else fold
        assert used
        notes = []
        if unused := [name for name in values if name != used]:
            notes.append(f"The splits follow the column `{used}`, and not {truncated_list(unused)}. See --fold-column.")
        return (self._roles if used == role else self._folds)(ids, values[used]), notes

    def _one_of(self, names: list[str], usual: str) -> str | None:
        if len(names) > 1 and usual not in names:
            raise InputError(
                f"{self.path}: any of {truncated_list(names)} may give the {usual}. Name one with --fold-column."
            )
        return usual if usual in names else next(iter(names), None)

    def _roles(self, ids: pd.Series, cells: pd.Series) -> pd.DataFrame:
        self._require_filled(cells, f"`{cells.name}`")
        roles = cells.map({word: role_of(word) for word in cells.unique()})
        if (unknown := roles.isna()).any():
            raise InputError(
                f"{self.path}: `{cells.name}` must be {', '.join(ROLES)}, not {quoted(cells[unknown].unique())}; "
                f"see row {truncated_list(cells.index[unknown])}."
            )
        return entries_of(ids, str(ids.name), roles.astype(int))

    def _folds(self, ids: pd.Series, cells: pd.Series) -> pd.DataFrame:
        self._require_filled(cells, f"`{cells.name}`", " Give each patient a fold, or -1 for one who only trains.")
        words = set(cells.unique())
        training = {word for word in words if word == ALWAYS_IN_TRAINING or role_of(word) == TRAIN}
        folds = words - training
        numbered = set(filter(str.isdigit, folds)) or {word for word in folds if word[-1].isdigit() and word[0] != "-"}
        if odd := {word for word in folds - numbered if numbered or word.startswith("-") or role_of(word) is not None}:
            raise InputError(
                f"{self.path}: `{cells.name}` has {quoted(odd)} beside its folds "
                f"(row {truncated_list(cells.index[cells.isin(odd)])}). "
                "Each patient needs a fold, or -1 to only train. Take a separate test set out of the cohort, and "
                "score it with `cvrunner predict`."
            )
        if not folds:
            raise InputError(f"{self.path}: `{cells.name}` holds out no patient.")
        trains = cells.isin(training)
        entries = entries_of(ids, str(ids.name), trains.map({True: TRAIN, False: TEST}), listed_once=True)
        return entries.assign(fold=cells.mask(trains, min(folds)))

    def _wide_table(self, ids: pd.Series, values: pd.DataFrame) -> pd.DataFrame:
        """Reads a wide table, which has one column for each fold or for each repeat."""
        values = values.apply(_normalise_cells)
        if _are_booleans(values):
            marks = values.map(BOOLEANS.__getitem__)
            # The mark that each patient has once is the one that holds it out.
            held_out = next((each for each in (marks, ~marks) if (each.sum(axis=1) <= 1).all()), None)
            if held_out is None:
                raise InputError(f"{self.path}: each patient must be marked in just one of {truncated_list(values)}.")
            values = held_out.map({True: "test", False: "train"}.__getitem__)
        if all(_are_roles(values[name]) for name in values):
            return pd.concat(self._roles(ids, values[name]).assign(fold=name) for name in values)
        return pd.concat(self._folds(ids, values[name]).assign(repeat=name) for name in values)

    def _boolean_roles(self, ids: pd.Series, by_role: pd.DataFrame) -> pd.DataFrame:
        """Reads a table with a boolean column for each role, as CLAM's splits_K_bool.csv is."""
        marks = by_role.apply(_normalise_cells).map(BOOLEANS.__getitem__)
        return pd.concat(entries_of(ids[marks[name]], str(ids.name), _role(name)) for name in marks)


def _ids_under_roles(by_role: pd.DataFrame) -> pd.DataFrame:
    """Reads a table with a column of ids for each role, as CLAM's splits_K.csv is."""
    columns = (cells[cells != ""] for _, cells in by_role.items())
    return pd.concat(entries_of(ids, "", _role(str(ids.name))) for ids in columns)


def _role(name: str) -> int:
    role = role_of(name)
    assert role is not None
    return role


def _long_columns(header: Sequence[str]) -> list[str]:
    return [name for name in header if FOLD_COLUMN.fullmatch(header_words(name)) or header_words(name) in ROLE_COLUMNS]


def _wide_columns(header: Sequence[str]) -> list[str]:
    return [name for name in header if WIDE_FOLD_COLUMN.fullmatch(header_words(name))]


def _normalise_cells(cells: pd.Series) -> pd.Series:
    return whole_numbers(mask_missing(cells).str.normalize("NFKC").str.lower().str.replace("^[−–]", "-", regex=True))


def _are_roles(cells: pd.Series) -> bool:
    """Returns whether the column holds roles other than training, and no fold numbers."""
    words = set(cells.unique()) - {""}
    return bool(set(map(role_of, words)) - {TRAIN, None}) and not any(word[-1].isdigit() for word in words)


def _are_booleans(cells: pd.DataFrame) -> bool:
    return bool(cells.apply(_normalise_cells).isin(list(BOOLEANS)).all(axis=None))
