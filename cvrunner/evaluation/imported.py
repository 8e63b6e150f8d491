"""Reads predictions that were made anywhere, and checks that they can be paired by patient."""

from collections.abc import Iterator, Sequence

import pandas as pd

from cvrunner.cohort.labels import label_words, read_labels
from cvrunner.cohort.sheets import Sheet, read_sheet, sheet_name, whole_numbers
from cvrunner.core.errors import InputError
from cvrunner.core.outcome import Outcome
from cvrunner.core.phrases import bullets, some
from cvrunner.core.series import series_name
from cvrunner.evaluation.aligned import PATIENT_COLUMNS, series_in

REQUIRED = ("patient", "label", "method", "probability")
OPTIONAL = ("backbone", "repeat", "fold", "group")
MAX_PATIENTS, MAX_METHODS, MAX_REPEATS = 50_000, 150, 100
SERIES = ["backbone", "method"]


def read_predictions(path: Sheet, positive: Sequence[str]) -> tuple[pd.DataFrame, Outcome]:
    table = read_sheet(path, REQUIRED, OPTIONAL)
    table = table.assign(label=label_words(table["label"]))
    table = table.drop(columns=[name for name in OPTIONAL if name in table and (table[name] == "").all()])
    # A probability has no thousands, so a comma can only be its decimal mark.
    text = table["probability"].str.replace(",", ".")
    probability = pd.to_numeric(text.str.removesuffix("%").str.strip(), errors="coerce")
    probability = probability.where(~text.str.endswith("%"), probability / 100)
    faults = {f"`{name}` is blank": table[name] == "" for name in table if name != "backbone"}
    faults["`probability` is not a number from 0 to 1"] = ~probability.between(0, 1) & (text != "")
    who = table["patient"].replace("", "a patient") + " (row " + table.index.astype("str") + ")"
    if problems := [f"{fault} for {some(who[rows])}" for fault, rows in faults.items() if rows.any()]:
        raise InputError(bullets(f"{sheet_name(path)} cannot be compared:", problems))
    labels, outcome = read_labels(table["label"], positive)
    places = {name: whole_numbers(table[name]) if name in table else "0" for name in ("repeat", "fold")}
    defaults = {name: value for name, value in (("backbone", ""), ("group", None)) if name not in table}
    return table.assign(label=labels, probability=probability, **places, **defaults)[PATIENT_COLUMNS], outcome


def paired_by_patient(table: pd.DataFrame) -> pd.DataFrame:
    sizes = table["patient"].nunique(), len(series_in(table)), table["repeat"].nunique()
    for what, size, most in zip(
        ("patients", "methods", "repeats"), sizes, (MAX_PATIENTS, MAX_METHODS, MAX_REPEATS), strict=True
    ):
        if size > most:
            raise InputError(f"There are {size:,} {what}; the limit is {most:,}.")
    # A source without groups takes them from one that has them.
    known = table.groupby("patient")["group"].transform("first")
    table = table.assign(group=table["group"].fillna(known).fillna(table["patient"]).astype("str"))
    if problems := list(_misalignments(table)):
        raise InputError(bullets("The methods cannot be paired by patient:", problems[:20]))
    numbered = [name for name in ("repeat", "fold") if table[name].str.fullmatch(r"0|[1-9][0-9]{0,8}").all()]
    return table.astype(dict.fromkeys(numbered, int))


def _misalignments(table: pd.DataFrame) -> Iterator[str]:
    for column, keys in (("label", ["patient"]), ("group", ["patient"]), ("fold", ["patient", "repeat"])):
        counts = table.groupby(keys)[column].nunique()
        if (counts > 1).any():
            yield f"the rows disagree on the {column} of {some(counts[counts > 1].index.unique('patient'))}"
    repeated = table.duplicated([*SERIES, "repeat", "patient"])
    for series, own in table[repeated].groupby(SERIES, sort=False):
        yield f"{series_name(series)} has a repeated row for {some(own['patient'].unique())}"
    patients, repeats = table["patient"].unique(), table["repeat"].nunique()
    for series, own in table[~repeated].groupby(SERIES, sort=False):
        if len(own) < len(patients) * repeats:
            rows = own["patient"].value_counts().reindex(patients, fill_value=0)
            where = f", in some of the {repeats} repeats" if repeats > 1 else ""
            yield f"{series_name(series)} lacks {some(rows.index[rows < repeats])}{where}"


def groups_in_two_folds(table: pd.DataFrame) -> list[str]:
    folds = table.groupby(["repeat", "group"])["fold"].nunique()
    return list(folds[folds > 1].index.unique("group"))
