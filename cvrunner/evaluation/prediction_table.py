"""Reads a table of predictions that were made anywhere."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from cvrunner.cohort.blanks import AMBIGUOUS_MISSING, mask_missing
from cvrunner.cohort.cohort import count_exclusions
from cvrunner.cohort.headers import FOLD_COLUMN, header_words, missing_columns_error
from cvrunner.cohort.labelling import LabelParser
from cvrunner.cohort.sheets import FileOptions, HeaderNotFound, TableSource, read_sheet, sheet_name, whole_numbers
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import bullets, quoted, truncated_list
from cvrunner.evaluation.class_columns import class_columns, label_words, read_class_columns
from cvrunner.evaluation.predictions import patient_columns
from cvrunner.targets.interface import Target

REQUIRED = ("patient", "label", "method", "probability")
OPTIONAL = ("backbone", "repeat", "fold", "group", "unit")
NO_FOLDS = "none"  # as --fold-column
SPLIT_COLUMN = re.compile(r"(split|partition)( ?(id|idx|index|no|num|number))?")
NOT_HELD_OUT = r"-\d+|train(ing)?"
ROUNDED_BY = 0.00501  # a probability with two decimals, at most


@dataclass(frozen=True)
class TableReading:
    """It says how to open a table of predictions, and how to read its columns and labels."""

    columns: Mapping[str, str] = field(default_factory=dict)  # a role to its column, where that has another name
    labelling: LabelParser = field(default_factory=LabelParser)
    file_options: FileOptions = field(default_factory=FileOptions)


def read_predictions(source: TableSource, reading: TableReading) -> tuple[pd.DataFrame, Target, list[str]]:
    """Returns a table of `patient_columns`, its target and notes. Several classes are in the order of their columns."""
    table, notes = _cells(source, reading)
    words = label_words(table, reading.labelling)
    notes += count_exclusions(table["patient"], words.reasons, "row")[1]
    table = table.assign(label=words.labels)[words.reasons == ""]
    if table.empty:
        raise InputError(f"Nothing is left of {sheet_name(source)}. {' '.join(notes)}")

    columns = [name for name in table if name.startswith("probability")]
    probabilities = table[columns].apply(_probability)
    faults = {f"`{name}` is blank": table[name] == "" for name in table if name not in ("backbone", "predicted")}
    for name in columns:
        faults[f"`{name}` is not a number from 0 to 1"] = ~probabilities[name].between(0, 1) & (table[name] != "")
    if len(columns) > 1:
        excess = (probabilities.sum(axis=1, skipna=False) - 1).abs()
        faults["the probabilities do not add up to 1"] = excess > ROUNDED_BY * len(columns)
    if "fold" in table:
        trained = table["fold"].str.lower().str.fullmatch(NOT_HELD_OUT)
        faults[f"the fold {quoted(table['fold'][trained].unique())} means training data, not held out,"] = trained
    who = table["patient"].replace("", "a patient") + " (row " + table.index.astype("str") + ")"
    if problems := [f"{fault} for {truncated_list(who[rows])}" for fault, rows in faults.items() if rows.any()]:
        raise InputError(bullets(f"{sheet_name(source)} cannot be compared:", problems))

    reading.labelling.require_named_labels(words)
    defaults = {"repeat": "0", "fold": "0", "backbone": "", "group": None}
    table = table.assign(**probabilities, **{name: value for name, value in defaults.items() if name not in table})
    if len(columns) > 1:
        table, target, more = read_class_columns(table, reading.labelling, sheet_name(source))
        return table.filter(patient_columns(target)), target, notes + more
    labels, target = reading.labelling.classes(table["label"])
    if lacking := [name for name in target.column_names("probability") if name not in table]:
        wanted = truncated_list(lacking)
        raise InputError(f"{sheet_name(source)} has one `probability`, but its classes need a column each: {wanted}.")
    return table.assign(label=labels).filter(patient_columns(target)), target, notes


def _probability(cells: pd.Series) -> pd.Series:
    # A probability has no thousands, so a comma can only be its decimal mark.
    text = cells.str.replace(",", ".")
    number = pd.to_numeric(text.str.removesuffix("%").str.strip(), errors="coerce")
    return number.where(~text.str.endswith("%"), number / 100)


def _cells(source: TableSource, reading: TableReading) -> tuple[pd.DataFrame, list[str]]:
    """Returns the columns under the names of their roles, with missing values as empty text, and notes."""
    named = {role: name for role, name in reading.columns.items() if (role, name) != ("fold", NO_FOLDS)}
    required = {role: role for role in REQUIRED} | named
    columns: dict[str, str] = {}

    def choose(header: list[str]) -> list[str]:
        wanted = dict(required)
        if wanted["probability"] not in header and (of_classes := class_columns(header)):
            del wanted["probability"]
            wanted |= {name: name for name in (*of_classes, "predicted") if name in header}
        if not set(wanted.values()) <= set(header):
            return []
        optional = {role: role for role in OPTIONAL if role in header and role not in (*named.values(), "fold")}
        folds = {} if "fold" in reading.columns else _fold_column(header, sheet_name(source))
        columns.clear()
        columns.update(optional | folds | wanted)
        return list(columns.values())

    try:
        sheet = read_sheet(source, choose, reading.file_options)
    except HeaderNotFound as error:
        raise missing_columns_error(source, required, error) from None
    table, notes = pd.DataFrame({role: sheet.cells[name] for role, name in columns.items()}), sheet.notes
    for role in table.columns.intersection([*OPTIONAL, "method"]):
        cells = mask_missing(table[role], AMBIGUOUS_MISSING if role in ("method", "backbone") else ())
        # A patient named NA may be a group of its own.
        table[role] = cells.mask(table[role] == table["patient"], table[role]) if role == "group" else cells
    for role in table.columns.intersection(["repeat", "fold"]):
        table[role] = whole_numbers(table[role])
    table = table.drop(columns=[role for role in OPTIONAL if role in table and (table[role] == "").all()])
    if "fold" in table and "fold" not in named and columns["fold"] != "fold":
        notes = [*notes, f"The column `{columns['fold']}` was taken for the folds. See --fold-column."]
    return table, notes


def _fold_column(header: list[str], path: str) -> dict[str, str]:
    """Finds the column of folds, or refuses to guess, because unnoticed folds make the tests anticonservative."""
    likely = [name for name in header if FOLD_COLUMN.fullmatch(header_words(name))]
    possible = [name for name in header if re.search(r"(?<!scaf)(?<!mani)fold", name)]
    splits = [name for name in header if SPLIT_COLUMN.fullmatch(header_words(name))]
    sure = ["fold"] if "fold" in header else likely or ([] if possible else splits)
    if len(sure) == 1:
        return {"fold": sure[0]}
    if sure or possible:
        raise InputError(
            f"{path}: the folds may be in {truncated_list(sure or possible)}. Name their column with --fold-column, or "
            f"give --fold-column {NO_FOLDS} if these predictions are of one test set."
        )
    return {}
