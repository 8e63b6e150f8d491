"""Reads a table of predictions that were made anywhere, with the columns that patients.csv has for its outcome."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cvrunner.cohort.blanks import AMBIGUOUS_MISSING, mask_missing
from cvrunner.cohort.cohort import count_exclusions
from cvrunner.cohort.headers import FOLD_COLUMN, header_words, missing_columns_error
from cvrunner.cohort.labelling import Labelling, LabelParser, ParsedLabels
from cvrunner.cohort.labels import normalise_label
from cvrunner.cohort.measurements import numbers_by_row
from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.sheets import HeaderNotFound, TableSource, read_sheet, sheet_name, whole_numbers
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import bullets, quoted, truncated_list
from cvrunner.evaluation.predictions import patient_columns
from cvrunner.targets.interface import MAX_CLASSES, Target
from cvrunner.targets.multiclass import Multiclass

OPTIONAL = ("backbone", "repeat", "fold", "group", "unit")
# A model decides by the first of these columns that it fills, and else by its probabilities.
DECIDING = ("decision", "predicted", "threshold")
NO_FOLDS = "none"  # as --fold-column
SPLIT_COLUMN = re.compile(r"(split|partition)( ?(id|idx|index|no|num|number))?")
CLASS_COLUMN = re.compile(r"probability[_ ](.+)")
NOT_HELD_OUT = r"-\d+|train(ing)?"
OTHER_OUTCOMES = {
    "risk": "For risks of an event, give --outcome survival and their --horizon.",
    "predicted": "For predicted measurements, give --outcome continuous.",
}
ROUNDED_BY = 0.00501  # a probability with two decimals, at most


def read_predictions(source: TableSource, options: ReadOptions) -> tuple[pd.DataFrame, Target, list[str]]:
    """Returns a table of `patient_columns`, its target and notes. Several classes are in the order of their columns."""
    labelling, path = options.labelling, sheet_name(source)
    table, notes = _cells(source, options)
    words = _label_words(table, labelling)
    notes += [*words.notes, *count_exclusions(table["patient"], words.reasons, "row")[1]]
    table = table.drop(columns=list(labelling.roles)).assign(label=words.labels)[words.reasons == ""]
    if table.empty:
        raise InputError(f"Nothing is left of {path}. {' '.join(notes)}")

    kind = labelling.unlabelled_target
    columns = _class_columns(list(table)) or kind.column_names("probability")
    read = _probability if kind.bounds == (0, 1) else _number
    probabilities = table[columns].apply(read)
    described = {name: f"`{name}`" for name in table} | {"label": labelling.described}
    faults = {
        f"{described[name]} is blank": table[name] == "" for name in table if name not in ("backbone", *_fitted(kind))
    }
    for name in columns:
        is_valid = probabilities[name].between(*kind.bounds) | (table[name] == "")
        faults[f"`{name}` is not a number{' from 0 to 1' * (read is _probability)}"] = ~is_valid
    if len(columns) > 1:
        excess = (probabilities.sum(axis=1, skipna=False) - 1).abs()
        faults["the probabilities do not add up to 1"] = excess > ROUNDED_BY * len(columns)
    if "fold" in table:
        trained = table["fold"].str.lower().str.fullmatch(NOT_HELD_OUT)
        faults[f"the fold {quoted(table['fold'][trained].unique())} means training data, not held out,"] = trained
    who = table["patient"].replace("", "a patient") + " (row " + table.index.astype("str") + ")"
    if problems := [f"{fault} for {truncated_list(who[rows])}" for fault, rows in faults.items() if rows.any()]:
        raise InputError(bullets(f"{sheet_name(source)} cannot be compared:", problems))

    defaults = {"repeat": "0", "fold": "0", "backbone": "", "group": None}
    table = table.assign(**probabilities, **{name: value for name, value in defaults.items() if name not in table})
    if isinstance(labelling, LabelParser):
        labelling.require_named_labels(words)
        table, target, more = _read_classes(table, labelling, path)
    else:
        (labels, target), more = labelling.labels(words, table.index), []
        fitted = {name: _number(mask_missing(table[name])) for name in _fitted(kind) if name in table}
        table = table.assign(label=labels, **fitted)
    return table.filter(patient_columns(target)), target, notes + more


def _fitted(kind: Target) -> Sequence[str]:
    """Returns the optional columns that say what a model made of its predictions."""
    return DECIDING if kind.predicts_classes else kind.interval_columns or kind.threshold_columns


def _read_classes(table: pd.DataFrame, labelling: LabelParser, path: str) -> tuple[pd.DataFrame, Target, list[str]]:
    if _class_columns(list(table)):
        table, target, positions = _read_class_columns(table, labelling, path)
    else:
        labels, target = labelling.classes(table["label"])
        if lacking := [name for name in target.column_names("probability") if name not in table]:
            wanted = truncated_list(lacking)
            raise InputError(f"{path} has one `probability`, but its classes need a column each: {wanted}.")
        table, positions = table.assign(label=labels), dict(zip(table["label"], labels, strict=True))
    table, notes = _read_decisions(table, target, positions, path)
    return table, target, notes


def _read_decisions(
    table: pd.DataFrame, target: Target, positions: dict[str, int], path: str
) -> tuple[pd.DataFrame, list[str]]:
    """Returns the table with decisions as labels and thresholds as numbers, and a note on a column of neither."""
    written = target.classification.written_labels(np.arange(len(target.classes)))
    positions = {str(name): label for label, name in enumerate(written)} | positions
    read, notes = {}, []
    for name in table.columns.intersection(DECIDING if "threshold" in target.threshold_columns else DECIDING[:-1]):
        cells, is_threshold = table[name], name == "threshold"
        values = _probability(cells) if is_threshold else cells.map(normalise_label).map(positions)
        if len(strays := cells[values.isna() & (mask_missing(cells) != "")].unique()):
            kind = "number" if is_threshold else "label"
            notes.append(f"The column `{name}` of {path} was not used, because {quoted(strays[:1])} is no {kind}.")
        else:
            read[name] = values.astype(float)
    found = pd.DataFrame(read, table.index).reindex(columns=DECIDING)
    return table.assign(decision=found["decision"].fillna(found["predicted"]), threshold=found["threshold"]), notes


def _probability(cells: pd.Series) -> pd.Series:
    # A probability has no thousands, so a comma can only be its decimal mark.
    text = cells.str.replace(",", ".")
    number = pd.to_numeric(text.str.removesuffix("%").str.strip(), errors="coerce")
    return number.where(~text.str.endswith("%"), number / 100)


def _number(cells: pd.Series) -> pd.Series:
    return numbers_by_row(cells, "Correct them.")


def _cells(source: TableSource, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """Returns the columns under the names of their roles, with missing values as empty text, and notes."""
    named = {role: name for role, name in options.columns.items() if (role, name) != ("fold", NO_FOLDS)}
    kind = options.labelling.unlabelled_target
    (predicted,) = kind.column_names("probability")
    required = {role: role for role in ("patient", *options.labelling.roles, "method", predicted)} | named
    columns: dict[str, str] = {}

    def choose(header: list[str]) -> list[str]:
        wanted = dict(required)
        if kind.predicts_classes and predicted not in header and (of_classes := _class_columns(header)):
            del wanted[predicted]
            wanted |= {name: name for name in of_classes}
        if not set(wanted.values()) <= set(header):
            return []
        present = (role for role in (*OPTIONAL, *_fitted(kind)) if role in header)
        optional = {role: role for role in present if role not in (*named.values(), "fold")}
        folds = {} if "fold" in options.columns else _fold_column(header, sheet_name(source))
        columns.clear()
        columns.update(optional | folds | wanted)
        return list(columns.values())

    try:
        sheet = read_sheet(source, choose, options.file_options)
    except HeaderNotFound as error:
        found = {header_words(cell) for row in error.rows for cell in row}
        hints = [hint for name, hint in OTHER_OUTCOMES.items() if name in found and predicted not in found]
        raise InputError("\n".join([str(missing_columns_error(source, required, error)), *hints[:1]])) from None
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


def _class_columns(header: Sequence[str]) -> list[str]:
    """Returns the columns that hold a class's probability, or none if there is only one."""
    columns = [name for name in header if CLASS_COLUMN.fullmatch(name)]
    return columns if len(columns) > 1 else []


