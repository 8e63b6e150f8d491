"""Reads a table of predictions that were made anywhere."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from cvrunner.cohort.blanks import MAY_BE_A_NAME, blanked
from cvrunner.cohort.headers import FOLD_COLUMN, missing_columns, plain
from cvrunner.cohort.labelling import Labelling
from cvrunner.cohort.left_out import account_for
from cvrunner.cohort.sheets import NoHeader, Opening, Sheet, read_sheet, sheet_name, whole_numbers
from cvrunner.core.errors import InputError
from cvrunner.core.outcome import Outcome
from cvrunner.core.phrases import bullets, quoted, some
from cvrunner.evaluation.aligned import PATIENT_COLUMNS

REQUIRED = ("patient", "label", "method", "probability")
OPTIONAL = ("backbone", "repeat", "fold", "group", "unit")
NO_FOLDS = "none"  # as --fold-column
SPLIT_COLUMN = re.compile(r"(split|partition)( ?(id|idx|index|no|num|number))?")
NOT_HELD_OUT = r"-\d+|train(ing)?"


@dataclass(frozen=True)
class TableReading:
    columns: Mapping[str, str] = field(default_factory=dict)  # a role to its column, where that has another name
    labelling: Labelling = field(default_factory=Labelling)
    opening: Opening = field(default_factory=Opening)


def read_predictions(source: Sheet, reading: TableReading) -> tuple[pd.DataFrame, Outcome, list[str]]:
    """PATIENT_COLUMNS, what the labels mean, and notes."""
    table, notes = _cells(source, reading)
    words = reading.labelling.words(table["label"])
    notes += account_for(table["patient"], words.reasons, "row")[1]
    table = table.assign(label=words.of_row)[words.reasons == ""]
    if table.empty:
        raise InputError(f"Nothing is left of {sheet_name(source)}. {' '.join(notes)}")

    # A probability has no thousands, so a comma can only be its decimal mark.
    text = table["probability"].str.replace(",", ".")
    probability = pd.to_numeric(text.str.removesuffix("%").str.strip(), errors="coerce")
    probability = probability.where(~text.str.endswith("%"), probability / 100)
    faults = {f"`{name}` is blank": table[name] == "" for name in table if name != "backbone"}
    faults["`probability` is not a number from 0 to 1"] = ~probability.between(0, 1) & (text != "")
    if "fold" in table:
        trained = table["fold"].str.lower().str.fullmatch(NOT_HELD_OUT)
        faults[f"the fold {quoted(table['fold'][trained].unique())} means training data, not held out,"] = trained
    who = table["patient"].replace("", "a patient") + " (row " + table.index.astype("str") + ")"
    if problems := [f"{fault} for {some(who[rows])}" for fault, rows in faults.items() if rows.any()]:
        raise InputError(bullets(f"{sheet_name(source)} cannot be compared:", problems))

    reading.labelling.require_named_labels(words)
    labels, outcome = reading.labelling.classes(table["label"])
    defaults = {"repeat": "0", "fold": "0", "backbone": "", "group": None}
    table = table.assign(label=labels, probability=probability, **{k: v for k, v in defaults.items() if k not in table})
    return table.filter(PATIENT_COLUMNS), outcome, notes


def _cells(source: Sheet, reading: TableReading) -> tuple[pd.DataFrame, list[str]]:
    """Under the names of their roles, with missing values as empty text."""
    named = {role: name for role, name in reading.columns.items() if (role, name) != ("fold", NO_FOLDS)}
    required = {role: role for role in REQUIRED} | named
    columns: dict[str, str] = {}

    def choose(header: list[str]) -> list[str]:
        if not set(required.values()) <= set(header):
            return []
        optional = {role: role for role in OPTIONAL if role in header and role not in (*named.values(), "fold")}
        folds = {} if "fold" in reading.columns else _fold_column(header, sheet_name(source))
        columns.clear()
        columns.update(optional | folds | required)
        return list(columns.values())

    try:
        sheet = read_sheet(source, choose, reading.opening)
    except NoHeader as error:
        raise missing_columns(source, required, error) from None
    table, notes = pd.DataFrame({role: sheet.cells[name] for role, name in columns.items()}), sheet.notes
    for role in table.columns.intersection([*OPTIONAL, "method"]):
        cells = blanked(table[role], MAY_BE_A_NAME if role in ("method", "backbone") else ())
        # A patient called NA may be a group of its own.
        table[role] = cells.mask(table[role] == table["patient"], table[role]) if role == "group" else cells
    for role in table.columns.intersection(["repeat", "fold"]):
        table[role] = whole_numbers(table[role])
    table = table.drop(columns=[role for role in OPTIONAL if role in table and (table[role] == "").all()])
    if "fold" in table and "fold" not in named and columns["fold"] != "fold":
        notes = [*notes, f"The column `{columns['fold']}` was taken for the folds. See --fold-column."]
    return table, notes


def _fold_column(header: list[str], path: str) -> dict[str, str]:
    """Folds that went unnoticed would make the tests far too bold."""
    likely = [name for name in header if FOLD_COLUMN.fullmatch(plain(name))]
    possible = [name for name in header if re.search(r"(?<!scaf)(?<!mani)fold", name)]
    splits = [name for name in header if SPLIT_COLUMN.fullmatch(plain(name))]
    sure = ["fold"] if "fold" in header else likely or ([] if possible else splits)
    if len(sure) == 1:
        return {"fold": sure[0]}
    if sure or possible:
        raise InputError(
            f"{path}: the folds may be in {some(sure or possible)}. Name their column with --fold-column, or give "
            f"--fold-column {NO_FOLDS} if these predictions are of one test set."
        )
    return {}