def _label_words(table: pd.DataFrame, labelling: Labelling) -> ParsedLabels:
    """Reads the labels. A word such as `none` is no missing value where it has a column."""
    words = labelling.parse(table)
    if not _class_columns(list(table)):
        return words
    spelt = table["label"].map(normalise_label)
    named = (words.labels == "") & spelt.isin(list(map(_class_of, _class_columns(list(table)))))
    return replace(words, labels=words.labels.mask(named, spelt), reasons=words.reasons.mask(named, ""))


def _class_of(column: str) -> str:
    return normalise_label(CLASS_COLUMN.sub(r"\1", column))


def _read_class_columns(
    table: pd.DataFrame, labelling: LabelParser, path: str
) -> tuple[pd.DataFrame, Target, dict[str, int]]:
    """Returns the table in its target's labels and column names, that target, and the label of each class's word."""
    columns = _class_columns(list(table))
    classes = list(map(_class_of, columns))
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{path} has {len(classes)} columns of probabilities; the limit is {MAX_CLASSES} classes.")
    if twice := [name for name, word in zip(columns, classes, strict=True) if classes.count(word) > 1]:
        raise InputError(f"{path} has several columns for one class: {truncated_list(twice)}.")
    if unknown := set(table["label"]) - set(classes):
        raise InputError(f"{path} has the labels {quoted(unknown)}, but probabilities only of {quoted(classes)}.")
    p, labels = table[columns].to_numpy(), table["label"].map(classes.index).to_numpy(int)
    if len(classes) == 2:
        sides, target = labelling.classes(pd.Series(classes, columns))
        if sides.nunique() == 1:
            raise InputError(f"{path}: one of {quoted(classes)} must be positive, and one negative.")
        table = table.assign(label=sides.to_numpy()[labels], probability=table[sides.idxmax()])
        return table, target, dict(zip(classes, sides, strict=True))
    if labelling.positive or labelling.negative:
        raise InputError(f"--positive and --negative are for two classes; {path} has probabilities of {len(classes)}.")
    target = Multiclass(tuple(classes))
    table = table.drop(columns=columns).assign(label=labels, **target.columns("probability", p))
    return table, target, {name: label for label, name in enumerate(classes)}
